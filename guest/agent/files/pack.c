/*
 * Sends a tree as a tar. The format is GNU's, in which a name is any bytes, or pax where extended
 * attributes are wanted.
 */
#include <archive.h>
#include <archive_entry.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/limits.h>
#include <string.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "agent/files/fields.h"
#include "agent/files/requests.h"
#include "agent/network/trust.h"
#include "agent/workload.h"
#include "base/alloc.h"
#include "base/fd.h"

struct packing {
    struct walk walk;
    struct exchange *exchange;
    struct archive *tar;
    struct archive_entry_linkresolver *links;
    const char *top_name; /* in the tar */
    size_t top_length;    /* how much of an entry's path that stands for */
    bool with_xattrs;
    uint8_t *chunk;
    bool failed; /* nothing more is sent, so that the tar does not look whole */
};

static la_ssize_t send_block(struct archive *tar, void *argument, const void *data, size_t size)
{
    struct packing *packing = argument;
    struct error err;

    if (packing->failed)
        return (la_ssize_t)size;
    if (exchange_send_data(packing->exchange, (struct bytes){data, size}, &err) < 0) {
        archive_set_error(tar, EPIPE, "%s", err.message);
        return -1;
    }
    return (la_ssize_t)size;
}

static int fail(const struct packing *packing, const char *path, struct error *err)
{
    return error_set(err, ERROR_INTERNAL, "packing %s: %s", path,
                     archive_error_string(packing->tar));
}

static void header_free(struct archive_entry **header)
{
    archive_entry_free(*header);
}

static struct archive_entry *make_header(const struct packing *packing,
                                         const struct walk_entry *entry)
{
    const char *below = entry->path + MIN(packing->top_length, strlen(entry->path));
    AUTO_FREE char *name = alloc_printf("%s%s", packing->top_name, below);
    struct archive_entry *header = archive_entry_new();
    struct archive_entry *unused;

    archive_entry_copy_stat(header, &entry->status);
    archive_entry_copy_pathname(header, name);
    if (S_ISLNK(entry->status.st_mode)) {
        AUTO_FREE char *target = place_read_link(entry->folder_fd, entry->name);

        archive_entry_copy_symlink(header, target ? target : "");
    }
    archive_entry_linkify(packing->links, &header, &unused);
    return header;
}

_Static_assert(XATTR_LIST_MAX + XATTR_SIZE_MAX <= AGENT_MAX_DATA, "both must fit in the chunk");

static int add_xattrs(const struct packing *packing, const struct walk_entry *entry,
                      struct archive_entry *header, struct error *err)
{
    AUTO_FREE char *path = alloc_printf("/proc/self/fd/%d/%s", entry->folder_fd, entry->name);
    char *names = (char *)packing->chunk;
    uint8_t *value = packing->chunk + XATTR_LIST_MAX;
    ssize_t length = llistxattr(path, names, XATTR_LIST_MAX);

    if (length < 0)
        return place_error(err, "listing the attributes of", entry->path);
    for (const char *name = names; name < names + length; name += strlen(name) + 1) {
        ssize_t size = lgetxattr(path, name, value, XATTR_SIZE_MAX);

        if (size < 0)
            return place_error(err, "reading an attribute of", entry->path);
        if (strcmp(name, WORKLOAD_PLUMBING_XATTR) != 0)
            archive_entry_xattr_add_entry(header, name, value, (size_t)size);
    }

    /* No image keeps these, and each would cost a pax header. */
    archive_entry_unset_atime(header);
    archive_entry_unset_ctime(header);
    return 0;
}

/* If the file shrinks meanwhile, libarchive fills it up with zeros. */
static int pack_content(struct packing *packing, int fd, const char *path, uint64_t size,
                        struct error *err)
{
    while (size > 0) {
        ssize_t count = read(fd, packing->chunk, MIN(size, AGENT_MAX_DATA));

        if (count <= 0)
            return count < 0 ? place_error(err, "reading", path) : 0;
        if (archive_write_data(packing->tar, packing->chunk, (size_t)count) < 0)
            return fail(packing, path, err);
        size -= (uint64_t)count;
    }
    return 0;
}

static int pack_entry(struct walk *walk, const struct walk_entry *entry, struct error *err)
{
    const int flags = O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC;
    struct packing *packing = CONTAINER_OF(walk, struct packing, walk);
    bool has_content = S_ISREG(entry->status.st_mode) && entry->status.st_size > 0;
    AUTO_FD int fd = has_content ? openat(entry->folder_fd, entry->name, flags) : -1;

    if (S_ISSOCK(entry->status.st_mode)) /* tar has no way to say it */
        return 0;
    if (has_content && fd < 0)
        return errno == ENOENT ? 0 : place_error(err, "opening", entry->path);

    AUTO(header_free) struct archive_entry *header = make_header(packing, entry);
    if (packing->with_xattrs && add_xattrs(packing, entry, header, err) < 0)
        return -1;
    if (archive_write_header(packing->tar, header) < ARCHIVE_WARN)
        return fail(packing, entry->path, err);
    if (!has_content || archive_entry_hardlink(header))
        return 0;
    return pack_content(packing, fd, entry->path, (uint64_t)entry->status.st_size, err);
}

static int pack_tree(struct packing *packing, const struct walk_entry *top, struct error *err)
{
    if (packing->with_xattrs) {
        archive_write_set_format_pax(packing->tar);
        archive_write_set_options(packing->tar, "hdrcharset=BINARY,xattrheader=SCHILY");
    } else {
        archive_write_set_format_gnutar(packing->tar);
    }
    archive_write_set_bytes_per_block(packing->tar, AGENT_MAX_DATA);
    archive_write_set_bytes_in_last_block(packing->tar, 1);
    archive_entry_linkresolver_set_strategy(packing->links, archive_format(packing->tar));
    if (archive_write_open(packing->tar, packing, NULL, send_block, NULL) != ARCHIVE_OK)
        return fail(packing, top->path, err);
    if (pack_entry(&packing->walk, top, err) < 0)
        return -1;
    if (S_ISDIR(top->status.st_mode) &&
        walk_folder(&packing->walk, top->folder_fd, top->name, top->path, err) < 0)
        return -1;
    return archive_write_close(packing->tar) == ARCHIVE_OK ? 0 : fail(packing, top->path, err);
}

/* `packing` has its exchange and its choices, and gets the rest here. */
static int send_tree(struct packing *packing, const struct walk_entry *top, struct error *err)
{
    file_record_queue(packing->exchange, AGENT_STARTED, top);
    packing->walk.visit = pack_entry;
    packing->tar = archive_write_new();
    packing->links = archive_entry_linkresolver_new();
    packing->chunk = alloc_resize(NULL, AGENT_MAX_DATA, 1);

    int result = pack_tree(packing, top, err);

    packing->failed = result < 0;
    archive_write_free(packing->tar);
    archive_entry_linkresolver_free(packing->links);
    free(packing->chunk);
    return result;
}

static bool ends_with(const char *text, const char *suffix)
{
    return strlen(text) >= strlen(suffix) &&
           strcmp(strchr(text, '\0') - strlen(suffix), suffix) == 0;
}

int serve_archive_read(struct exchange *exchange, struct error *err)
{
    AUTO_FREE char *path = file_field_path(exchange, AGENT_FIELD_PATH, err);
    AUTO_PLACE struct place place = PLACE_CLOSED;

    if (!path)
        return -1;

    /* As for cp, a link is followed if the path goes on past it. */
    const char *given = exchange_string(exchange, AGENT_FIELD_PATH);
    bool is_root = strcmp(path, "/") == 0;
    bool nameless = is_root || strcmp(given, ".") == 0 || ends_with(given, "/.") ||
                    ends_with(given, "/./") || ends_with(path, "/..");
    unsigned flags = nameless || ends_with(given, "/") ? PLACE_FOLLOW : 0;
    if (place_find(&place, workload.root_fd, path, flags, NULL, err) < 0)
        return -1;

    struct walk_entry top = {.folder_fd = place.folder_fd, .name = place.name, .path = path};
    if (place_stat(&place, &top.status, err) < 0)
        return -1;
    if (flags & PLACE_FOLLOW && !S_ISDIR(top.status.st_mode))
        return error_set(err, ERROR_INVALID, "%s is not a folder", path);

    struct packing packing = {
        .exchange = exchange,
        .top_name = nameless ? "." : strrchr(path, '/') + 1,
        .top_length = is_root ? 0 : strlen(path),
    };
    return send_tree(&packing, &top, err);
}

int serve_root_read(struct exchange *exchange, struct error *err)
{
    struct packing packing = {.exchange = exchange, .top_name = ".", .with_xattrs = true};
    struct walk_entry top = {.folder_fd = workload.overlay_fd, .name = ".", .path = "/"};

    if (trust_withdraw(err) < 0)
        return -1;
    if (fstat(top.folder_fd, &top.status) < 0)
        return place_error(err, "finding", top.path);
    return send_tree(&packing, &top, err);
}
