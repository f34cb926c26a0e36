/* Reports changes to files as they happen, through inotify. */
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/inotify.h>
#include <unistd.h>

#include "agent/files/draft.h"
#include "agent/files/requests.h"
#include "agent/workload.h"
#include "base/alloc.h"
#include "base/fd.h"
#include "base/text.h"

enum {
    EVENTS_SIZE = 16 * KIB
};

static const struct {
    uint32_t event;
    enum agent_change change;
} changes[] = {
    {IN_CREATE, AGENT_CHANGE_CREATED},    {IN_MODIFY, AGENT_CHANGE_MODIFIED},
    {IN_DELETE, AGENT_CHANGE_REMOVED},    {IN_MOVED_FROM, AGENT_CHANGE_MOVED_FROM},
    {IN_MOVED_TO, AGENT_CHANGE_MOVED_TO}, {IN_ATTRIB, AGENT_CHANGE_ATTRIBUTES},
};

struct watched_folder {
    int descriptor;
    char *path;
};

struct watch {
    struct exchange *exchange;
    int fd;
    char *path;
    char *only_name; /* a file is watched through its folder, since saving it may replace it */
    int top;         /* the descriptor of that folder, or of `path` */
    bool recursive;
    bool ended;

    struct watched_folder *folders;
    size_t count;

    struct walk walk;
    bool announcing; /* what the walk finds was made before it could be watched */

    uint32_t draft_cookie; /* of a draft's rename, which is reported as what it amounts to */
    enum agent_change draft_change;
};

static void watch_free(struct watch *watch)
{
    for (size_t i = 0; i < watch->count; i++)
        free(watch->folders[i].path);
    free(watch->folders);
    free(watch->path);
    free(watch->only_name);
    fd_close(&watch->fd);
}

static int report(struct watch *watch, enum agent_change change, const char *path,
                  struct error *err)
{
    struct buffer *queue = &watch->exchange->queue;
    size_t frame = wire_begin(queue, AGENT_ITEM);

    wire_put_string(queue, AGENT_FIELD_PATH, path);
    wire_put_u64(queue, AGENT_FIELD_CHANGE, change);
    wire_end(queue, frame);
    return exchange_flush_if_large(watch->exchange, err);
}

static struct watched_folder *find_folder(const struct watch *watch, int descriptor)
{
    for (size_t i = 0; i < watch->count; i++)
        if (watch->folders[i].descriptor == descriptor)
            return &watch->folders[i];
    return NULL;
}

/* Returns the watch descriptor. */
static int add_folder(struct watch *watch, int folder_fd, const char *name, const char *path,
                      struct error *err)
{
    AUTO_FREE char *reachable = alloc_printf("/proc/self/fd/%d/%s", folder_fd, name);
    uint32_t events = IN_ONLYDIR | IN_DONT_FOLLOW | IN_EXCL_UNLINK | IN_DELETE_SELF | IN_MOVE_SELF;

    for (size_t i = 0; i < ARRAY_SIZE(changes); i++)
        events |= changes[i].event;

    int descriptor = inotify_add_watch(watch->fd, reachable, events);
    if (descriptor < 0 && errno == ENOSPC)
        return error_set(err, ERROR_CAPACITY, "%s has too many folders to watch", watch->path);
    if (descriptor < 0)
        return place_error(err, "watching", path);
    if (!find_folder(watch, descriptor)) {
        watch->folders = alloc_resize(watch->folders, watch->count + 1, sizeof(*watch->folders));
        watch->folders[watch->count++] = (struct watched_folder){descriptor, alloc_string(path)};
    }
    return descriptor;
}

static void drop_folders(struct watch *watch, const char *path)
{
    for (size_t i = watch->count; i-- > 0;) {
        struct watched_folder *folder = &watch->folders[i];

        if (!place_is_within(folder->path, path))
            continue;
        inotify_rm_watch(watch->fd, folder->descriptor);
        free(folder->path);
        *folder = watch->folders[--watch->count];
    }
}

/* A folder further down may vanish, or be closed to this user, without ending the watch. */
static int tolerate(const struct error *err)
{
    return err->code == ERROR_NOT_FOUND || err->code == ERROR_DENIED || err->code == ERROR_INVALID
               ? 0
               : -1;
}

static int add_entry(struct walk *walk, const struct walk_entry *entry, struct error *err)
{
    struct watch *watch = CONTAINER_OF(walk, struct watch, walk);

    if (watch->announcing && !text_starts_with(entry->name, DRAFT_PREFIX) &&
        report(watch, AGENT_CHANGE_CREATED, entry->path, err) < 0)
        return -1;
    if (S_ISDIR(entry->status.st_mode) &&
        add_folder(watch, entry->folder_fd, entry->name, entry->path, err) < 0)
        return tolerate(err);
    return 0;
}

static int add_new_tree(struct watch *watch, const char *path, bool announce, struct error *err)
{
    AUTO_PLACE struct place place = PLACE_CLOSED;

    watch->announcing = announce;
    if (place_find(&place, workload.root_fd, path, 0, NULL, err) < 0 ||
        add_folder(watch, place.folder_fd, place.name, path, err) < 0 ||
        walk_folder(&watch->walk, place.folder_fd, place.name, path, err) < 0)
        return tolerate(err);
    return 0;
}

static enum agent_change classify(const struct watch *watch, const struct inotify_event *event)
{
    if (event->mask & IN_MOVED_TO && event->cookie == watch->draft_cookie)
        return watch->draft_change;
    for (size_t i = 0; i < ARRAY_SIZE(changes); i++)
        if (event->mask & changes[i].event)
            return changes[i].change;
    return AGENT_CHANGE_ATTRIBUTES;
}

static int take_child_event(struct watch *watch, const struct inotify_event *event,
                            const char *folder, struct error *err)
{
    if (text_starts_with(event->name, DRAFT_PREFIX)) {
        if (event->mask & IN_MOVED_FROM) {
            watch->draft_cookie = event->cookie;
            watch->draft_change = text_starts_with(event->name, DRAFT_PREFIX_REPLACING)
                                      ? AGENT_CHANGE_MODIFIED
                                      : AGENT_CHANGE_CREATED;
        }
        return 0;
    }
    if (watch->only_name)
        return strcmp(event->name, watch->only_name) == 0
                   ? report(watch, classify(watch, event), watch->path, err)
                   : 0;

    AUTO_FREE char *path = walk_child_path(folder, event->name);
    if (report(watch, classify(watch, event), path, err) < 0)
        return -1;
    if (!watch->recursive || !(event->mask & IN_ISDIR))
        return 0;
    if (event->mask & (IN_MOVED_FROM | IN_MOVED_TO | IN_DELETE))
        drop_folders(watch, path);
    if (event->mask & (IN_CREATE | IN_MOVED_TO))
        return add_new_tree(watch, path, event->mask & IN_CREATE, err);
    return 0;
}

static int take_event(struct watch *watch, const struct inotify_event *event, struct error *err)
{
    const struct watched_folder *folder = find_folder(watch, event->wd);

    if (event->mask & IN_Q_OVERFLOW) {
        if (report(watch, AGENT_CHANGE_OVERFLOW, watch->path, err) < 0)
            return -1;
        return watch->recursive ? add_new_tree(watch, watch->path, false, err) : 0;
    }
    if (folder && event->len > 0)
        return take_child_event(watch, event, folder->path, err);
    if (event->wd != watch->top || !(event->mask & (IN_DELETE_SELF | IN_MOVE_SELF | IN_UNMOUNT)))
        return 0;
    watch->ended = true;
    return report(watch,
                  event->mask & IN_MOVE_SELF ? AGENT_CHANGE_MOVED_FROM : AGENT_CHANGE_REMOVED,
                  watch->path, err);
}

/* It keeps no descriptor of the folder, which would put off the news of its removal. */
static int begin(struct watch *watch, struct error *err)
{
    AUTO_PLACE struct place place = PLACE_CLOSED;
    struct stat status;

    if (place_find(&place, workload.root_fd, watch->path, PLACE_FOLLOW, NULL, err) < 0 ||
        place_stat(&place, &status, err) < 0)
        return -1;
    if ((watch->fd = inotify_init1(IN_CLOEXEC | IN_NONBLOCK)) < 0)
        return error_set(err, ERROR_CAPACITY, "the sandbox has too many watches; close some");
    if (!S_ISDIR(status.st_mode)) {
        watch->only_name = alloc_string(place.name);
        watch->recursive = false;
    }
    watch->top =
        add_folder(watch, place.folder_fd, watch->only_name ? "." : place.name, watch->path, err);
    if (watch->top < 0)
        return -1;
    return watch->recursive
               ? walk_folder(&watch->walk, place.folder_fd, place.name, watch->path, err)
               : 0;
}

int serve_file_watch(struct exchange *exchange, struct error *err)
{
    AUTO(watch_free)
    struct watch watch = {
        .exchange = exchange,
        .fd = -1,
        .path = file_field_path(exchange, AGENT_FIELD_PATH, err),
        .recursive = exchange_flag(exchange, AGENT_FIELD_RECURSIVE),
        .walk = {.visit = add_entry, .skip_denied = true},
    };
    AUTO_FREE char *events = alloc_resize(NULL, EVENTS_SIZE, 1);

    if (!watch.path || begin(&watch, err) < 0)
        return -1;
    wire_put(&exchange->queue, AGENT_STARTED, NULL, 0);
    while (!watch.ended) {
        if (exchange_wait(exchange, watch.fd, NO_DEADLINE, err) < 0)
            return -1;

        ssize_t size = read(watch.fd, events, EVENTS_SIZE);
        for (ssize_t offset = 0; offset < size && !watch.ended;) {
            const struct inotify_event *event = (const void *)(events + offset);

            if (take_event(&watch, event, err) < 0)
                return -1;
            offset += (ssize_t)(sizeof(*event) + event->len);
        }
    }
    return 0;
}
