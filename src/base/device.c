#include "base/device.h"

#include <errno.h>
#include <fcntl.h>

#include "base/clock.h"
#include "base/wait.h"

enum {
    RETRY_MS = 5
};

int device_open(const char *path, int flags, int64_t deadline, struct error *err)
{
    for (;;) {
        int fd = open(path, flags | O_CLOEXEC);

        if (fd >= 0)
            return fd;
        if (errno != ENXIO || clock_now_ms() >= deadline)
            return error_errno(err, "opening %s", path);
        wait_ms(RETRY_MS);
    }
}
