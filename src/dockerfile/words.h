/* The words of a Dockerfile's instruction, with their quotes and variables. */
#pragma once

#include "base/json.h"

struct words {
    char escape;
    json_object *variables; /* an object of strings */
    size_t budget;          /* bytes that variables may still bring, since ARGs can double */
};

/* Takes the next word, as it is written, off `*rest`. NULL at the end; the caller frees it. */
char *words_next(const char **rest, char escape);

/* Resolves quotes, escapes, $NAME, ${NAME} and ${NAME[:][-+?]WORD}. The caller frees the result. */
char *words_expand(struct words *words, const char *word, struct error *err);
