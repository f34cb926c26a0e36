/* A report in JUnit's XML. The counts come first in it, so the cases wait in a scratch file. */
#pragma once

#include <stdio.h>

#include "batch/result.h"

struct junit {
    const char *path;
    const char *suite;
    FILE *file;
    FILE *cases;
    uint64_t tests;
    uint64_t failures;
    uint64_t errors;
    double seconds;
};

/* Empties the file at once, so that no earlier report can pass for this run's. Borrows the strings.
 */
int junit_open(struct junit *junit, const char *path, const char *suite, struct error *err);
void junit_add(struct junit *junit, json_object *result);

/* Writes the report. If `unfinished` is set, it is the message of one more case, an error. */
int junit_finish(struct junit *junit, const char *unfinished, struct error *err);
void junit_close(struct junit *junit);

/* Appends any bytes as XML 1.0 text. What that cannot hold is spelled out, as in "\x1b". */
void junit_escape(struct buffer *out, struct bytes text, bool in_attribute);
