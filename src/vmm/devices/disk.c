#include "vmm/devices/disk.h"

#include "base/alloc.h"
#include "base/fd.h"

enum {
    COPY_BLOCKS = 64
};

static uint64_t bytes_in(uint32_t blocks)
{
    return (uint64_t)blocks * LAYER_PAGE_SIZE;
}

static void open_top(struct disk *disk, const struct disk_top *top)
{
    top_layer_open(&disk->top, top->writer, disk->size_mib);
    disk->top_id = top->id;
    disk->top_reader = top->reader;
}

void disk_open(struct disk *disk, uint32_t size_mib, struct stack *stack,
               const struct disk_top *top)
{
    *disk = (struct disk){.size_mib = size_mib, .stack = *stack};
    *stack = (struct stack){0};
    open_top(disk, top);
}

void disk_close(struct disk *disk)
{
    top_layer_close(&disk->top);
    fd_close(&disk->top_reader);
    stack_close(&disk->stack);
}

/* The extent that holds `block` in the stack, or NULL. Cuts `*count` to where that changes. */
static const struct extent *find_sealed(const struct disk *disk, uint32_t block, uint32_t *count)
{
    const struct extent_table *table = &disk->stack.table;
    size_t index = extent_table_seek(table, block);

    if (index == table->count)
        return NULL;
    const struct extent *extent = &table->extents[index];
    bool inside = extent->page <= block;
    *count = MIN(*count, (inside ? extent_end(extent) : extent->page) - block);
    return inside ? extent : NULL;
}

int disk_read(const struct disk *disk, uint32_t block, struct span data, struct error *err)
{
    for (uint32_t count; data.size > 0; block += count) {
        count = data.size / LAYER_PAGE_SIZE;
        enum block_state state = top_layer_run(&disk->top, block, &count);
        const struct extent *sealed =
            state == BLOCK_UNTOUCHED ? find_sealed(disk, block, &count) : NULL;
        struct span part = span_take(&data, bytes_in(count));
        int result = 0;

        if (state == BLOCK_WRITTEN)
            result = span_read_file(part, disk->top.fd, bytes_in(block), err);
        else if (sealed)
            result = span_read_file(part, disk->stack.fds[sealed->layer],
                                    bytes_in(sealed->offset) + bytes_in(block - sealed->page), err);
        else
            span_zero(part);
        if (result < 0)
            return error_wrap(err, "reading block %u of the disk", block);
    }
    return 0;
}

int disk_write(struct disk *disk, uint32_t block, struct span data, struct error *err)
{
    uint32_t count = data.size / LAYER_PAGE_SIZE;

    if (top_layer_run(&disk->top, block, &count) != BLOCK_WRITTEN)
        fd_prepare_write(disk->top.fd, bytes_in(block), bytes_in(count));
    if (span_write_file(data, disk->top.fd, bytes_in(block), err) < 0)
        return error_wrap(err, "writing block %u of the disk", block);
    return top_layer_mark(&disk->top, block, data.size / LAYER_PAGE_SIZE, BLOCK_WRITTEN, err);
}

/* With nothing below to hide, no record is needed: trimming a whole empty disk writes nothing. */
int disk_discard(struct disk *disk, uint32_t block, uint32_t count, struct error *err)
{
    uint32_t clear = count;
    bool hides_data = find_sealed(disk, block, &clear) || clear < count;

    return top_layer_mark(&disk->top, block, count, hides_data ? BLOCK_ZERO : BLOCK_UNTOUCHED, err);
}

/* Copies into the top what still shows of a sealed extent. The disk's content stays the same. */
static int copy_up(struct disk *disk, const struct extent *extent, const struct iovec *scratch,
                   struct error *err)
{
    for (uint32_t block = extent->page, count; block < extent_end(extent); block += count) {
        count = MIN(extent_end(extent) - block, COPY_BLOCKS);
        if (top_layer_run(&disk->top, block, &count) != BLOCK_UNTOUCHED)
            continue;
        struct span data = {.segments = scratch, .size = bytes_in(count)};
        if (disk_read(disk, block, data, err) < 0 || disk_write(disk, block, data, err) < 0)
            return -1;
    }
    return 0;
}

static int absorb_layers(struct disk *disk, uint32_t layers, struct error *err)
{
    AUTO_FREE void *memory = alloc_array(COPY_BLOCKS, LAYER_PAGE_SIZE);
    const struct iovec scratch = {memory, bytes_in(COPY_BLOCKS)};

    for (size_t i = 0; i < disk->stack.table.count; i++) {
        const struct extent *extent = &disk->stack.table.extents[i];

        if (layers >> extent->layer & 1 && copy_up(disk, extent, &scratch, err) < 0)
            return error_wrap(err, "merging the disk's layers");
    }
    return 0;
}

int disk_describe(struct disk *disk, struct manifest *manifest, struct error *err)
{
    AUTO_EXTENTS struct extent_table changes = {0};

    top_layer_changes(&disk->top, &changes);
    uint32_t absorbed = stack_choose_absorbed(&disk->stack, &changes);
    if (absorbed) {
        if (absorb_layers(disk, absorbed, err) < 0)
            return -1;
        extent_table_free(&changes);
        top_layer_changes(&disk->top, &changes);
    }
    return stack_describe(&disk->stack, &changes, &disk->top_id, manifest, &manifest->disk, err);
}

void disk_seal(struct disk *disk, const struct disk_top *next)
{
    AUTO_EXTENTS struct extent_table changes = {0};

    top_layer_changes(&disk->top, &changes);
    top_layer_close(&disk->top);
    stack_push(&disk->stack, &changes, &disk->top_id, disk->top_reader);
    open_top(disk, next);
}

uint64_t disk_used(const struct disk *disk)
{
    AUTO_EXTENTS struct extent_table changes = {0};
    AUTO_EXTENTS struct extent_table table = {0};
    uint64_t used = 0;

    top_layer_changes(&disk->top, &changes);
    extent_table_overlay(&disk->stack.table, &changes, &table);
    for (size_t i = 0; i < table.count; i++)
        used += bytes_in(table.extents[i].count);
    return used;
}
