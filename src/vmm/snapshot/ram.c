#include "vmm/snapshot/ram.h"

#include <errno.h>
#include <limits.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "vmm/snapshot/watcher.h"

enum {
    PROTECTION = PROT_READ | PROT_WRITE,
    MAP_FLAGS = MAP_PRIVATE | MAP_NORESERVE,
    WORD_BITS = 64,
    FEWEST_PAGES_SET_ASIDE = 64,
};

static size_t bytes_in(uint64_t pages)
{
    return pages * LAYER_PAGE_SIZE;
}

int ram_open(struct ram *ram, struct error *err)
{
    *ram = (struct ram){.watcher = watcher_open()};
    return pagemap_open(&ram->pagemap, err);
}

void ram_close(struct ram *ram)
{
    if (ram->base)
        munmap(ram->base, bytes_in(ram->pages));
    stack_close(&ram->stack);
    fd_close(&ram->pagemap.fd);
    fd_close(&ram->watcher);
    extent_table_free(&ram->early);
    free(ram->freed);
}

/* With huge pages, one write would make 512 pages private. A kernel without them refuses. */
static void *map_zeros(void *address, size_t size, int placement)
{
    void *start = mmap(address, size, PROTECTION, MAP_FLAGS | MAP_ANONYMOUS | placement, -1, 0);

    if (start != MAP_FAILED)
        madvise(start, size, MADV_NOHUGEPAGE);
    return start;
}

int ram_reserve(struct ram *ram, uint32_t pages, struct error *err)
{
    void *base = map_zeros(NULL, bytes_in(pages), 0);

    if (base == MAP_FAILED)
        return error_errno(err, "reserving %u MiB of memory", pages / LAYER_PAGES_PER_MIB);
    ram->base = base;
    ram->pages = pages;
    return 0;
}

static int map_extent(struct ram *ram, const struct extent *extent, int fd, int placement,
                      struct error *err)
{
    uint8_t *start = ram->base + bytes_in(extent->page);
    size_t size = bytes_in(extent->count);
    void *mapped = extent->layer == EXTENT_ZERO
                       ? map_zeros(start, size, placement)
                       : mmap(start, size, PROTECTION, MAP_FLAGS | placement, fd,
                              (off_t)bytes_in(extent->offset));

    return mapped == MAP_FAILED ? error_errno(err, "mapping the guest's memory") : 0;
}

/* The number of extents from `first` on that have no gap between them. */
static size_t count_adjacent(const struct extent_table *table, size_t first)
{
    size_t end = first + 1;

    while (end < table->count && table->extents[end].page == extent_end(&table->extents[end - 1]))
        end++;
    return end - first;
}

/*
 * Mapping into a hole is a third quicker than mapping over something. No other thread maps anything
 * before the guest runs, and one that did would only make this fail.
 */
static int map_adjacent(struct ram *ram, const struct extent *run, size_t count, struct error *err)
{
    if (count == 1)
        return map_extent(ram, run, ram->stack.fds[run->layer], MAP_FIXED, err);
    if (munmap(ram->base + bytes_in(run->page), bytes_in(extent_end(&run[count - 1]) - run->page)) <
        0)
        return error_errno(err, "making way for the guest's memory");
    for (size_t i = 0; i < count; i++)
        if (map_extent(ram, &run[i], ram->stack.fds[run[i].layer], MAP_FIXED_NOREPLACE, err) < 0)
            return -1;
    return 0;
}

int ram_load(struct ram *ram, const struct manifest *manifest, int *layer_fds, struct error *err)
{
    if (stack_load(&ram->stack, manifest, &manifest->memory, layer_fds, err) < 0)
        return -1;
    for (size_t i = 0, count; i < ram->stack.table.count; i += count) {
        count = count_adjacent(&ram->stack.table, i);
        if (map_adjacent(ram, &ram->stack.table.extents[i], count, err) < 0)
            return -1;
    }
    return 0;
}

/* The pages go back to what the stack has, not to zeros, and so the invariant holds. */
void ram_release(struct ram *ram, void *start, size_t size)
{
    size_t page = (size_t)((uint8_t *)start - ram->base) / LAYER_PAGE_SIZE;
    size_t end = page + size / LAYER_PAGE_SIZE;

    if (madvise(start, size, MADV_DONTNEED) < 0)
        return;
    if (!ram->freed)
        ram->freed = alloc_array(howmany(ram->pages, WORD_BITS), sizeof(*ram->freed));
    while (page < end) {
        size_t count = MIN(end - page, WORD_BITS - page % WORD_BITS);

        ram->freed[page / WORD_BITS] |= UINT64_MAX >> (WORD_BITS - count) << page % WORD_BITS;
        page += count;
    }
}

static void list_freed(const struct ram *ram, struct extent_table *freed)
{
    for (uint32_t word = 0; ram->freed && word < howmany(ram->pages, WORD_BITS); word++) {
        for (uint64_t bits = ram->freed[word]; bits;) {
            uint32_t first = (uint32_t)__builtin_ctzll(bits);
            uint64_t rest = bits & (bits + (UINT64_C(1) << first)); /* without its lowest run */
            uint32_t count = (uint32_t)__builtin_popcountll(bits ^ rest);

            extent_table_append(freed,
                                (struct extent){word * WORD_BITS + first, count, EXTENT_ZERO, 0});
            bits = rest;
        }
    }
}

int ram_private_size(const struct ram *ram, uint64_t *size, struct error *err)
{
    AUTO_EXTENTS struct extent_table found = {0};

    if (pagemap_find(&ram->pagemap, PAGES_PRIVATE, ram->base, ram->pages, &found, err) < 0)
        return -1;
    *size = 0;
    for (size_t i = 0; i < found.count; i++)
        *size += bytes_in(found.extents[i].count);
    return 0;
}

/* Writes, in one call, as many of the copies from `first` on as follow each other in the file. */
static ssize_t write_run(const struct ram *ram, const struct extent_table *copies, size_t first,
                         int fd, struct iovec parts[IOV_MAX], struct error *err)
{
    const struct extent *run = &copies->extents[first];
    size_t count = 0, offset = bytes_in(run->offset), end = offset;

    while (count < MIN(copies->count - first, IOV_MAX) && bytes_in(run[count].offset) == end) {
        parts[count] =
            (struct iovec){ram->base + bytes_in(run[count].page), bytes_in(run[count].count)};
        end += parts[count++].iov_len;
    }

    fd_prepare_write(fd, offset, end - offset);

    /* A short write is finished part by part, which also brings out the reason for it. */
    ssize_t done = pwritev(fd, parts, (int)count, (off_t)offset);
    size_t written = offset + (size_t)MAX(done, 0);
    for (size_t i = 0; i < count; offset += parts[i++].iov_len) {
        size_t skip = MIN(written - MIN(written, offset), parts[i].iov_len);

        if (fd_pwrite_all(fd, (uint8_t *)parts[i].iov_base + skip, parts[i].iov_len - skip,
                          offset + skip, err) < 0)
            return -1;
    }
    return (ssize_t)count;
}

static int write_pages(const struct ram *ram, const struct extent_table *copies,
                       uint32_t layer_pages, int fd, struct error *err)
{
    AUTO_FREE struct iovec *parts = alloc_resize(NULL, IOV_MAX, sizeof(*parts));

    if (ftruncate(fd, (off_t)bytes_in(layer_pages)) < 0)
        return error_errno(err, "making room for the guest's memory");
    for (size_t done = 0; done < copies->count;) {
        ssize_t count = write_run(ram, copies, done, fd, parts, err);

        if (count < 0)
            return error_wrap(err, "writing the guest's memory");
        done += (size_t)count;
    }
    return 0;
}

/* A page is marked before it is read, so a copy of one that is still marked later is exact. */
int ram_begin_early_copy(struct ram *ram, int writer, struct error *err)
{
    AUTO_EXTENTS struct extent_table marked = {0};
    uint64_t changed;

    if (ram->watcher < 0 || !ram->pagemap.scans)
        return 0;
    if (ram_private_size(ram, &changed, err) < 0)
        return -1;
    if (changed < RAM_EARLY_COPY_SIZE)
        return 0;

    void *aside = mmap(NULL, bytes_in(ram->pages), PROT_NONE, MAP_FLAGS | MAP_ANONYMOUS, -1, 0);
    ram->aside = aside == MAP_FAILED ? NULL : aside;
    if (!ram->aside || !watcher_start(ram->watcher, ram->base, bytes_in(ram->pages)))
        return 0;
    if (pagemap_find(&ram->pagemap, PAGES_PRIVATE_TO_MARK, ram->base, ram->pages, &marked, err) < 0)
        return -1;
    memory_plan_early(ram->base, &marked, &ram->early);
    return write_pages(ram, &ram->early, ram->pages, writer, err);
}

void ram_end_early_copy(struct ram *ram)
{
    if (!ram->aside)
        return;
    watcher_stop(ram->watcher, ram->base, bytes_in(ram->pages));
    munmap(TAKE(ram->aside), bytes_in(ram->pages));
    extent_table_free(&ram->early);
}

int ram_write_layer(const struct ram *ram, const struct id *id, int writer, bool flat,
                    struct memory_plan *plan, struct manifest *manifest, struct error *err)
{
    AUTO_EXTENTS struct extent_table private_pages = {0};
    AUTO_EXTENTS struct extent_table freed_pages = {0};
    AUTO_EXTENTS struct extent_table unwritten_pages = {0};
    const struct memory_facts facts = {
        .base = ram->base,
        .pages = ram->pages,
        .stack = &ram->stack,
        .private_pages = &private_pages,
        .freed_pages = &freed_pages,
        .max_extents = flat ? RAM_MAX_FLAT_EXTENTS : RAM_MAX_EXTENTS,
        .flat = flat,
        .early_pages = &ram->early,
        .unwritten_pages = &unwritten_pages,
    };

    if (pagemap_find(&ram->pagemap, PAGES_PRIVATE, ram->base, ram->pages, &private_pages, err) < 0)
        return -1;
    if (ram->early.count > 0 && pagemap_find(&ram->pagemap, PAGES_STILL_MARKED, ram->base,
                                             ram->pages, &unwritten_pages, err) < 0)
        return -1;
    list_freed(ram, &freed_pages);
    memory_plan_make(plan, &facts);
    if (write_pages(ram, &plan->copies, plan->layer_pages, writer, err) < 0)
        return -1;
    return stack_describe(&ram->stack, &plan->changes, id, manifest, &manifest->memory, err);
}

/* A move that fails may have unmapped its target, and malloc() must not be given that hole. */
static void move_aside(struct ram *ram, size_t offset, size_t size)
{
    const int flags = MREMAP_MAYMOVE | MREMAP_FIXED | MREMAP_DONTUNMAP;

    if (mremap(ram->base + offset, size, size, flags, ram->aside + offset) == MAP_FAILED &&
        map_zeros(ram->aside + offset, size, MAP_FIXED) == MAP_FAILED)
        abort();
}

/*
 * Moving pages is much quicker than freeing them. A call can move only one mapping, so this goes by
 * the old extents and the gaps between them. What is not moved is freed when it is mapped over.
 */
static void set_aside(struct ram *ram, const struct extent *change)
{
    const struct extent_table *old = &ram->stack.table;

    for (uint64_t page = change->page, end; page < extent_end(change); page = end) {
        size_t i = extent_table_seek(old, (uint32_t)page);

        end = extent_end(change);
        if (i < old->count)
            end = MIN(end, old->extents[i].page > page ? old->extents[i].page
                                                       : extent_end(&old->extents[i]));
        if (end - page >= FEWEST_PAGES_SET_ASIDE)
            move_aside(ram, bytes_in(page), bytes_in(end - page));
    }
}

int ram_adopt_layer(struct ram *ram, const struct id *id, int reader,
                    const struct memory_plan *plan, struct error *err)
{
    AUTO_FD int fd = reader;

    for (size_t i = 0; i < plan->changes.count; i++) {
        if (ram->aside)
            set_aside(ram, &plan->changes.extents[i]);
        if (map_extent(ram, &plan->changes.extents[i], fd, MAP_FIXED, err) < 0)
            return -1;
    }
    stack_push(&ram->stack, &plan->changes, id, fd_take(&fd));
    free(TAKE(ram->freed));
    return 0;
}
