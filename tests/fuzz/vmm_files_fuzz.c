/* The two files that a VMM leaves behind, read as hostile: its console log and its top layer. */
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/fd.h"
#include "format/console.h"
#include "format/top_layer.h"

enum {
    DISK_MIB = 65 /* so that the map ends in the middle of its second page */
};

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void require(bool condition)
{
    if (!condition)
        abort();
}

static void read_as_console(const uint8_t *data, size_t size)
{
    AUTO_FD int fd = memfd_create("console", MFD_CLOEXEC);
    AUTO_BUFFER struct buffer log = {0};
    struct error err;

    require(ftruncate(fd, size % 2 ? 2 * CONSOLE_CAPACITY : 0) == 0);
    require(fd_pwrite_all(fd, data, size, 0, &err) == 0);
    console_read(fd, &log, &err);
    require(log.size <= CONSOLE_CAPACITY);
}

/* The input lies at the start of both pages of the map, or in place of the header. */
static void read_as_top_layer(const uint8_t *data, size_t size)
{
    AUTO(top_layer_close) struct top_layer top;
    AUTO_EXTENTS struct extent_table changes = {0};
    struct error err;
    uint64_t end = 0;

    top_layer_open(&top, memfd_create("top", MFD_CLOEXEC), DISK_MIB);
    require(top_layer_mark(&top, 0, 1, BLOCK_ZERO, &err) == 0);
    for (uint64_t page = size % 8 == 0 ? 0 : 1; page <= 2; page++)
        require(fd_pwrite_all(top.fd, data, size, DISK_MIB * MIB + page * LAYER_PAGE_SIZE, &err) ==
                0);
    top_layer_read_changes(top.fd, DISK_MIB, 0, &changes, &err);
    for (size_t i = 0; i < changes.count; i++) {
        require(changes.extents[i].count > 0 && changes.extents[i].page >= end);
        end = extent_end(&changes.extents[i]);
    }
    require(end <= top.block_count);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    read_as_console(data, size);
    read_as_top_layer(data, size);
    return 0;
}
