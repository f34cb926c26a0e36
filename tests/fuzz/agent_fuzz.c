/*
 * Feeds frames to the agent. Requests about files are served, in a temporary folder that is emptied
 * after each input. Requests that would start, signal or dial anything go no further than parsing.
 */
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "agent/dispatch.h"
#include "agent/files/walk.h"
#include "agent/process/launch.h"
#include "agent/workload.h"
#include "base/fd.h"
#include "testing.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

enum {
    LARGEST_INPUT = 32 * KIB, /* all of it fits in a socket */
    LARGEST_REPLY = 4 * MIB,  /* a small request can make a huge sparse file, and read it */
};

static bool stays_in_the_root(uint16_t type)
{
    return (type >= AGENT_FILE_STAT && type <= AGENT_ARCHIVE_WRITE) || type >= AGENT_DONE;
}

static int open_up(struct walk *walk, const struct walk_entry *entry, struct error *err)
{
    (void)walk;
    (void)err;
    return S_ISDIR(entry->status.st_mode) ? fchmodat(entry->folder_fd, entry->name, S_IRWXU, 0) : 0;
}

static int remove_entry(struct walk *walk, const struct walk_entry *entry, struct error *err)
{
    (void)walk;
    (void)err;
    return unlinkat(entry->folder_fd, entry->name,
                    S_ISDIR(entry->status.st_mode) ? AT_REMOVEDIR : 0);
}

/* The root lies one level down, so that no mode given to it opens it to other users. */
static void renew_root(void)
{
    static int outer_fd = -1;
    struct walk walk = {.visit = open_up, .leave = remove_entry};
    struct error err;

    if (outer_fd < 0)
        outer_fd = open(test_folder(), O_DIRECTORY | O_CLOEXEC);
    fd_close(&workload.root_fd);
    walk_folder(&walk, outer_fd, ".", "/", &err);
    mkdirat(outer_fd, "root", 0755);
    mkdirat(outer_fd, "root/workspace", 0755);
    workload.root_fd = openat(outer_fd, "root", O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (workload.root_fd < 0)
        abort();
}

static void *serve(void *fd)
{
    dispatch_connection(*(int *)fd);
    return NULL;
}

static void converse(struct bytes frames)
{
    AUTO_BUFFER struct buffer reply = {0};
    struct error err;
    pthread_t server;
    int ends[2];

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0 ||
        fd_write_all(ends[0], frames.data, frames.size, &err) < 0 ||
        shutdown(ends[0], SHUT_WR) < 0 || pthread_create(&server, NULL, serve, &ends[1]) != 0)
        abort();
    if (fd_read_to_end(ends[0], LARGEST_REPLY, &reply, &err) == 0 &&
        !wire_is_valid(buffer_bytes(&reply)))
        abort();
    close(ends[0]);
    pthread_join(server, NULL);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_BUFFER struct buffer served = {0};
    struct bytes rest = {data, MIN(size, LARGEST_INPUT)};

    renew_root();
    for (struct wire_field frame; wire_next(&rest, &frame);) {
        AUTO_LAUNCH struct launch launch = {0};
        struct error err;

        if (stays_in_the_root(frame.tag))
            wire_put(&served, frame.tag, frame.value.data, frame.value.size);
        else
            launch_parse(frame.value, &launch, &err);
    }
    converse(buffer_bytes(&served));
    return 0;
}
