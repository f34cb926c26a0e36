#include <fcntl.h>
#include <unistd.h>

#include "../child.h"
#include "../meter.h"
#include "base/alloc.h"
#include "base/fd.h"
#include "base/id.h"
#include "platforms.h"

struct runtime {
    struct platform platform;
    json_object *command;
};

static int prepare(struct platform *platform, struct error *err)
{
    (void)platform, (void)err;
    meter_settle();
    return 0;
}

/* The runtime's `run` creates, starts and deletes a container, which is the quickest way. */
static struct box *create(struct platform *platform, enum box_snapshots snapshots,
                          struct error *err)
{
    struct box *box = NEW(struct box);

    (void)snapshots, (void)err;
    box->platform = platform;
    return box;
}

static void remove_box(struct box *box)
{
    free(box);
}

static int start(const struct runtime *runtime, int output_fd, struct error *err)
{
    const size_t count = json_length(runtime->command);
    const struct id name = id_new();
    AUTO_FREE const char **argv = alloc_array(count + 2, sizeof(*argv));

    for (size_t i = 0; i < count; i++)
        argv[i] = json_object_get_string(json_object_array_get_idx(runtime->command, i));
    argv[count] = name.text;
    return child_start(argv, output_fd, err);
}

static int run(struct box *box, const char *const *argv, struct outcome *outcome, struct error *err)
{
    uint8_t piece[KIB];
    ssize_t size;
    int ends[2];

    (void)argv;
    if (pipe2(ends, O_CLOEXEC) < 0)
        return error_errno(err, "making a pipe");

    AUTO(stream_close) struct stream output = stream_from_fd(ends[0]);
    int pidfd = fd_set_nonblocking(ends[0], err) < 0
                    ? -1
                    : start(CONTAINER_OF(box->platform, struct runtime, platform), ends[1], err);
    close(ends[1]);
    if (pidfd < 0)
        return -1;
    output.deadline = clock_deadline(BOX_TIMEOUT_MS);
    while ((size = stream_read(&output, piece, sizeof(piece), err)) > 0)
        outcome_add(outcome, (struct bytes){piece, (size_t)size});
    outcome->exit_code = child_finish(&pidfd, output.deadline);
    return size < 0 ? -1 : 0;
}

struct platform *container_open(json_object *description)
{
    struct runtime *runtime = NEW(struct runtime);

    runtime->platform = (struct platform){
        .name = json_get_string(description, "name"),
        .stride = (size_t)json_get_int(description, "stride"),
        .prepare = prepare,
        .create = create,
        .run = run,
        .remove = remove_box,
    };
    runtime->command = json_get(description, "command", json_type_array);
    return &runtime->platform;
}
