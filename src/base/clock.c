#include "base/clock.h"

#include <stdio.h>
#include <time.h>

static int64_t read_ns(clockid_t clock)
{
    struct timespec now;

    clock_gettime(clock, &now);
    return now.tv_sec * MS_PER_S * NS_PER_MS + now.tv_nsec;
}

int64_t clock_now_ns(void)
{
    return read_ns(CLOCK_MONOTONIC);
}

int64_t clock_now_ms(void)
{
    return clock_now_ns() / NS_PER_MS;
}

int64_t clock_deadline(int64_t timeout_ms)
{
    int64_t deadline;

    return __builtin_add_overflow(clock_now_ms(), timeout_ms, &deadline) ? NO_DEADLINE : deadline;
}

int64_t clock_wall_ns(void)
{
    return read_ns(CLOCK_REALTIME);
}

int64_t clock_wall_ms(void)
{
    return clock_wall_ns() / NS_PER_MS;
}

char *clock_format(int64_t wall_ms, char text[CLOCK_TEXT_SIZE])
{
    const int64_t end_of_year_9999 = INT64_C(253402300799999);
    int64_t bounded = wall_ms < 0 ? 0 : wall_ms > end_of_year_9999 ? end_of_year_9999 : wall_ms;
    time_t seconds = bounded / MS_PER_S;
    struct tm fields;

    size_t length = strftime(text, CLOCK_TEXT_SIZE, "%FT%T", gmtime_r(&seconds, &fields));
    snprintf(text + length, CLOCK_TEXT_SIZE - length, ".%03dZ", (int)(bounded % MS_PER_S));
    return text;
}

int64_t clock_left_ms(int64_t deadline, int64_t least_ms)
{
    int64_t left_ms = deadline - clock_now_ms();

    return left_ms > least_ms ? left_ms : least_ms;
}
