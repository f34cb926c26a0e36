#include "client/copy.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "client/pack.h"
#include "client/unpack.h"

enum file_kind {
    KIND_ABSENT,
    KIND_FOLDER,
    KIND_OTHER,
};

struct split_path {
    char *folder;
    char *name; /* NULL if the path has none of its own, as "a/.", ".." and "/" have not */
};

struct transfer {
    struct copy *copy;
    struct exchange *exchange;
    const uint64_t *total;
    uint64_t done;
};

static void split_path_free(struct split_path *split)
{
    free(split->folder);
    free(split->name);
}

static void transfer_close(struct transfer *transfer)
{
    exchange_close(&transfer->exchange);
}

static struct split_path split_path(const char *path)
{
    size_t end = strlen(path);

    while (end > 0 && path[end - 1] == '/')
        end--;

    const char *slash = memrchr(path, '/', end);
    size_t start = slash ? (size_t)(slash + 1 - path) : 0;
    AUTO_FREE char *name = alloc_printf("%.*s", (int)(end - start), path + start);

    if (name[0] == '\0' || strcmp(name, ".") == 0 || strcmp(name, "..") == 0)
        return (struct split_path){alloc_string(path), NULL};
    return (struct split_path){slash ? alloc_printf("%.*s", (int)start, path) : alloc_string("."),
                               TAKE(name)};
}

static bool ends_in_slash(const char *path)
{
    return path[0] != '\0' && path[strlen(path) - 1] == '/';
}

/* Chooses the folder that the copy goes in and its name there, which is NULL for contents. */
static int choose_target(const struct copy *copy, enum file_kind source, enum file_kind destination,
                         struct split_path *target, struct error *err)
{
    AUTO(split_path_free) struct split_path from = split_path(copy->source);
    AUTO(split_path_free) struct split_path to = split_path(copy->destination);

    if (destination == KIND_OTHER && (source == KIND_FOLDER || ends_in_slash(copy->destination)))
        return error_set(err, ERROR_EXISTS, "the destination is a file, where a folder is needed");
    if (destination == KIND_FOLDER || !from.name || !to.name ||
        (source != KIND_FOLDER && ends_in_slash(copy->destination)))
        *target = (struct split_path){alloc_string(copy->destination), TAKE(from.name)};
    else
        *target = (struct split_path){TAKE(to.folder), TAKE(to.name)};
    return 0;
}

static json_object *stat_in_guest(const struct copy *copy, const char *path, bool follow,
                                  struct error *err)
{
    return client_call(copy->client, err, NULL, "GET /v1/sandboxes/%s/files/stat?path=%s&follow=%s",
                       copy->sandbox, path, follow ? "true" : "false");
}

static int kind_in_guest(const struct copy *copy, const char *path, bool follow,
                         enum file_kind *kind, struct error *err)
{
    AUTO(split_path_free) struct split_path split = split_path(path);

    *kind = KIND_FOLDER;
    if (!split.name)
        return 0;

    AUTO_JSON json_object *file = stat_in_guest(copy, path, follow, err);
    const char *type = json_get_string(file, "type");

    if (!type || strcmp(type, "directory") != 0)
        *kind = file ? KIND_OTHER : KIND_ABSENT;
    return file ? 0 : -1;
}

static void count(struct transfer *transfer, size_t size)
{
    transfer->done += size;
    if (transfer->copy->on_progress)
        transfer->copy->on_progress(transfer->done, *transfer->total);
}

static int send_piece(void *context, struct bytes piece, struct error *err)
{
    struct transfer *transfer = context;

    count(transfer, piece.size);
    return exchange_write(transfer->exchange, piece, err);
}

static int upload(struct copy *copy, const struct split_path *target, struct error *err)
{
    uint64_t total = 0;
    AUTO(transfer_close) struct transfer transfer = {.copy = copy, .total = &total};
    struct pack pack = {
        .path = copy->source,
        .name = target->name ? target->name : ".",
        .follow = copy->follow,
        .write = send_piece,
        .context = &transfer,
    };

    if (copy->on_progress)
        total = pack_estimate(&pack);
    transfer.exchange =
        client_upload(copy->client, err, "PUT /v1/sandboxes/%s/archive?path=%s&owner=%s",
                      copy->sandbox, target->folder, copy->owner);
    if (!transfer.exchange || pack_tar(&pack, err) < 0)
        return -1;
    copy->skipped = pack.skipped;

    AUTO_JSON json_object *reply = exchange_end_upload(transfer.exchange, err);
    return reply ? 0 : -1;
}

int copy_in(struct copy *copy, struct error *err)
{
    AUTO(split_path_free) struct split_path target = {0};
    enum file_kind destination;
    struct stat status;

    if (fstatat(AT_FDCWD, copy->source, &status, copy->follow ? 0 : AT_SYMLINK_NOFOLLOW) < 0)
        return error_errno(err, "reading %s", copy->source);
    if ((kind_in_guest(copy, copy->destination, true, &destination, err) < 0 &&
         err->code != ERROR_NOT_FOUND) ||
        choose_target(copy, S_ISDIR(status.st_mode) ? KIND_FOLDER : KIND_OTHER, destination,
                      &target, err) < 0 ||
        upload(copy, &target, err) < 0)
        return error_wrap(err, "copying %s to %s", copy->source, copy->destination);
    return 0;
}

/* An earlier copy may have left a link to anywhere under this name, so it takes a "/" to follow. */
static int kind_on_host(const char *path, enum file_kind *kind, struct error *err)
{
    struct stat link;
    struct stat status;

    *kind = KIND_ABSENT;
    if (lstat(path, &link) < 0)
        return errno == ENOENT ? 0 : error_errno(err, "reading %s", path);
    if (S_ISLNK(link.st_mode) && stat(path, &status) == 0 && S_ISDIR(status.st_mode))
        return error_set(err, ERROR_INVALID,
                         "%s is a symbolic link; write \"%s/\" to copy to where it leads", path,
                         path);
    *kind = S_ISDIR(link.st_mode) ? KIND_FOLDER : KIND_OTHER;
    return 0;
}

static int receive_piece(void *context, struct bytes *piece, struct error *err)
{
    struct transfer *transfer = context;

    if (exchange_read(transfer->exchange, piece, err) < 0)
        return -1;
    count(transfer, piece->size);
    return 0;
}

static int download(struct copy *copy, const struct split_path *target, struct error *err)
{
    AUTO(split_path_free) struct split_path source = split_path(copy->source);
    AUTO_FREE char *path = alloc_printf("%s%s", copy->source, source.name ? "" : "/.");
    struct unpack unpack = {.name = source.name, .new_name = target->name, .read = receive_piece};
    AUTO(transfer_close) struct transfer transfer = {.copy = copy, .total = &unpack.expected_bytes};

    transfer.exchange = client_open(copy->client, err, NULL, "GET /v1/sandboxes/%s/archive?path=%s",
                                    copy->sandbox, path);
    if (!transfer.exchange || folder_make(target->folder, ACCESSPERMS, err) < 0)
        return -1;

    AUTO_FD int folder_fd = open(target->folder, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (folder_fd < 0)
        return error_errno(err, "opening %s", target->folder);
    unpack.folder_fd = folder_fd;
    unpack.context = &transfer;
    if (unpack_tar(&unpack, err) < 0)
        return -1;
    copy->skipped = unpack.skipped;

    /* A tar that breaks off between two entries looks whole; only the reply's end tells. */
    for (struct bytes piece = {.size = 1}; piece.size > 0;)
        if (exchange_read(transfer.exchange, &piece, err) < 0)
            return -1;
    return 0;
}

int copy_out(struct copy *copy, struct error *err)
{
    AUTO(split_path_free) struct split_path target = {0};
    enum file_kind source = KIND_OTHER;
    enum file_kind destination;

    /* What goes into a folder keeps its name, whatever it is. */
    if (kind_on_host(copy->destination, &destination, err) < 0 ||
        (destination != KIND_FOLDER &&
         kind_in_guest(copy, copy->source, false, &source, err) < 0) ||
        choose_target(copy, source, destination, &target, err) < 0 ||
        download(copy, &target, err) < 0)
        return error_wrap(err, "copying %s to %s", copy->source, copy->destination);
    return 0;
}
