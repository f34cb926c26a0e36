/*
 * A run of bytes scattered over guest memory. A span is a view: it borrows a list of segments that
 * were checked when it was made, and no function here goes past its size.
 */
#pragma once

#include <stdbool.h>
#include <sys/uio.h>

#include "base/error.h"

enum {
    SPAN_MAX_SEGMENTS = 512
};

struct span {
    const struct iovec *segments; /* none is empty */
    size_t skip;                  /* of the first segment */
    size_t size;
};

/* Takes the first contiguous piece off `rest`. False at the end. */
bool span_next(struct span *rest, struct iovec *piece);

/* Takes up to `size` bytes off the front of `rest`. */
struct span span_take(struct span *rest, size_t size);

/* Lists the pieces, and returns how many there are. */
size_t span_list(struct span span, struct iovec *pieces);

/* These copy `size` bytes and take them off `rest`. False, with nothing done, if it is shorter. */
bool span_get(struct span *rest, void *data, size_t size);
bool span_put(struct span *rest, const void *data, size_t size);

void span_zero(struct span span);

/* A file that ends early is ERROR_CORRUPT. */
int span_read_file(struct span span, int fd, uint64_t offset, struct error *err);
int span_write_file(struct span span, int fd, uint64_t offset, struct error *err);
