#include "cli/units.h"

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "base/clock.h"
#include "base/macros.h"

struct scale {
    const char *name;
    double next; /* how many of this unit make the next one */
};

static struct amount scaled(double value, const struct scale *scales)
{
    const double ten = 9.95;
    struct amount amount;

    for (; scales->next > 0 && value >= scales->next; scales++)
        value /= scales->next;

    int decimals = value < ten && (int)(value * 10 + 0.5) % 10 != 0;
    snprintf(amount.text, sizeof(amount.text), "%.*f %s", decimals, value, scales->name);
    return amount;
}

struct amount units_size(uint64_t bytes)
{
    static const struct scale scales[] = {
        {"B", KIB}, {"KiB", KIB}, {"MiB", KIB}, {"GiB", KIB}, {"TiB", 0},
    };

    return scaled((double)bytes, scales);
}

struct amount units_duration(int64_t duration_ms)
{
    static const struct scale scales[] = {
        {"ms", MS_PER_S}, {"s", 60}, {"min", 60}, {"h", 24}, {"d", 0},
    };

    return scaled((double)MAX(duration_ms, 0), scales);
}

struct amount units_relative(const char *time, int64_t now_ms)
{
    struct amount amount = {"-"};
    struct tm fields = {0};

    if (!time || !strptime(time, "%Y-%m-%dT%H:%M:%S", &fields))
        return amount;

    int64_t ahead_s = timegm(&fields) - now_ms / MS_PER_S;
    snprintf(amount.text, sizeof(amount.text), ahead_s > 0 ? "in %s" : "%s ago",
             units_duration(MAX(llabs(ahead_s), 1) * MS_PER_S).text);
    return amount;
}
