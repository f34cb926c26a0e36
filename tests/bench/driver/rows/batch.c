/* Jobs a second: `hutch batch` against a container for each. tests/bench/batch.py has the jobs. */
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "../child.h"
#include "base/alloc.h"
#include "base/fd.h"
#include "rows.h"

#define SET_UP "set up\n"
#define JOB_PASSED "\"status\":\"passed\""
#define PASSED "2 passed"

enum {
    JOBS_PER_CPU = 2 /* as `hutch batch` has by default */
};

static size_t width(void)
{
    return JOBS_PER_CPU * (size_t)sysconf(_SC_NPROCESSORS_ONLN);
}

static size_t count_in(struct buffer *output, const char *text)
{
    size_t count = 0;

    for (const char *at = buffer_string(output); (at = strstr(at, text)); at++)
        count++;
    return count;
}

static void record_rate(json_object *workload, const char *runner, size_t count, int64_t since_ms)
{
    AUTO_FREE char *series = alloc_printf("%s, %s", json_get_string(workload, "name"), runner);

    meter_record(series, (double)count * MS_PER_S / (double)(clock_now_ms() - since_ms));
}

/* Notes when the set-up's last line came. */
static int follow(struct stream *stream, struct buffer *output, int64_t *set_up_ms,
                  struct error *err)
{
    uint8_t piece[KIB];
    ssize_t size;

    stream->idle_ms = BOX_TIMEOUT_MS;
    while ((size = stream_read(stream, piece, sizeof(piece), err)) > 0) {
        buffer_append(output, piece, (size_t)size);
        if (*set_up_ms == 0 && strstr(buffer_string(output), SET_UP))
            *set_up_ms = clock_now_ms();
    }
    return size < 0 ? -1 : 0;
}

static int measure_hutch(const struct bench *bench, json_object *workload, struct error *err)
{
    AUTO_FREE char *jobs = alloc_printf("--jobs=%zu", width());
    const char *const *argv =
        ARGV(json_get_string(bench->batch, "hutch"), "batch", json_get_string(workload, "jobs"),
             jobs, "--setup-code", json_get_string(workload, "setup"), "--warm-up",
             json_get_string(workload, "warm_up"));
    AUTO_BUFFER struct buffer output = {0};
    int64_t set_up_ms = 0;
    int ends[2];

    setenv("HUTCH_SOCKET", bench->hutch->client.socket_path, true);
    meter_settle();
    if (pipe2(ends, O_CLOEXEC) < 0)
        return error_errno(err, "making a pipe");

    AUTO(stream_close) struct stream stream = stream_from_fd(ends[0]);
    int64_t began_ms = clock_now_ms();
    int pidfd = fd_set_nonblocking(ends[0], err) < 0 ? -1 : child_start(argv, ends[1], err);
    close(ends[1]);
    if (pidfd < 0)
        return -1;

    int result = follow(&stream, &output, &set_up_ms, err);
    int status = child_finish(&pidfd, clock_deadline(result < 0 ? 0 : BOX_TIMEOUT_MS));
    if (result < 0 || status != 0 || set_up_ms == 0 || count_in(&output, JOB_PASSED) != bench->size)
        return error_set(err, ERROR_INTERNAL, "hutch batch exited with %d: %s", status,
                         buffer_string(&output));
    record_rate(workload, "hutch", bench->size, set_up_ms);
    record_rate(workload, "hutch with its set-up", bench->size, began_ms);
    return 0;
}

static int run_container(void *platform, size_t index, struct error *err)
{
    AUTO_BOX struct box *box = box_create(platform, err);
    AUTO_BUFFER struct buffer output = {0};

    (void)index;
    if (!box || box_run(box, ARGV("python3"), &output, err) < 0)
        return -1;
    if (count_in(&output, PASSED) != 1)
        return error_set(err, ERROR_INTERNAL, "crun's job gave: %s", buffer_string(&output));
    return 0;
}

/* Containers have no set-up to spread, so a quarter as many give their rate. */
static int measure_crun(struct platform *crun, json_object *workload, size_t size,
                        struct error *err)
{
    size_t count = roundup(howmany(size, 4), width());

    meter_settle();

    int64_t began_ms = clock_now_ms();
    if (box_jobs(run_container, crun, count, width(), err) < 0)
        return -1;
    record_rate(workload, "crun", count, began_ms);
    return 0;
}

static int measure_workload(const struct bench *bench, json_object *workload, struct error *err)
{
    json_object *description = json_get(workload, "crun", json_type_object);
    struct platform *crun = description ? container_open(description) : NULL;

    /* The first container fills the host's cache. */
    if (crun && run_container(crun, 0, err) < 0)
        return -1;
    for (size_t round = 0; round < bench->samples; round++)
        if (measure_hutch(bench, workload, err) < 0 ||
            (crun && measure_crun(crun, workload, bench->size, err) < 0))
            return -1;
    return 0;
}

int row_batch(const struct bench *bench, struct error *err)
{
    json_object *workloads = json_get(bench->batch, "workloads", json_type_array);

    if (hutch_resize_pool(bench->hutch, 0, err) < 0)
        return -1;
    for (size_t i = 0; i < json_length(workloads); i++)
        if (measure_workload(bench, json_object_array_get_idx(workloads, i), err) < 0)
            return -1;
    return 0;
}
