/* Asks the kernel what is mapped where in a private mapping of this process. */
#pragma once

#include <stdbool.h>

#include "format/extent.h"

enum page_kind {
    /*
     * This process has its own copy, whoever wrote it: the guest, a device or the kernel. Pages of
     * anonymous memory count even if they were only read.
     */
    PAGES_PRIVATE,
    PAGES_SHARED, /* mapped, and still the file's */

    /* These two need a watcher (watcher.h). */
    PAGES_PRIVATE_TO_MARK, /* private pages, and finding them marks them */
    PAGES_STILL_MARKED,    /* private, and not written since they were marked */
};

struct pagemap {
    int fd;
    bool scans; /* the kernel has PAGEMAP_SCAN; otherwise an entry is read for each page */
};

/* Call it in the final process, before the jail. It checks that a written page is seen. */
int pagemap_open(struct pagemap *pagemap, struct error *err);

/* Appends the pages of that kind as extents in layer 0, each with its page as its offset. */
int pagemap_find(const struct pagemap *pagemap, enum page_kind kind, const uint8_t *base,
                 uint32_t pages, struct extent_table *found, struct error *err);

/* From linux/fs.h of Linux 6.7, which is newer than the oldest headers that Hutch builds with. */
struct pagemap_scan {
    uint64_t size, flags, start, end, walk_end, vec, vec_len, max_pages;
    uint64_t category_inverted, category_mask, category_anyof_mask, return_mask;
};

#define PAGEMAP_SCAN_REQUEST _IOWR('f', 16, struct pagemap_scan)
