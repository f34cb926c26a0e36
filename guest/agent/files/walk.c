#include "agent/files/walk.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>

#include "base/alloc.h"
#include "base/fd.h"

enum {
    WALK_MAX_DEPTH = 512
};

static int is_child(const struct dirent *entry)
{
    return strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0;
}

static int compare_names(const void *one, const void *other)
{
    return strcmp(*(char *const *)one, *(char *const *)other);
}

static void sort_unique(struct walk_names *names)
{
    size_t kept = 0;

    qsort(names->items, names->count, sizeof(char *), compare_names);
    for (size_t i = 0; i < names->count; i++) {
        if (kept > 0 && strcmp(names->items[kept - 1], names->items[i]) == 0)
            free(names->items[i]);
        else
            names->items[kept++] = names->items[i];
    }
    names->count = kept;
}

int walk_names_add(struct walk_names *names, int fd)
{
    AUTO_FREE struct dirent **entries = NULL;
    int count = scandirat(fd, ".", &entries, is_child, NULL);

    if (count < 0)
        return -1;
    names->items = alloc_resize(names->items, names->count + (size_t)count, sizeof(char *));
    for (int i = 0; i < count; i++) {
        names->items[names->count++] = alloc_string(entries[i]->d_name);
        free(entries[i]);
    }
    sort_unique(names);
    return 0;
}

void walk_names_free(struct walk_names *names)
{
    for (size_t i = 0; i < names->count; i++)
        free(names->items[i]);
    free(names->items);
}

char *walk_child_path(const char *folder, const char *name)
{
    return alloc_printf("%s/%s", strcmp(folder, "/") == 0 ? "" : folder, name);
}

int walk_check_depth(uint64_t level, const char *path, struct error *err)
{
    if (level > WALK_MAX_DEPTH)
        return error_set(err, ERROR_TOO_LARGE, "folders nest more than %d deep at %s",
                         WALK_MAX_DEPTH, path);
    return 0;
}

static int walk_level(struct walk *walk, int folder_fd, const char *name, const char *path,
                      uint64_t level, struct error *err)
{
    AUTO_FD int fd = openat(folder_fd, name, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    AUTO_NAMES struct walk_names names = {0};
    struct stat folder;

    if (walk_check_depth(level, path, err) < 0)
        return -1;
    if (fd < 0 || fstat(fd, &folder) < 0 || walk_names_add(&names, fd) < 0) {
        bool passed_over = errno == ENOENT || (errno == EACCES && walk->skip_denied);

        return level > 1 && passed_over ? 0 : place_error(err, "reading the folder", path);
    }

    for (size_t i = 0; i < names.count; i++) {
        AUTO_FREE char *child = walk_child_path(path, names.items[i]);
        struct walk_entry entry = {.folder_fd = fd, .name = names.items[i], .path = child};

        if (fstatat(fd, entry.name, &entry.status, AT_SYMLINK_NOFOLLOW) < 0) {
            if (errno == ENOENT)
                continue;
            return place_error(err, "finding", child);
        }
        if (walk->visit && walk->visit(walk, &entry, err) < 0)
            return -1;
        if (S_ISDIR(entry.status.st_mode) && entry.status.st_dev == folder.st_dev &&
            level != walk->depth && walk_level(walk, fd, entry.name, child, level + 1, err) < 0)
            return -1;
        if (walk->leave && walk->leave(walk, &entry, err) < 0)
            return -1;
    }
    return 0;
}

int walk_folder(struct walk *walk, int folder_fd, const char *name, const char *path,
                struct error *err)
{
    return walk_level(walk, folder_fd, name, path, 1, err);
}
