/* A guest's console log: a file of bounded size that keeps the newest bytes, and survives its VMM.
 */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

enum {
    CONSOLE_CAPACITY = 256 * KIB
};

/* Appends what is kept, oldest first. The file is hostile. An empty file is an empty log. */
int console_read(int fd, struct buffer *out, struct error *err);
