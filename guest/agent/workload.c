#include "agent/workload.h"

#include <sys/vfs.h>

#include "base/macros.h"

/* ext4 refuses writes a little before its last block, and frees some when they fail. */
#define NEARLY_NO_ROOM (4 * MIB)

struct workload workload = {
    .root_fd = -1,
    .overlay_fd = -1,
    .image_fd = -1,
    .upper_fd = -1,
    .index_fd = -1,
    .cgroup_fd = -1,
    .terminals_fd = -1,
    .null_fd = -1,
    .buffer_limit = 64 * MIB,
};

bool workload_disk_is_full(void)
{
    struct statfs disk;

    return fstatfs(workload.upper_fd, &disk) == 0 &&
           (disk.f_bavail * (uint64_t)disk.f_bsize < NEARLY_NO_ROOM || disk.f_ffree == 0);
}
