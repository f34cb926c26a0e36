/* Random identifiers: 20 lower-case hex digits, which are safe as file names and host names. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

enum {
    ID_LENGTH = 20
};

/* A struct, so that it can be assigned. A zeroed one names nothing. */
struct id {
    char text[ID_LENGTH + 1];
};

#define NO_ID ((struct id){""})

struct id id_new(void);
bool id_parse(const char *text, struct id *id);
bool id_equal(const struct id *a, const struct id *b);
bool id_is_set(const struct id *id);

/* From the kernel's generator. */
void random_fill(void *data, size_t size);
