#include "base/log.h"

#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/text.h"

static enum log_level threshold = LOG_LEVEL_INFO;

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

void log_write(enum log_level level, const char *format, ...)
{
    if (level > threshold)
        return;

    AUTO_BUFFER struct buffer line = {0};
    char now[CLOCK_TEXT_SIZE];
    char message[2 * KIB];
    struct error ignored;
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(message, sizeof(message), format, arguments);
    va_end(arguments);

    buffer_printf(&line, "%s %s", clock_format(clock_wall_ms(), now), prefixes[level]);
    text_append_printable(&line, bytes_of_string(message));
    buffer_append(&line, "\n", 1);
    fd_write_all(STDERR_FILENO, line.data, line.size, &ignored);
}
