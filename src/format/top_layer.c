#include "format/top_layer.h"

#include <fcntl.h>
#include <string.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "format/manifest.h"

#define TOP_LAYER_MAGIC "HUTCHTOP"

enum {
    TOP_LAYER_VERSION = 1,
    STATE_BITS = 2,
    STATE_MASK = 3,
    BLOCKS_PER_BYTE = 4,
    BLOCKS_PER_MAP_PAGE = LAYER_PAGE_SIZE * BLOCKS_PER_BYTE,
    MAX_CHANGES = MANIFEST_MAX_SIZE / sizeof(struct extent),
};

struct top_header {
    char magic[8];
    uint32_t version;
    uint32_t block_count;
};

static uint32_t map_page_count(uint32_t block_count)
{
    return howmany(block_count, BLOCKS_PER_MAP_PAGE);
}

static uint32_t blocks_in_map_page(uint32_t block_count, uint32_t index)
{
    return MIN(BLOCKS_PER_MAP_PAGE, block_count - index * BLOCKS_PER_MAP_PAGE);
}

static uint64_t header_offset(uint32_t block_count)
{
    return (uint64_t)block_count * LAYER_PAGE_SIZE;
}

static uint64_t map_page_offset(uint32_t block_count, uint32_t index)
{
    return header_offset(block_count) + (uint64_t)(1 + index) * LAYER_PAGE_SIZE;
}

/* ---- One page of the map. A `slot` is a block's place in it. */

static enum block_state page_get(const uint8_t *page, uint32_t slot)
{
    if (!page)
        return BLOCK_UNTOUCHED;
    return (page[slot / BLOCKS_PER_BYTE] >> (slot % BLOCKS_PER_BYTE * STATE_BITS)) & STATE_MASK;
}

static void page_set(uint8_t *page, uint32_t slot, enum block_state state)
{
    unsigned shift = slot % BLOCKS_PER_BYTE * STATE_BITS;
    uint8_t *byte = &page[slot / BLOCKS_PER_BYTE];

    *byte = (*byte & ~(STATE_MASK << shift)) | state << shift;
}

/* The first slot from `slot` to `end` that is not in `state`, or `end`. */
static uint32_t page_skip(const uint8_t *page, uint32_t slot, uint32_t end, enum block_state state)
{
    const uint64_t uniform = state * (UINT64_MAX / STATE_MASK);
    const uint32_t stride = sizeof(uniform) * BLOCKS_PER_BYTE;

    if (!page)
        return state == BLOCK_UNTOUCHED ? end : slot;
    while (slot < end && page_get(page, slot) == state) {
        bool whole = slot % stride == 0 &&
                     memcmp(page + slot / BLOCKS_PER_BYTE, &uniform, sizeof(uniform)) == 0;
        slot += whole ? stride : 1;
    }
    return MIN(slot, end);
}

/* False if the page holds a state that does not exist. */
static bool page_add_changes(const uint8_t *page, uint32_t index, uint32_t block_count,
                             uint32_t layer, struct extent_table *changes)
{
    uint32_t end = blocks_in_map_page(block_count, index);

    for (uint32_t slot = 0, next; slot < end; slot = next) {
        enum block_state state = page_get(page, slot);
        uint32_t block = index * BLOCKS_PER_MAP_PAGE + slot;

        next = page_skip(page, slot, end, state);
        if (state == BLOCK_WRITTEN || state == BLOCK_ZERO)
            extent_table_append(changes, (struct extent){
                                             .page = block,
                                             .count = next - slot,
                                             .layer = state == BLOCK_ZERO ? EXTENT_ZERO : layer,
                                             .offset = block,
                                         });
        else if (state != BLOCK_UNTOUCHED)
            return false;
    }
    return true;
}

/* ---- Writing */

void top_layer_open(struct top_layer *top, int fd, uint32_t disk_mib)
{
    *top = (struct top_layer){.fd = fd, .block_count = disk_mib * LAYER_PAGES_PER_MIB};
    top->map = alloc_array(map_page_count(top->block_count), sizeof(uint8_t *));
}

void top_layer_close(struct top_layer *top)
{
    for (uint32_t i = 0; i < map_page_count(top->block_count); i++)
        free(top->map[i]);
    free(top->map);
    fd_close(&top->fd);
    *top = (struct top_layer){.fd = -1};
}

enum block_state top_layer_run(const struct top_layer *top, uint32_t block, uint32_t *count)
{
    enum block_state state =
        page_get(top->map[block / BLOCKS_PER_MAP_PAGE], block % BLOCKS_PER_MAP_PAGE);
    uint32_t done = 0;

    while (done < *count) {
        uint32_t slot = (block + done) % BLOCKS_PER_MAP_PAGE;
        uint32_t end = MIN(BLOCKS_PER_MAP_PAGE, slot + *count - done);
        uint32_t next = page_skip(top->map[(block + done) / BLOCKS_PER_MAP_PAGE], slot, end, state);

        done += next - slot;
        if (next < end)
            break;
    }
    *count = done;
    return state;
}

static int write_header_once(struct top_layer *top, struct error *err)
{
    struct top_header header = {TOP_LAYER_MAGIC, TOP_LAYER_VERSION, top->block_count};

    if (!top->has_header &&
        fd_pwrite_all(top->fd, &header, sizeof(header), header_offset(top->block_count), err) < 0)
        return -1;
    top->has_header = true;
    return 0;
}

/* The copy in memory changes only once the file has, so that a retry finds the same work to do. */
static int mark_in_page(struct top_layer *top, uint32_t index, uint32_t slot, uint32_t end,
                        enum block_state state, struct error *err)
{
    slot = page_skip(top->map[index], slot, end, state);
    if (slot == end)
        return 0;
    if (!top->map[index])
        top->map[index] = alloc_array(1, LAYER_PAGE_SIZE);

    uint8_t draft[LAYER_PAGE_SIZE];
    size_t first = slot / BLOCKS_PER_BYTE;
    size_t size = howmany(end, BLOCKS_PER_BYTE) - first;
    memcpy(draft + first, top->map[index] + first, size);
    for (; slot < end; slot++)
        page_set(draft, slot, state);

    uint64_t offset = map_page_offset(top->block_count, index) + first;
    if (write_header_once(top, err) < 0 ||
        fd_pwrite_all(top->fd, draft + first, size, offset, err) < 0)
        return error_wrap(err, "writing the disk's map");
    memcpy(top->map[index] + first, draft + first, size);
    return 0;
}

/* Only space is at stake, so a filesystem that cannot punch holes is no failure. */
static void punch_written(struct top_layer *top, uint32_t block, uint32_t count)
{
    uint32_t run = count;

    if (top_layer_run(top, block, &run) != BLOCK_WRITTEN && run == count)
        return;
    fallocate(top->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)block * LAYER_PAGE_SIZE,
              (off_t)count * LAYER_PAGE_SIZE);
}

int top_layer_mark(struct top_layer *top, uint32_t block, uint32_t count, enum block_state state,
                   struct error *err)
{
    /* The hole comes first: on a full host disk it may be what makes room for the map. */
    if (state != BLOCK_WRITTEN)
        punch_written(top, block, count);

    while (count > 0) {
        uint32_t slot = block % BLOCKS_PER_MAP_PAGE;
        uint32_t step = MIN(count, BLOCKS_PER_MAP_PAGE - slot);

        if (mark_in_page(top, block / BLOCKS_PER_MAP_PAGE, slot, slot + step, state, err) < 0)
            return -1;
        block += step;
        count -= step;
    }
    return 0;
}

void top_layer_changes(const struct top_layer *top, struct extent_table *changes)
{
    for (uint32_t i = 0; i < map_page_count(top->block_count); i++)
        if (top->map[i])
            page_add_changes(top->map[i], i, top->block_count, 0, changes);
}

/* ---- Reading what a dead VMM left */

static int check_header(int fd, uint32_t block_count, struct error *err)
{
    struct top_header header;

    if (fd_pread_all(fd, &header, sizeof(header), header_offset(block_count), err) < 0)
        return -1;
    if (memcmp(header.magic, TOP_LAYER_MAGIC, sizeof(header.magic)) != 0)
        return error_set(err, ERROR_CORRUPT, "its header is damaged");
    if (header.version != TOP_LAYER_VERSION)
        return error_set(err, ERROR_INCOMPATIBLE, "a newer Hutch wrote it; upgrade to read it");
    if (header.block_count != block_count)
        return error_set(err, ERROR_CORRUPT, "it belongs to a disk of another size");
    return 0;
}

static int read_map(int fd, uint32_t block_count, uint32_t layer, struct extent_table *changes,
                    struct error *err)
{
    uint64_t file_size;

    if (fd_size(fd, &file_size, err) < 0)
        return -1;
    if (file_size <= header_offset(block_count))
        return 0; /* no write was ever finished */
    if (check_header(fd, block_count, err) < 0)
        return -1;

    for (uint32_t i = 0; i < map_page_count(block_count); i++) {
        uint8_t page[LAYER_PAGE_SIZE] = {0};
        uint64_t offset = map_page_offset(block_count, i);

        if (offset >= file_size)
            break;
        if (fd_pread_all(fd, page, MIN(sizeof(page), file_size - offset), offset, err) < 0)
            return -1;
        if (!page_add_changes(page, i, block_count, layer, changes))
            return error_set(err, ERROR_CORRUPT, "its map is damaged");
        if (changes->count > MAX_CHANGES)
            return error_set(err, ERROR_TOO_LARGE, "it is in more than %d pieces", MAX_CHANGES);
    }
    return 0;
}

int top_layer_read_changes(int fd, uint32_t disk_mib, uint32_t layer, struct extent_table *changes,
                           struct error *err)
{
    if (read_map(fd, disk_mib * LAYER_PAGES_PER_MIB, layer, changes, err) < 0) {
        extent_table_free(changes);
        return error_wrap(err, "reading the disk's top layer");
    }
    return 0;
}
