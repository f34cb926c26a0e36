/* The log's structured forms, which keep each entry's level and fields apart from its message. */
#pragma once

#include "base/buffer.h"
#include "base/log.h"

enum log_format {
    LOG_FORMAT_AUTO, /* the journal if standard error leads there, and otherwise text */
    LOG_FORMAT_TEXT,
    LOG_FORMAT_JSON,    /* an object a line, on standard error */
    LOG_FORMAT_JOURNAL, /* what the journal does not take goes to standard error */
};

void log_set_format(enum log_format format);

/* Where LOG_FORMAT_JOURNAL sends, if not to journald's own socket. The path is borrowed. */
void log_set_journal(const char *socket_path);

/* Logs a line that another process wrote as JSON. The line is hostile; any other is a warning. */
void log_repeat(struct bytes line);
