/* Inflates gzip in constant memory. Input that is damaged or cut short is ERROR_INVALID. */
#pragma once

#include <zlib.h>

#include "e2b/wire/source.h"

/* A zeroed one may be freed. */
struct e2b_gzip {
    struct e2b_source source; /* what comes out */
    struct e2b_source *input;
    z_stream zlib;
    uint8_t *output;
    bool at_member_end;
};

void e2b_gzip_init(struct e2b_gzip *gzip, struct e2b_source *input);
void e2b_gzip_free(struct e2b_gzip *gzip);
