/* What may come next on a command line, worked out from the table of commands. */
#pragma once

#include "cli/command.h"

struct completion {
    struct buffer lines;    /* "WORD\tMEANING\n" for each that the table gives */
    const char *collection; /* if not NULL, the names in GET /v1/COLLECTION fit as well */
    bool files;             /* the names of files fit */

    /* The last word, split after the "=" if it is an option with its value. */
    struct bytes lead;
    const char *partial;
};

/* `words` follow "hutch" and end with NULL. The last is the one being typed, and may be empty. */
void completion_find(struct completion *completion, char **words);

/* Adds a line, if the word fits what has been typed and no shell would need it quoted. */
void completion_offer(struct completion *completion, const char *word, const char *meaning);

void completion_free(struct completion *completion);
