/* Moving bytes: into a guest, out of it, and onto its disk. */
#include <fcntl.h>
#include <string.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/id.h"
#include "rows.h"

#define UPLOADED "/workspace/uploaded"
#define WRITE_TO_DISK "dd if=" UPLOADED " of=/workspace/copy bs=1M oflag=direct status=none"

uint8_t *new_noise(size_t size)
{
    uint8_t *noise = alloc_array(size, 1);

    random_fill(noise, MIN(size, MIB));
    for (size_t at = MIB; at < size; at += MIB)
        memcpy(noise + at, noise, MIN(size - at, MIB));
    return noise;
}

int record_plain_write(const char *series, const char *folder, size_t size, struct error *err)
{
    AUTO_FREE uint8_t *noise = new_noise(size);
    AUTO_FD int fd = open(folder, O_TMPFILE | O_WRONLY | O_CLOEXEC, 0600);

    if (fd < 0)
        return error_errno(err, "making a file in %s", folder);

    struct meter meter = meter_start();
    if (fd_write_all(fd, noise, size, err) < 0)
        return -1;
    meter_stop(&meter, series, clock_now_ns());
    return 0;
}

static struct meter start_when_idle(void)
{
    meter_settle();
    return meter_start();
}

static void stop(const struct meter *meter, const struct box *box, const char *step)
{
    int64_t ended_ns = clock_now_ns();
    AUTO_FREE char *series = alloc_printf("%s %s", box->platform->name, step);

    meter_stop(meter, series, ended_ns);
}

static int time_transfers(struct platform *platform, struct bytes content, struct error *err)
{
    AUTO_BOX struct box *box = box_create(platform, err);
    size_t received = 0;
    int64_t ignored;

    if (!box || box_answer(box, &ignored, err) < 0)
        return -1;

    struct meter meter = start_when_idle();
    if (platform->upload(box, UPLOADED, content, err) < 0)
        return -1;
    stop(&meter, box, "in");

    meter = start_when_idle();
    if (platform->download(box, UPLOADED, &received, err) < 0)
        return -1;
    stop(&meter, box, "out");
    if (received != content.size)
        return error_set(err, ERROR_CORRUPT, "%s gave back %zu bytes of %zu", platform->name,
                         received, content.size);

    meter = start_when_idle();
    if (box_run(box, ARGV("/bin/sh", "-c", (WRITE_TO_DISK)), NULL, err) < 0)
        return -1;
    stop(&meter, box, "disk");
    return 0;
}

int row_transfer(const struct bench *bench, struct error *err)
{
    AUTO_FREE uint8_t *noise = new_noise(bench->size * MIB);

    if (hutch_resize_pool(bench->hutch, 0, err) < 0)
        return -1;
    for (size_t round = 0; round < bench->samples; round++)
        for (size_t i = 0; i < bench->microvms.count; i++)
            if (time_transfers(bench->microvms.each[i], (struct bytes){noise, bench->size * MIB},
                               err) < 0)
                return -1;
    return 0;
}
