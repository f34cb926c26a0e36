#include "e2b/wire/timestamp.h"

#include <ctype.h>
#include <time.h>

#include "base/clock.h"

bool e2b_timestamp_parse(const char *text, int64_t *wall_ms)
{
    struct tm date = {0}, zone = {0};
    const char *at = text ? strptime(text, "%Y-%m-%dT%H:%M:%S", &date) : NULL;
    int64_t fraction_ms = 0;

    if (!at)
        return false;
    if (*at == '.')
        for (int64_t worth = MS_PER_S / 10; isdigit((unsigned char)*++at); worth /= 10)
            fraction_ms += worth * (*at - '0');
    at = strptime(at, "%z", &zone);
    *wall_ms = (timegm(&date) - zone.tm_gmtoff) * MS_PER_S + fraction_ms;
    return at && *at == '\0';
}
