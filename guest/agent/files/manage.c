/* Requests about files that move no content. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "agent/files/fields.h"
#include "agent/files/requests.h"
#include "agent/workload.h"
#include "base/alloc.h"

struct listing {
    struct walk walk;
    struct exchange *exchange;
};

int serve_file_stat(struct exchange *exchange, struct error *err)
{
    AUTO_FREE char *path = file_field_path(exchange, AGENT_FIELD_PATH, err);
    AUTO_PLACE struct place place = PLACE_CLOSED;
    unsigned flags = exchange_flag(exchange, AGENT_FIELD_FOLLOW) ? PLACE_FOLLOW : 0;

    if (!path || place_find(&place, workload.root_fd, path, flags, NULL, err) < 0)
        return -1;
    return file_record_answer(exchange, &place, path, err);
}

static int list_entry(struct walk *walk, const struct walk_entry *entry, struct error *err)
{
    struct exchange *exchange = CONTAINER_OF(walk, struct listing, walk)->exchange;

    file_record_queue(exchange, AGENT_ITEM, entry);
    return exchange_flush_if_large(exchange, err);
}

int serve_file_list(struct exchange *exchange, struct error *err)
{
    AUTO_FREE char *path = file_field_path(exchange, AGENT_FIELD_PATH, err);
    AUTO_PLACE struct place place = PLACE_CLOSED;
    uint64_t depth = exchange_number(exchange, AGENT_FIELD_DEPTH);
    struct listing listing = {{.visit = list_entry, .depth = MAX(depth, 1), .skip_denied = true},
                              exchange};

    if (!path || place_find(&place, workload.root_fd, path, PLACE_FOLLOW, NULL, err) < 0)
        return -1;
    return walk_folder(&listing.walk, place.folder_fd, place.name, path, err);
}

int serve_file_make_folder(struct exchange *exchange, struct error *err)
{
    AUTO_FREE char *path = file_field_path(exchange, AGENT_FIELD_PATH, err);
    AUTO_PLACE struct place place = PLACE_CLOSED;
    struct file_settings settings;
    struct stat status;

    if (!path || file_field_settings(exchange, &settings, err) < 0 ||
        place_find(&place, workload.root_fd, path, PLACE_FOLLOW | PLACE_MAKE_PARENTS,
                   &settings.owner, err) < 0)
        return -1;

    bool created = mkdirat(place.folder_fd, place.name, settings.mode & ACCESSPERMS) == 0;
    if (!created && errno != EEXIST)
        return place_error(err, "making the folder", path);
    if (created ? file_settings_apply(&settings, &place, err) < 0
                : place_stat(&place, &status, err) < 0)
        return -1;
    if (!created && !S_ISDIR(status.st_mode))
        return error_set(err, ERROR_EXISTS, "%s exists, and is not a folder", path);
    wire_put_u64(&exchange->answer, AGENT_FIELD_CREATED, created);
    return file_record_answer(exchange, &place, path, err);
}

int serve_file_move(struct exchange *exchange, struct error *err)
{
    AUTO_FREE char *destination = file_field_path(exchange, AGENT_FIELD_DESTINATION, err);
    AUTO_PLACE struct place from = PLACE_CLOSED;
    AUTO_PLACE struct place to = PLACE_CLOSED;
    struct stat status;

    if (!destination || file_field_place(exchange, 0, &from, err) < 0 ||
        place_stat(&from, &status, err) < 0 ||
        place_find(&to, workload.root_fd, destination, PLACE_MAKE_PARENTS, NULL, err) < 0)
        return -1;
    if (renameat(from.folder_fd, from.name, to.folder_fd, to.name) == 0)
        return file_record_answer(exchange, &to, destination, err);
    if (errno == EXDEV)
        return error_set(err, ERROR_INVALID, "%s and %s are on different filesystems; run mv",
                         from.path, destination);
    place_error(err, "to", destination);
    return error_wrap(err, "moving %s", from.path);
}

static int remove_entry(struct walk *walk, const struct walk_entry *entry, struct error *err)
{
    int flags = S_ISDIR(entry->status.st_mode) ? AT_REMOVEDIR : 0;

    (void)walk;
    if (unlinkat(entry->folder_fd, entry->name, flags) < 0 && errno != ENOENT)
        return place_error(err, "removing", entry->path);
    return 0;
}

int serve_file_remove(struct exchange *exchange, struct error *err)
{
    AUTO_PLACE struct place place = PLACE_CLOSED;
    struct walk walk = {.leave = remove_entry};

    if (file_field_place(exchange, 0, &place, err) < 0)
        return -1;
    if (strcmp(place.name, ".") == 0)
        return error_set(err, ERROR_INVALID,
                         "%s cannot be removed; give a path that ends in a name", place.path);

    struct walk_entry top = {.folder_fd = place.folder_fd, .name = place.name, .path = place.path};
    if (place_stat(&place, &top.status, err) < 0)
        return -1;
    if (S_ISDIR(top.status.st_mode) && exchange_flag(exchange, AGENT_FIELD_RECURSIVE) &&
        walk_folder(&walk, top.folder_fd, top.name, top.path, err) < 0)
        return -1;
    return remove_entry(&walk, &top, err);
}

int serve_file_change(struct exchange *exchange, struct error *err)
{
    AUTO_FREE char *path = file_field_path(exchange, AGENT_FIELD_PATH, err);
    AUTO_PLACE struct place place = PLACE_CLOSED;
    struct file_settings settings;

    if (!path || file_field_settings(exchange, &settings, err) < 0 ||
        place_find(&place, workload.root_fd, path, PLACE_FOLLOW, NULL, err) < 0 ||
        file_settings_apply(&settings, &place, err) < 0)
        return -1;
    return file_record_answer(exchange, &place, path, err);
}
