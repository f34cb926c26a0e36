/* Reading RFC 3339, as in "2026-01-02T03:04:05.678+01:00". */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Milliseconds since 1970. False for anything else, NULL included. */
bool e2b_timestamp_parse(const char *text, int64_t *wall_ms);
