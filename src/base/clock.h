/* Time in milliseconds. A deadline is a reading of clock_now_ms(), or NO_DEADLINE. */
#pragma once

#include <stdint.h>

#define NO_DEADLINE INT64_MAX
#define NS_PER_MS INT64_C(1000000)
#define MS_PER_S INT64_C(1000)

enum {
    CLOCK_TEXT_SIZE = 32
};

/* Monotonic. */
int64_t clock_now_ns(void);
int64_t clock_now_ms(void);
int64_t clock_deadline(int64_t timeout_ms);

/* The time until a deadline, but no less than `least_ms`. */
int64_t clock_left_ms(int64_t deadline, int64_t least_ms);

/* Since 1970. */
int64_t clock_wall_ns(void);
int64_t clock_wall_ms(void);

/* Writes RFC 3339 in UTC, such as "2026-01-02T03:04:05.678Z", and returns `text`. */
char *clock_format(int64_t wall_ms, char text[CLOCK_TEXT_SIZE]);
