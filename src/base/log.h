/*
 * The log: one entry for each call, with control characters escaped. It is a line of text on
 * standard error, unless log_format.h has chosen another form.
 */
#pragma once

#include "base/macros.h"

/* The numbers are syslog's. */
enum log_level {
    LOG_LEVEL_ERROR = 3,
    LOG_LEVEL_WARNING = 4,
    LOG_LEVEL_INFO = 6,
    LOG_LEVEL_DEBUG = 7,
};

/*
 * Something to search the log by. Its name has small letters and "_". A line of text leaves fields
 * out, so the message must stand alone.
 */
struct log_field {
    const char *name;
    const char *value;
};

#define LOG_FIELDS(...) ((const struct log_field[]){__VA_ARGS__, {0}})

/* Entries less urgent than `level` are dropped. The default is LOG_LEVEL_INFO. */
void log_set_level(enum log_level level);

/* `fields` may be NULL. */
void log_about(enum log_level level, const struct log_field *fields, const char *format, ...)
    PRINTF_LIKE(3, 4);

#define log_write(level, ...) log_about(level, NULL, __VA_ARGS__)
#define log_error(...) log_write(LOG_LEVEL_ERROR, __VA_ARGS__)
#define log_warning(...) log_write(LOG_LEVEL_WARNING, __VA_ARGS__)
#define log_info(...) log_write(LOG_LEVEL_INFO, __VA_ARGS__)
#define log_debug(...) log_write(LOG_LEVEL_DEBUG, __VA_ARGS__)

/* Takes each entry in place of the line of text, on any thread. The message has been escaped. */
typedef void log_sink(enum log_level level, const struct log_field *fields, const char *message);
void log_set_sink(log_sink *sink);
