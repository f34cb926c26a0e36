/* Reads multipart/form-data (RFC 7578) in constant memory. What is malformed is ERROR_INVALID. */
#pragma once

#include "e2b/wire/source.h"

struct e2b_multipart {
    struct e2b_source source; /* the content of the present part */
    char *name;               /* of its field, or NULL */
    char *filename;           /* or NULL */

    struct e2b_source *input;
    char *delimiter;
    struct buffer held;
    size_t used; /* of `held` */
    bool at_delimiter;
};

/* Call e2b_multipart_free() even after a failure. */
int e2b_multipart_init(struct e2b_multipart *form, const char *content_type,
                       struct e2b_source *input, struct error *err);
void e2b_multipart_free(struct e2b_multipart *form);

/* Passes over what is left of the present part. Returns 1 at another one, and 0 at the end. */
int e2b_multipart_next(struct e2b_multipart *form, struct error *err);
