/*
 * What differs from the image. The overlay is compared with the image, name by name, and its upper
 * layer only tells where to look. So whiteouts need no reading, and the cost follows the changes.
 * See Documentation/filesystems/overlayfs.rst in the kernel.
 */
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <ext2fs/ext2fs.h>

#include "agent/account.h"
#include "agent/files/fields.h"
#include "agent/files/requests.h"
#include "agent/network/trust.h"
#include "agent/workload.h"
#include "base/alloc.h"
#include "base/fd.h"

enum {
    DIGEST_SIZE = 32,
    DIGEST_STEP = 128 * KIB,
};

/* What may differ in a folder, beyond the names in its upper layer. */
enum suspicion {
    SUSPECT_NOTHING,
    SUSPECT_HARD_LINKS, /* writing through one name changes the others, and copies up only one */
    SUSPECT_ALL,        /* it was added, removed, replaced or renamed */
};

/* One folder in the three trees. It is -1 in those that lack it. */
struct level {
    int current_fd;
    int original_fd;
    int upper_fd;
    const char *path;
    enum suspicion suspicion;
    unsigned depth;
};

/* One name in the overlay or in the image. */
struct version {
    struct walk_entry entry;
    bool exists;
    uint8_t digest[EXT2FS_SHA512_LENGTH]; /* of a regular file's content or a link's target */
};

struct comparison {
    struct exchange *exchange;
    const char *scope; /* the request's PATH */
    uint8_t *chunk;
};

static void level_close(struct level *level)
{
    fd_close(&level->current_fd);
    fd_close(&level->original_fd);
    fd_close(&level->upper_fd);
}

static int open_folder(int folder_fd, const char *name)
{
    return folder_fd < 0 ? -1 : openat(folder_fd, name, O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
}

static struct version find_version(int folder_fd, const char *name, const char *path)
{
    struct version version = {.entry = {.folder_fd = folder_fd, .name = name, .path = path}};

    version.exists =
        folder_fd >= 0 && fstatat(folder_fd, name, &version.entry.status, AT_SYMLINK_NOFOLLOW) == 0;
    return version;
}

/*
 * The digest must resist collisions, or a changed file could be made to pass for the image's.
 * libext2fs's SHA-512 takes all at once, so each step is hashed with the digest so far before it.
 */
static int hash_file(const struct comparison *comparison, struct version *version,
                     struct error *err)
{
    const int flags = O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC;
    const struct walk_entry *entry = &version->entry;
    const size_t chained = sizeof(version->digest);
    AUTO_FD int fd = openat(entry->folder_fd, entry->name, flags);

    if (fd < 0) {
        version->exists = false;
        return errno == ENOENT ? 0 : place_error(err, "opening", entry->path);
    }
    for (off_t left = entry->status.st_size; left > 0;) {
        ssize_t count = read(fd, comparison->chunk + chained, MIN(left, DIGEST_STEP));

        if (count <= 0)
            return count < 0 ? place_error(err, "reading", entry->path) : 0;
        memcpy(comparison->chunk, version->digest, chained);
        ext2fs_sha512(comparison->chunk, chained + (size_t)count, version->digest);
        if ((left -= count) > 0 && exchange_check(comparison->exchange, err) < 0)
            return -1;
    }
    return 0;
}

static int take_digest(const struct comparison *comparison, struct version *version,
                       struct error *err)
{
    const struct walk_entry *entry = &version->entry;

    if (S_ISLNK(entry->status.st_mode)) {
        AUTO_FREE char *target = place_read_link(entry->folder_fd, entry->name);

        ext2fs_sha512((const uint8_t *)target, target ? strlen(target) : 0, version->digest);
    }
    return S_ISREG(entry->status.st_mode) ? hash_file(comparison, version, err) : 0;
}

/* Times do not count. */
static bool are_alike(const struct version *one, const struct version *other)
{
    const struct stat *a = &one->entry.status;
    const struct stat *b = &other->entry.status;

    if (!one->exists || !other->exists)
        return one->exists == other->exists;
    return a->st_mode == b->st_mode && a->st_uid == b->st_uid && a->st_gid == b->st_gid &&
           a->st_rdev == b->st_rdev && memcmp(one->digest, other->digest, sizeof(one->digest)) == 0;
}

static void put_version(struct buffer *item, enum agent_field field, const struct version *version)
{
    if (!version->exists)
        return;

    size_t record = wire_begin(item, field);
    file_record_put(item, &version->entry);
    if (S_ISREG(version->entry.status.st_mode))
        wire_put(item, AGENT_FIELD_DIGEST, version->digest, DIGEST_SIZE);
    wire_end(item, record);
}

static int report(const struct comparison *comparison, struct version *current,
                  struct version *original, struct error *err)
{
    struct buffer *queue = &comparison->exchange->queue;

    if (take_digest(comparison, current, err) < 0 || take_digest(comparison, original, err) < 0)
        return -1;
    if (are_alike(current, original))
        return 0;

    size_t frame = wire_begin(queue, AGENT_ITEM);
    wire_put_string(queue, AGENT_FIELD_PATH, current->entry.path);
    put_version(queue, AGENT_FIELD_CURRENT, current);
    put_version(queue, AGENT_FIELD_ORIGINAL, original);
    wire_end(queue, frame);
    return exchange_flush_if_large(comparison->exchange, err);
}

static bool has_xattr(int fd, const char *name)
{
    return fd >= 0 && fgetxattr(fd, name, NULL, 0) >= 0;
}

/* The agent adds only folders and empty files. */
static bool is_plumbing(const struct level *level, const struct version *current)
{
    const struct stat *status = &current->entry.status;

    if (!S_ISDIR(status->st_mode) && (!S_ISREG(status->st_mode) || status->st_size > 0))
        return false;

    AUTO_FD int fd =
        openat(level->upper_fd, current->entry.name, O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    return has_xattr(fd, WORKLOAD_PLUMBING_XATTR);
}

static int compare_folder(const struct comparison *comparison, const struct level *level,
                          struct error *err);

static int descend(const struct comparison *comparison, const struct level *parent,
                   const char *name, const char *path, struct error *err)
{
    AUTO(level_close)
    struct level level = {
        .current_fd = open_folder(parent->current_fd, name),
        .original_fd = open_folder(parent->original_fd, name),
        .upper_fd = open_folder(parent->upper_fd, name),
        .path = path,
        .suspicion = parent->suspicion,
        .depth = parent->depth + 1,
    };

    if (level.current_fd < 0 || level.original_fd < 0 ||
        has_xattr(level.upper_fd, "trusted.overlay.opaque") ||
        has_xattr(level.upper_fd, "trusted.overlay.redirect"))
        level.suspicion = SUSPECT_ALL;
    return compare_folder(comparison, &level, err);
}

static int compare_name(const struct comparison *comparison, const struct level *level,
                        const char *name, struct error *err)
{
    AUTO_FREE char *path = walk_child_path(level->path, name);
    bool wanted = place_is_within(path, comparison->scope);

    if (!wanted && !place_is_within(comparison->scope, path))
        return 0;

    struct version current = find_version(level->current_fd, name, path);
    struct version original = find_version(level->original_fd, name, path);
    bool suspect = level->suspicion != SUSPECT_HARD_LINKS || original.entry.status.st_nlink > 1 ||
                   find_version(level->upper_fd, name, path).exists;

    if (wanted && suspect && (original.exists || !is_plumbing(level, &current)) &&
        !trust_explains_change(path) && report(comparison, &current, &original, err) < 0)
        return -1;
    if (S_ISDIR(current.entry.status.st_mode) || S_ISDIR(original.entry.status.st_mode))
        return descend(comparison, level, name, path, err);
    return 0;
}

static int add_names(struct walk_names *names, int fd)
{
    return fd < 0 || walk_names_add(names, fd) == 0 || errno == ENOENT ? 0 : -1;
}

static int compare_folder(const struct comparison *comparison, const struct level *level,
                          struct error *err)
{
    AUTO_NAMES struct walk_names names = {0};

    if (walk_check_depth(level->depth, level->path, err) < 0)
        return -1;
    if (level->suspicion == SUSPECT_NOTHING
            ? add_names(&names, level->upper_fd) < 0
            : add_names(&names, level->current_fd) < 0 || add_names(&names, level->original_fd) < 0)
        return place_error(err, "reading the folder", level->path);
    for (size_t i = 0; i < names.count; i++)
        if (compare_name(comparison, level, names.items[i], err) < 0)
            return -1;
    return 0;
}

/* The index also holds the kernel's scratch files, whose names start with "#". */
static bool hard_links_were_changed(void)
{
    AUTO_NAMES struct walk_names names = {0};

    add_names(&names, workload.index_fd);
    for (size_t i = 0; i < names.count; i++)
        if (names.items[i][0] != '#')
            return true;
    return false;
}

int serve_changes(struct exchange *exchange, struct error *err)
{
    AUTO_FREE char *scope = exchange_has(exchange, AGENT_FIELD_PATH)
                                ? file_field_path(exchange, AGENT_FIELD_PATH, err)
                                : alloc_string("/");
    AUTO_FREE uint8_t *chunk = alloc_resize(NULL, EXT2FS_SHA512_LENGTH + DIGEST_STEP, 1);
    const struct comparison comparison = {exchange, scope, chunk};
    const struct level root = {
        .current_fd = workload.overlay_fd,
        .original_fd = workload.image_fd,
        .upper_fd = workload.upper_fd,
        .path = "/",
        .suspicion = hard_links_were_changed() ? SUSPECT_HARD_LINKS : SUSPECT_NOTHING,
    };
    struct account unused;

    /* Looking anyone up brings the names of owners up to date. */
    if (!scope || account_find(NULL, &unused, err) < 0)
        return -1;
    return compare_folder(&comparison, &root, err);
}
