#include "base/log.h"

#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/text.h"

static _Atomic enum log_level threshold = LOG_LEVEL_INFO;
static log_sink *_Atomic chosen_sink;

static const char *const prefixes[] = {
    [LOG_LEVEL_ERROR] = "error: ",
    [LOG_LEVEL_WARNING] = "warning: ",
    [LOG_LEVEL_INFO] = "",
    [LOG_LEVEL_DEBUG] = "debug: ",
};

void log_set_level(enum log_level level)
{
    threshold = level;
}

void log_set_sink(log_sink *sink)
{
    chosen_sink = sink;
}

static void write_line(enum log_level level, const char *message)
{
    AUTO_BUFFER struct buffer line = {0};
    char now[CLOCK_TEXT_SIZE];
    struct error ignored;

    buffer_printf(&line, "%s %s%s\n", clock_format(clock_wall_ms(), now), prefixes[level], message);
    fd_write_all(STDERR_FILENO, line.data, line.size, &ignored);
}

void log_about(enum log_level level, const struct log_field *fields, const char *format, ...)
{
    if (level > threshold)
        return;

    AUTO_BUFFER struct buffer safe = {0};
    log_sink *sink = chosen_sink;
    char message[2 * KIB];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(message, sizeof(message), format, arguments);
    va_end(arguments);

    text_append_printable(&safe, bytes_of_string(message));
    if (sink)
        sink(level, fields, buffer_string(&safe));
    else
        write_line(level, buffer_string(&safe));
}
