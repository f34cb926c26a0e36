/* The lines of a text file, however an editor saved it. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

#define TEXTFILE_BLANKS " \t\f\v"

struct textfile {
    struct buffer text;
    size_t offset;
    unsigned number; /* of the line that was last returned */
};

#define AUTO_TEXTFILE AUTO(textfile_free)

/* Takes UTF-8 or UTF-16 with a BOM, or any bytes but NUL without; and LF, CRLF or CR. */
int textfile_open(struct textfile *lines, struct bytes content, struct error *err);

/* Without its end, or NULL after the last. It may be changed, and lasts as long as `lines`. */
char *textfile_next_line(struct textfile *lines);
void textfile_free(struct textfile *lines);

/* Cuts the blanks off the end, and returns where the first other character is. */
char *textfile_trim(char *line);
