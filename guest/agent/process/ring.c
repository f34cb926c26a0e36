#include "agent/process/ring.h"

#include <string.h>

#include "base/alloc.h"

enum {
    SMALLEST_RING = 64
};

/* The bytes from `offset` that lie side by side, up to `end` or to the wrap. */
static struct bytes run_at(const struct ring *ring, uint64_t offset, uint64_t end)
{
    size_t index = offset % ring->capacity;

    return (struct bytes){ring->data + index, MIN(end - offset, ring->capacity - index)};
}

static void store(struct ring *ring, struct bytes bytes)
{
    for (size_t done = 0; done < bytes.size;) {
        size_t index = ring->end % ring->capacity;
        size_t size = MIN(bytes.size - done, ring->capacity - index);

        memcpy(ring->data + index, bytes.data + done, size);
        ring->end += size;
        done += size;
    }
}

static void grow(struct ring *ring, size_t needed)
{
    struct ring larger = {.start = ring->start, .end = ring->start, .capacity = SMALLEST_RING};

    while (larger.capacity < needed)
        larger.capacity *= 2;
    larger.data = alloc_resize(NULL, larger.capacity, 1);
    while (larger.end < ring->end)
        store(&larger, run_at(ring, larger.end, ring->end));
    free(ring->data);
    *ring = larger;
}

void ring_append(struct ring *ring, struct bytes bytes, uint64_t keep_from)
{
    ring->start = MAX(ring->start, keep_from);
    if (ring->start > ring->end) {
        size_t skipped = ring->start - ring->end;

        bytes = (struct bytes){bytes.data + skipped, bytes.size - skipped};
        ring->end = ring->start;
    }

    size_t needed = ring->end - ring->start + bytes.size;
    if (needed > ring->capacity)
        grow(ring, needed);
    store(ring, bytes);
}

void ring_copy(const struct ring *ring, uint64_t offset, uint64_t end, struct buffer *out)
{
    while (offset < end) {
        struct bytes run = run_at(ring, offset, end);

        buffer_append(out, run.data, run.size);
        offset += run.size;
    }
}

void ring_clear(struct ring *ring)
{
    free(ring->data);
    *ring = (struct ring){.start = ring->end, .end = ring->end};
}
