#include "vmm/virtio/queue.h"

#include <linux/virtio_ring.h>

#include "base/alloc.h"

/* Places in both rings, in 16-bit words. The event index follows the last entry. */
enum {
    RING_FLAGS,
    RING_INDEX,
    RING_ENTRIES,
    USED_ENTRY_WORDS = sizeof(struct vring_used_elem) / sizeof(uint16_t),
};

/* A round is bounded, so that a busy guest cannot hold off a pause or another device. */
#define ROUND_MAX_BYTES (16 * MIB)

/*
 * Each side stores one index and then loads the other's, so that one of them always sees the need
 * to act. That takes sequential consistency.
 */
static uint16_t load(const uint16_t *word)
{
    return __atomic_load_n(word, __ATOMIC_SEQ_CST);
}

static void store(uint16_t *word, uint16_t value)
{
    __atomic_store_n(word, value, __ATOMIC_SEQ_CST);
}

static size_t used_event_place(uint32_t size)
{
    return RING_ENTRIES + size;
}

static size_t available_event_place(uint32_t size)
{
    return RING_ENTRIES + size * USED_ENTRY_WORDS;
}

bool virtqueue_start(struct virtqueue *queue, const struct guest_memory *memory, uint32_t max_size,
                     bool event_index)
{
    const struct virtqueue_layout layout = queue->layout;

    if (layout.size == 0 || layout.size > max_size || !powerof2(layout.size) ||
        layout.descriptors % VRING_DESC_ALIGN_SIZE != 0 ||
        layout.available % VRING_AVAIL_ALIGN_SIZE != 0 || layout.used % VRING_USED_ALIGN_SIZE != 0)
        return false;

    *queue = (struct virtqueue){.layout = layout, .event_index = event_index, .memory = memory};
    queue->descriptors = guest_memory_at(memory, layout.descriptors,
                                         layout.size * sizeof(struct vring_desc), GUEST_READ);
    queue->available =
        guest_memory_at(memory, layout.available,
                        (used_event_place(layout.size) + 1) * sizeof(uint16_t), GUEST_READ);
    queue->used =
        guest_memory_at(memory, layout.used,
                        (available_event_place(layout.size) + 1) * sizeof(uint16_t), GUEST_WRITE);
    queue->ready = queue->descriptors && queue->available && queue->used;
    if (queue->ready)
        queue->segments = alloc_resize(NULL, max_size, sizeof(struct iovec));
    return queue->ready;
}

void virtqueue_stop(struct virtqueue *queue)
{
    free(queue->segments);
    *queue = (struct virtqueue){.layout = queue->layout};
}

void virtqueue_continue(struct virtqueue *queue, uint16_t index)
{
    queue->next_available = queue->next_used = index;
    queue->unannounced = (struct virtqueue_tally){.chains = UINT16_MAX, .segments = UINT16_MAX};
}

bool virtqueue_fail(struct virtqueue *queue, const char *fault)
{
    queue->fault = fault;
    return false;
}

uint16_t virtqueue_driver_index(const struct virtqueue *queue)
{
    return load(&queue->available[RING_INDEX]);
}

bool virtqueue_driver_moved(struct virtqueue *queue, uint16_t index)
{
    uint16_t *event = &queue->used[available_event_place(queue->layout.size)];

    if (virtqueue_driver_index(queue) != index)
        return true;
    /* A needless store would give every clone its own copy of the page. */
    if (queue->event_index && load(event) != index)
        store(event, index);
    return virtqueue_driver_index(queue) != index;
}

static bool add_segment(struct virtqueue *queue, const struct vring_desc *descriptor,
                        struct chain *chain)
{
    bool writable = descriptor->flags & VRING_DESC_F_WRITE;
    struct span *span = writable ? &chain->writable : &chain->readable;
    void *data = guest_memory_at(queue->memory, descriptor->addr, descriptor->len,
                                 writable ? GUEST_WRITE : GUEST_READ);

    if (queue->segment_count == queue->layout.size)
        return virtqueue_fail(queue, "descriptors loop, or are used twice");
    if (descriptor->flags & VRING_DESC_F_INDIRECT)
        return virtqueue_fail(queue, "a descriptor is indirect");
    if (!data || descriptor->len == 0)
        return virtqueue_fail(queue, "a buffer is empty or outside memory");
    if (!writable && chain->writable.size > 0)
        return virtqueue_fail(queue, "a readable buffer follows a writable one");

    struct iovec *segment = &queue->segments[queue->segment_count++];
    *segment = (struct iovec){data, descriptor->len};
    if (span->size == 0)
        span->segments = segment;
    span->size += descriptor->len;
    chain->size += descriptor->len;
    chain->segment_count++;
    return true;
}

static bool walk_chain(struct virtqueue *queue, uint16_t head, struct chain *chain)
{
    struct vring_desc descriptor = {.flags = VRING_DESC_F_NEXT, .next = head};

    *chain = (struct chain){.head = head};
    while (descriptor.flags & VRING_DESC_F_NEXT) {
        if (descriptor.next >= queue->layout.size)
            return virtqueue_fail(queue, "a descriptor's index is past the table");
        descriptor = queue->descriptors[descriptor.next];
        if (!add_segment(queue, &descriptor, chain))
            return false;
    }
    return true;
}

static bool round_is_spent(const struct virtqueue *queue)
{
    return queue->round.chains >= queue->layout.size || queue->round.bytes >= ROUND_MAX_BYTES;
}

bool virtqueue_pop(struct virtqueue *queue, struct chain *chain)
{
    if (!queue->ready || queue->fault || round_is_spent(queue) ||
        !virtqueue_driver_moved(queue, queue->next_available))
        return false;
    if ((uint16_t)(virtqueue_driver_index(queue) - queue->next_used) > queue->layout.size)
        return virtqueue_fail(queue, "more chains are offered than the queue holds");

    if (queue->next_available == queue->next_used)
        queue->segment_count = 0;
    size_t place = RING_ENTRIES + queue->next_available % queue->layout.size;
    if (!walk_chain(queue, load(&queue->available[place]), chain))
        return false;
    queue->next_available++;
    return true;
}

static void tally_add(struct virtqueue_tally *tally, const struct chain *chain)
{
    tally->chains++;
    tally->segments += chain->segment_count;
    tally->bytes += chain->size;
}

void virtqueue_push(struct virtqueue *queue, const struct chain *chain, uint32_t written)
{
    struct vring_used_elem *entries = (struct vring_used_elem *)&queue->used[RING_ENTRIES];

    entries[queue->next_used % queue->layout.size] = (struct vring_used_elem){chain->head, written};
    store(&queue->used[RING_INDEX], ++queue->next_used);
    tally_add(&queue->round, chain);
    tally_add(&queue->unannounced, chain);
}

void virtqueue_rewind(struct virtqueue *queue)
{
    queue->next_available = queue->next_used;
}

bool virtqueue_announce(struct virtqueue *queue)
{
    size_t count = queue->unannounced.chains;

    queue->unannounced = (struct virtqueue_tally){0};
    if (count == 0)
        return false;
    if (!queue->event_index)
        return !(load(&queue->available[RING_FLAGS]) & VRING_AVAIL_F_NO_INTERRUPT);
    uint16_t awaited = load(&queue->available[used_event_place(queue->layout.size)]);
    return (uint16_t)(queue->next_used - awaited - 1) < count;
}

bool virtqueue_end_round(struct virtqueue *queue)
{
    bool spent = queue->ready && round_is_spent(queue);

    queue->round = (struct virtqueue_tally){0};
    return spent;
}
