#include "vmm/snapshot/watcher.h"

#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/fd.h"

/* Newer than the oldest headers that Hutch builds with. */
enum {
    FEATURE_WP_ASYNC = 1 << 15
};

int watcher_open(void)
{
    struct uffdio_api api = {.api = UFFD_API, .features = FEATURE_WP_ASYNC};
    AUTO_FD int watcher = (int)syscall(SYS_userfaultfd, O_CLOEXEC | UFFD_USER_MODE_ONLY);

    return watcher >= 0 && ioctl(watcher, UFFDIO_API, &api) == 0 ? fd_take(&watcher) : -1;
}

bool watcher_start(int watcher, void *start, size_t size)
{
    struct uffdio_register request = {{(uintptr_t)start, size}, .mode = UFFDIO_REGISTER_MODE_WP};

    return watcher >= 0 && ioctl(watcher, UFFDIO_REGISTER, &request) == 0;
}

void watcher_stop(int watcher, void *start, size_t size)
{
    if (watcher >= 0)
        ioctl(watcher, UFFDIO_UNREGISTER, &(struct uffdio_range){(uintptr_t)start, size});
}
