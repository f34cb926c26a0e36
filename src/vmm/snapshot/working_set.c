#include "vmm/snapshot/working_set.h"

#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#include "base/wire.h"
#include "vmm/snapshot/watcher.h"

enum {
    TAG_WRITTEN = 1,
    TAG_READ = 2,
};

struct stored_range {
    uint32_t page, count;
};

bool working_set_begin_rehearsal(const struct guest_memory *memory, int watcher)
{
    for (size_t i = 0; i < memory->count; i++) {
        const struct guest_region *region = &memory->regions[i];

        /* No page is private now, so dropping them all changes none. */
        if (!watcher_start(watcher, region->host, region->size) ||
            madvise(region->host, region->size, MADV_DONTNEED) < 0)
            return false;
    }
    return true;
}

void working_set_end_rehearsal(const struct guest_memory *memory, int watcher)
{
    for (size_t i = 0; i < memory->count; i++)
        watcher_stop(watcher, memory->regions[i].host, memory->regions[i].size);
}

/* Adds as much of a range as `room`, in pages, allows. */
static void add_range(struct extent_table *table, uint64_t page, uint32_t count, uint32_t *room)
{
    count = MIN(count, *room);
    if (count == 0 || page + count > UINT32_MAX)
        return;
    extent_table_append(table, (struct extent){page, count, 0, page});
    *room -= count;
}

static int collect(struct extent_table *table, const struct guest_memory *memory,
                   const struct pagemap *pagemap, enum page_kind kind, uint32_t room,
                   struct error *err)
{
    for (size_t i = 0; i < memory->count; i++) {
        const struct guest_region *region = &memory->regions[i];
        AUTO_EXTENTS struct extent_table found = {0};

        if (pagemap_find(pagemap, kind, region->host, region->size / LAYER_PAGE_SIZE, &found, err) <
            0)
            return -1;
        for (size_t j = 0; j < found.count; j++)
            add_range(table, region->address / LAYER_PAGE_SIZE + found.extents[j].page,
                      found.extents[j].count, &room);
    }
    return 0;
}

int working_set_collect(struct working_set *set, const struct guest_memory *memory,
                        const struct pagemap *pagemap, bool watched, struct error *err)
{
    if (collect(&set->written, memory, pagemap, PAGES_PRIVATE, WORKING_SET_MAX_WRITTEN, err) < 0)
        return -1;
    return watched ? collect(&set->read, memory, pagemap, PAGES_SHARED, WORKING_SET_MAX_READ, err)
                   : 0;
}

static void encode(const struct extent_table *table, uint16_t tag, struct buffer *record)
{
    size_t begun = wire_begin(record, tag);

    for (size_t i = 0; i < table->count; i++)
        buffer_append(record,
                      &(struct stored_range){table->extents[i].page, table->extents[i].count},
                      sizeof(struct stored_range));
    wire_end(record, begun);
}

void working_set_encode(const struct working_set *set, struct buffer *record)
{
    encode(&set->written, TAG_WRITTEN, record);
    encode(&set->read, TAG_READ, record);
}

static void decode(struct extent_table *table, struct bytes ranges, uint32_t room)
{
    struct stored_range range;
    uint64_t end = 0;

    for (size_t at = 0; at + sizeof(range) <= ranges.size; at += sizeof(range)) {
        memcpy(&range, ranges.data + at, sizeof(range));
        if (range.page < end)
            return;
        add_range(table, range.page, range.count, &room);
        end = (uint64_t)range.page + range.count;
    }
}

void working_set_decode(struct working_set *set, struct bytes record)
{
    decode(&set->written, wire_bytes(record, TAG_WRITTEN), WORKING_SET_MAX_WRITTEN);
    decode(&set->read, wire_bytes(record, TAG_READ), WORKING_SET_MAX_READ);
}

static struct pre_fault_range range_of(const struct extent *extent)
{
    return (struct pre_fault_range){.address = (uint64_t)extent->page * LAYER_PAGE_SIZE,
                                    .size = (uint64_t)extent->count * LAYER_PAGE_SIZE};
}

/* KVM maps a page as a read would: writable only if this process has its own copy already. */
static bool pre_fault(const struct extent_table *table, int vcpu_fd)
{
    for (size_t i = 0; i < table->count; i++) {
        struct pre_fault_range range = range_of(&table->extents[i]);

        if (ioctl(vcpu_fd, PRE_FAULT_REQUEST, &range) < 0)
            return false;
    }
    return true;
}

void working_set_map(const struct working_set *set, const struct guest_memory *memory, int vcpu_fd)
{
    for (size_t i = 0; i < set->written.count; i++) {
        struct pre_fault_range range = range_of(&set->written.extents[i]);
        void *host = guest_memory_at(memory, range.address, range.size, GUEST_WRITE);

        if (host)
            madvise(host, range.size, MADV_POPULATE_WRITE);
    }
    if (pre_fault(&set->written, vcpu_fd))
        pre_fault(&set->read, vcpu_fd);
}

void working_set_free(struct working_set *set)
{
    extent_table_free(&set->written);
    extent_table_free(&set->read);
}
