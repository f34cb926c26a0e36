#include "jailed.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <glob.h>
#include <stdio.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <unistd.h>

#include "../child.h"
#include "base/alloc.h"
#include "base/fd.h"
#include "base/unix.h"
#include "http/reader.h"
#include "http/writer.h"

#define API_SOCKET "/api"
#define NOBODY "65534"

enum {
    STATUS_NO_CONTENT = 204,
    ENTROPY_SIZE = 32,
    LOG_TAIL_SIZE = 400,
    OPEN_FOLDERS = 8,
    RETRY_SHARE = 32,
    START_TIMEOUT_MS = 120 * 1000,
};

char *jailed_path(const struct jailed *vm, const char *name)
{
    return alloc_printf("%s/root%s", vm->folder, name);
}

/* ---- Files */

static int link_tree(const char *from, const char *to, struct error *err)
{
    AUTO_FREE char *pattern = alloc_printf("%s/*", from);
    AUTO(globfree) glob_t entries = {0};

    if (glob(pattern, 0, NULL, &entries) != 0)
        return link(from, to) < 0 ? error_errno(err, "linking %s", to) : 0;
    if (folder_make(to, 0755, err) < 0)
        return -1;
    for (size_t i = 0; i < entries.gl_pathc; i++) {
        AUTO_FREE char *target = alloc_printf("%s%s", to, strrchr(entries.gl_pathv[i], '/'));

        if (link_tree(entries.gl_pathv[i], target, err) < 0)
            return -1;
    }
    return 0;
}

int jailed_link(const struct jailed *from, const char *name, struct jailed *to, const char *as,
                struct error *err)
{
    AUTO_FREE char *source = jailed_path(from, name);
    AUTO_FREE char *target = jailed_path(to, as);

    unlink(target);
    return link(source, target) < 0 ? error_errno(err, "linking %s", target) : 0;
}

int jailed_copy(const struct jailed *from, const char *name, struct jailed *to, const char *as,
                struct error *err)
{
    AUTO_FREE char *source_path = jailed_path(from, name);
    AUTO_FREE char *target_path = jailed_path(to, as);

    unlink(target_path);

    AUTO_FD int source = open(source_path, O_RDONLY | O_CLOEXEC);
    AUTO_FD int target = open(target_path, O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
    if (source < 0 || target < 0 || ftruncate(target, lseek(source, 0, SEEK_END)) < 0)
        return error_errno(err, "copying %s", source_path);
    for (off_t at = 0; (at = lseek(source, at, SEEK_DATA)) >= 0;) {
        off_t end = lseek(source, at, SEEK_HOLE);

        lseek(target, at, SEEK_SET);
        while (at < end)
            if (sendfile(target, source, &at, (size_t)(end - at)) <= 0)
                return error_errno(err, "copying %s", source_path);
    }
    return 0;
}

/* ---- The process */

static int add_log(const struct jailed *vm, struct error *err)
{
    AUTO_FREE char *path = jailed_path(vm, "/log");
    AUTO_BUFFER struct buffer log = {0};
    struct error cause = *err;

    file_read(AT_FDCWD, path, MIB, &log, err);
    buffer_consume(&log, log.size - MIN(log.size, LOG_TAIL_SIZE));
    return error_set(err, cause.code, "%s; Firecracker's output ends: %s", cause.message,
                     buffer_string(&log));
}

/* Waits for a small share of the time so far: polling should neither add to it nor take the CPU. */
static bool worth_retrying(const struct jailed *vm, int64_t since_ms)
{
    int64_t elapsed_ms = clock_now_ms() - since_ms;

    return elapsed_ms < START_TIMEOUT_MS &&
           !wait_for_fd(vm->pidfd, POLLIN, clock_deadline(MAX(elapsed_ms / RETRY_SHARE, 1)));
}

static int dial(struct jailed *vm, const char *name, struct stream *stream, struct error *err)
{
    AUTO_FREE char *path = jailed_path(vm, name);
    int fd = unix_connect(path, SOCK_STREAM, err);

    if (fd < 0)
        return -1;
    stream_close(stream);
    *stream = stream_from_fd(fd);
    stream->idle_ms = BOX_TIMEOUT_MS;
    return 0;
}

static int spawn(struct jailed *vm, const char *folder, struct error *err)
{
    AUTO_FREE char *jailer = alloc_printf("%s/jailer", folder);
    AUTO_FREE char *program = alloc_printf("%s/firecracker", folder);
    AUTO_FREE char *base = alloc_printf("%s/jails", folder);
    AUTO_FREE char *log_path = jailed_path(vm, "/log");
    AUTO_FD int log = open(log_path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);

    if (log < 0)
        return error_errno(err, "creating %s", log_path);
    vm->pidfd = child_start(ARGV(jailer, "--id", vm->id.text, "--exec-file", program, "--uid",
                                 NOBODY, "--gid", NOBODY, "--chroot-base-dir", base, "--",
                                 "--api-sock", API_SOCKET, "--level", "Error"),
                            log, err);
    return vm->pidfd < 0 ? -1 : 0;
}

struct jailed *jailed_start(const char *folder, struct error *err)
{
    AUTO_JAILED struct jailed *vm = NEW(struct jailed);
    int64_t started_ms = clock_now_ms();

    *vm =
        (struct jailed){.id = id_new(), .pidfd = -1, .api = STREAM_CLOSED, .agent = STREAM_CLOSED};
    vm->folder = alloc_printf("%s/jails/firecracker/%s", folder, vm->id.text);

    AUTO_FREE char *files = alloc_printf("%s/jail", folder);
    AUTO_FREE char *root = jailed_path(vm, "");
    if (link_tree(files, root, err) < 0 || spawn(vm, folder, err) < 0)
        return NULL;
    while (dial(vm, API_SOCKET, &vm->api, err) < 0)
        if (!worth_retrying(vm, started_ms)) {
            add_log(vm, err);
            return NULL;
        }
    return TAKE(vm);
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *place)
{
    (void)status, (void)type, (void)place;
    return remove(path);
}

void jailed_end(struct jailed **variable)
{
    AUTO_FREE struct jailed *vm = TAKE(*variable);

    if (!vm)
        return;
    if (vm->pidfd >= 0)
        child_finish(&vm->pidfd, clock_now_ms());
    stream_close(&vm->api);
    stream_close(&vm->agent);
    nftw(vm->folder, remove_entry, OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS);
    free(vm->folder);
}

int jailed_ask(struct jailed *vm, const char *method, const char *target, const char *body,
               struct error *err)
{
    AUTO(http_writer_free) struct http_writer writer = {.stream = &vm->api};
    AUTO(http_reader_free) struct http_reader reader;
    AUTO_BUFFER struct buffer reply = {0};

    http_reader_init(&reader, &vm->api, HTTP_READ_RESPONSES);
    http_start_request(&writer, method, target);
    if (http_send(&writer, bytes_of_string(body), err) < 0 || http_read_head(&reader, err) < 0 ||
        http_read_all(&reader, MIB, &reply, err) < 0)
        return add_log(vm, err);
    if (reader.head.status != STATUS_NO_CONTENT)
        return error_set(err, ERROR_INTERNAL, "Firecracker refused %s %s: %s", method, target,
                         buffer_string(&reply));
    return 0;
}

/* ---- The agent */

int jailed_receive(struct jailed *vm, struct wire_field *frame, struct error *err)
{
    if (stream_read_frame(&vm->agent, AGENT_MAX_FRAME, frame, err) < 0)
        return -1;
    if (frame->tag == AGENT_FAILED)
        return error_set(err, ERROR_INTERNAL, "%s", wire_string(frame->value, AGENT_FIELD_MESSAGE));
    return 0;
}

static void put_wake(const struct jailed *vm, struct buffer *frames)
{
    size_t begun = wire_begin(frames, AGENT_WAKE);
    uint8_t entropy[ENTROPY_SIZE];

    random_fill(entropy, sizeof(entropy));
    wire_put(frames, AGENT_FIELD_ENTROPY, entropy, sizeof(entropy));
    wire_put_string(frames, AGENT_FIELD_HOST_NAME, vm->id.text);
    wire_put_u64(frames, AGENT_FIELD_NOW_NS, (uint64_t)clock_wall_ns());
    wire_end(frames, begun);
}

/* Firecracker answers CONNECT with a line once the guest accepts, or else hangs up. */
static int connect_and_send(struct jailed *vm, enum agent_message type, struct bytes request,
                            struct error *err)
{
    AUTO_BUFFER struct buffer opening = {0};
    struct wire_field answer;

    buffer_printf(&opening, "CONNECT %d\n", AGENT_PORT);
    if (!vm->awake)
        put_wake(vm, &opening);
    wire_put(&opening, type, request.data, request.size);
    if (dial(vm, JAILED_VSOCK, &vm->agent, err) < 0 ||
        stream_write(&vm->agent, opening.data, opening.size, err) < 0)
        return -1;
    for (char letter = 0; letter != '\n';)
        if (stream_read(&vm->agent, &letter, 1, err) <= 0)
            return error_set(err, ERROR_CLOSED, "the agent does not listen");
    if (!vm->awake && jailed_receive(vm, &answer, err) < 0)
        return -1;
    vm->awake = true;
    return 0;
}

int jailed_request(struct jailed *vm, enum agent_message type, struct bytes request,
                   struct error *err)
{
    int64_t started_ms = clock_now_ms();

    if (vm->agent.fd >= 0)
        return stream_write_frame(&vm->agent, type, request, err);
    while (connect_and_send(vm, type, request, err) < 0)
        if (err->code != ERROR_CLOSED || !worth_retrying(vm, started_ms))
            return add_log(vm, err);
    return 0;
}
