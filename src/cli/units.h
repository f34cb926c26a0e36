/* Sizes and times as people like to read them. */
#pragma once

#include <stdint.h>

/* Returned by value: `units_size(n).text` lasts until the end of the statement. */
struct amount {
    char text[32];
};

struct amount units_size(uint64_t bytes);          /* "512 B", "1.5 MiB", "734 MiB" */
struct amount units_duration(int64_t duration_ms); /* "40 ms", "2.5 s", "3 min", "2 h", "5 d" */

/* From an RFC 3339 time in UTC, as the API writes them: "3 min ago", "in 2 h", or "-" for NULL. */
struct amount units_relative(const char *time, int64_t now_ms);
