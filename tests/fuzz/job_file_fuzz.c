/* A job file is refused, or gives just the jobs that it counted. Any bytes make sound XML text. */
#include <string.h>
#include <sys/mman.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/text.h"
#include "batch/job_file.h"
#include "batch/junit.h"
#include "batch/python.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void hear(void *context, uint64_t number, const char *problem)
{
    (void)context;
    if (number == 0 || *problem == '\0')
        abort();
}

static void check_escape(struct bytes input)
{
    AUTO_BUFFER struct buffer xml = {0};

    junit_escape(&xml, input, true);
    for (size_t i = 0; i < xml.size; i++)
        if (xml.data[i] < ' ' || strchr("<>\"", xml.data[i]))
            abort();
    if (!text_is_utf8(buffer_bytes(&xml)))
        abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO(job_file_close) struct job_file jobs = {.shard_count = 2, .on_bad_line = hear};
    AUTO_FD int fd = memfd_create("jobs", MFD_CLOEXEC);
    struct job job = {0};
    struct error err;
    uint64_t count = 0;

    check_escape((struct bytes){data, size});
    if (fd_pwrite_all(fd, data, size, 0, &err) < 0 || job_file_load(&jobs, fd, &err) < 0)
        return 0;
    for (; job_file_next(&jobs, &job, &err) > 0; job_free(&job), count++) {
        AUTO_FREE char *cell = job.code ? python_job(&job, job.cwd) : NULL;

        if (cell && strchr(cell, '\n'))
            abort();
    }
    if (count != jobs.count)
        abort();
    return 0;
}
