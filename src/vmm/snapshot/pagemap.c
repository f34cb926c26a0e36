#include "vmm/snapshot/pagemap.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#include "base/alloc.h"
#include "base/fd.h"

/* Documentation/admin-guide/mm/pagemap.rst */
#define ENTRY_FILE (UINT64_C(1) << 61)
#define ENTRY_SWAPPED (UINT64_C(1) << 62)
#define ENTRY_PRESENT (UINT64_C(1) << 63)

enum {
    SCAN_WRITE_PROTECT = 1 << 0,
    SCAN_ONLY_IF_WATCHED = 1 << 1,

    CATEGORY_WRITTEN = 1 << 1,
    CATEGORY_FILE = 1 << 2,
    CATEGORY_PRESENT = 1 << 3,
    CATEGORY_SWAPPED = 1 << 4,

    /* The kernel can repeat a range when it is asked for more than its own buffer of 512. */
    RANGES_PER_SCAN = 256,
    ENTRIES_PER_READ = 8192,
};

static const struct {
    uint64_t with, without, flags;
} QUERIES[] = {
    [PAGES_PRIVATE] = {.without = CATEGORY_FILE},
    [PAGES_SHARED] = {.with = CATEGORY_FILE},
    [PAGES_PRIVATE_TO_MARK] = {.without = CATEGORY_FILE,
                               .flags = SCAN_WRITE_PROTECT | SCAN_ONLY_IF_WATCHED},
    [PAGES_STILL_MARKED] = {.without = CATEGORY_FILE | CATEGORY_WRITTEN},
};

struct scanned_range {
    uint64_t start, end, categories;
};

static void add_pages(struct extent_table *found, uint64_t page, uint64_t count)
{
    extent_table_append(found, (struct extent){page, count, 0, page});
}

static int find_by_scanning(int fd, enum page_kind kind, uintptr_t base, uint32_t pages,
                            struct extent_table *found, struct error *err)
{
    AUTO_FREE struct scanned_range *ranges = alloc_array(RANGES_PER_SCAN, sizeof(*ranges));
    struct pagemap_scan scan = {
        .size = sizeof(scan),
        .flags = QUERIES[kind].flags,
        .start = base,
        .end = base + (uint64_t)pages * LAYER_PAGE_SIZE,
        .vec = (uintptr_t)ranges,
        .vec_len = RANGES_PER_SCAN,
        .category_inverted = QUERIES[kind].without,
        .category_mask = QUERIES[kind].with | QUERIES[kind].without,
        .category_anyof_mask = CATEGORY_PRESENT | CATEGORY_SWAPPED,
    };

    for (; scan.start < scan.end; scan.start = scan.walk_end) {
        int count = ioctl(fd, PAGEMAP_SCAN_REQUEST, &scan);

        if (count < 0)
            return error_errno(err, "scanning the page map");
        for (int i = 0; i < count; i++)
            add_pages(found, (ranges[i].start - base) / LAYER_PAGE_SIZE,
                      (ranges[i].end - ranges[i].start) / LAYER_PAGE_SIZE);
    }
    return 0;
}

static int find_by_reading(int fd, enum page_kind kind, uintptr_t base, uint32_t pages,
                           struct extent_table *found, struct error *err)
{
    AUTO_FREE uint64_t *entries =
        alloc_resize(NULL, MIN(pages, ENTRIES_PER_READ), sizeof(*entries));

    for (uint32_t first = 0; first < pages; first += ENTRIES_PER_READ) {
        uint32_t count = MIN(pages - first, ENTRIES_PER_READ);
        uint64_t offset = (base / LAYER_PAGE_SIZE + first) * sizeof(*entries);

        if (fd_pread_all(fd, entries, count * sizeof(*entries), offset, err) < 0)
            return error_wrap(err, "reading the page map");
        for (uint32_t i = 0; i < count; i++)
            if (entries[i] & (ENTRY_PRESENT | ENTRY_SWAPPED) &&
                (entries[i] & ENTRY_FILE ? PAGES_SHARED : PAGES_PRIVATE) == kind)
                add_pages(found, first + i, 1);
    }
    return 0;
}

int pagemap_find(const struct pagemap *pagemap, enum page_kind kind, const uint8_t *base,
                 uint32_t pages, struct extent_table *found, struct error *err)
{
    return pagemap->scans ? find_by_scanning(pagemap->fd, kind, (uintptr_t)base, pages, found, err)
                          : find_by_reading(pagemap->fd, kind, (uintptr_t)base, pages, found, err);
}

/* A page map that belongs to another process, or that a sandbox fakes, lists nothing at all. */
static bool sees_a_write(const struct pagemap *pagemap)
{
    enum {
        PAGES = 3,
        WRITTEN = 1
    };
    AUTO_EXTENTS struct extent_table found = {0};
    struct error ignored;
    uint8_t *base = mmap(NULL, PAGES * LAYER_PAGE_SIZE, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    if (base == MAP_FAILED)
        return false;
    madvise(base, PAGES * LAYER_PAGE_SIZE, MADV_NOHUGEPAGE);
    *(volatile uint8_t *)&base[WRITTEN * LAYER_PAGE_SIZE] = 1;
    bool seen = pagemap_find(pagemap, PAGES_PRIVATE, base, PAGES, &found, &ignored) == 0 &&
                found.count == 1 && found.extents[0].page == WRITTEN && found.extents[0].count == 1;
    munmap(base, PAGES * LAYER_PAGE_SIZE);
    return seen;
}

int pagemap_open(struct pagemap *pagemap, struct error *err)
{
    *pagemap = (struct pagemap){open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC), .scans = true};
    if (pagemap->fd < 0)
        return error_errno(err, "opening /proc/self/pagemap, which checkpoints need");
    pagemap->scans = sees_a_write(pagemap);
    if (pagemap->scans || sees_a_write(pagemap))
        return 0;
    fd_close(&pagemap->fd);
    return error_set(err, ERROR_INTERNAL,
                     "/proc/self/pagemap misses writes on this host, so checkpoints would too");
}
