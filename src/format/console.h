/*
 * A guest's console log: a file of bounded size that keeps the newest bytes, and survives its VMM.
 *
 * A header counts the bytes ever written, and a ring follows it. The count is written after the
 * bytes, and the ring is one append larger than what is kept, so an append that is cut short
 * spoils nothing.
 */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

enum {
    CONSOLE_CAPACITY = 256 * KIB,
    CONSOLE_MAX_APPEND = 4 * KIB,
};

/* Borrows `fd`, which starts as an empty file. */
struct console_writer {
    int fd;
    uint64_t written;
};

/* Takes at most CONSOLE_MAX_APPEND bytes. After a failure the log is as it was. */
int console_append(struct console_writer *writer, struct bytes text, struct error *err);

/* Appends what is kept, oldest first. The file is hostile. An empty file is an empty log. */
int console_read(int fd, struct buffer *out, struct error *err);
