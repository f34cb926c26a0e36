#include "vmm/devices/span.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

static void advance(struct span *rest, size_t size)
{
    rest->size -= size;
    rest->skip += size;
    while (rest->size > 0 && rest->skip >= rest->segments->iov_len) {
        rest->skip -= rest->segments->iov_len;
        rest->segments++;
    }
}

bool span_next(struct span *rest, struct iovec *piece)
{
    if (rest->size == 0)
        return false;
    piece->iov_base = (uint8_t *)rest->segments->iov_base + rest->skip;
    piece->iov_len = MIN(rest->size, rest->segments->iov_len - rest->skip);
    advance(rest, piece->iov_len);
    return true;
}

struct span span_take(struct span *rest, size_t size)
{
    struct span front = {rest->segments, rest->skip, MIN(size, rest->size)};

    advance(rest, front.size);
    return front;
}

size_t span_list(struct span span, struct iovec *pieces)
{
    size_t count = 0;

    while (span_next(&span, &pieces[count]))
        count++;
    return count;
}

bool span_get(struct span *rest, void *data, size_t size)
{
    if (rest->size < size)
        return false;
    struct span from = span_take(rest, size);
    for (struct iovec piece; span_next(&from, &piece);)
        data = mempcpy(data, piece.iov_base, piece.iov_len);
    return true;
}

bool span_put(struct span *rest, const void *data, size_t size)
{
    if (rest->size < size)
        return false;
    struct span to = span_take(rest, size);
    const uint8_t *from = data;
    for (struct iovec piece; span_next(&to, &piece); from += piece.iov_len)
        memcpy(piece.iov_base, from, piece.iov_len);
    return true;
}

void span_zero(struct span span)
{
    for (struct iovec piece; span_next(&span, &piece);)
        memset(piece.iov_base, 0, piece.iov_len);
}

static int transfer(ssize_t (*move)(int, const struct iovec *, int, off_t), const char *name,
                    struct span span, int fd, uint64_t offset, struct error *err)
{
    struct iovec pieces[SPAN_MAX_SEGMENTS];

    while (span.size > 0) {
        int count = (int)span_list(span, pieces);
        ssize_t moved = TEMP_FAILURE_RETRY(move(fd, pieces, count, (off_t)offset));

        if (moved < 0)
            return error_errno(err, "%s", name);
        if (moved == 0)
            return error_set(err, ERROR_CORRUPT, "the file ends too early");
        advance(&span, (size_t)moved);
        offset += (size_t)moved;
    }
    return 0;
}

int span_read_file(struct span span, int fd, uint64_t offset, struct error *err)
{
    return transfer(preadv, "read", span, fd, offset, err);
}

int span_write_file(struct span span, int fd, uint64_t offset, struct error *err)
{
    return transfer(pwritev, "write", span, fd, offset, err);
}
