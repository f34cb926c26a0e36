#include "store/power_cut.h"

#include <fcntl.h>
#include <string.h>
#include <sys/queue.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/text.h"
#include "store/catalog.h"
#include "store/files.h"
#include "testing.h"

struct write {
    enum {
        PENDING,
        SYNCED,
        LOST
    } fate;
    bool truncates;
    uint64_t offset; /* or the new size */
    struct buffer data;
    STAILQ_ENTRY(write) link;
};

struct listing {
    struct file_list files;
    struct node **nodes;
};

/* A file or a folder. */
struct node {
    ino_t inode;
    int fd;       /* keeps its inode's number from being used again */
    bool is_ours; /* its content is in `writes`; otherwise it was on the disk from the start */
    STAILQ_HEAD(, write) writes;
    struct listing synced;
    SLIST_ENTRY(node) link;
};

static SLIST_HEAD(, node) nodes;

static struct node *node_at(int dir_fd, const char *path)
{
    AUTO_FD int fd = openat(dir_fd, path, O_PATH | O_CLOEXEC);
    struct stat status;
    struct node *node;

    assert_int_equal(fstat(fd, &status), 0);
    SLIST_FOREACH(node, &nodes, link)
    if (node->inode == status.st_ino)
        return node;
    node = NEW(struct node);
    node->inode = status.st_ino;
    node->fd = fd_take(&fd);
    STAILQ_INIT(&node->writes);
    SLIST_INSERT_HEAD(&nodes, node, link);
    return node;
}

static char *path_of(int fd)
{
    return alloc_printf("/proc/self/fd/%d", fd);
}

static struct node *node_of(int fd)
{
    AUTO_FREE char *path = path_of(fd);

    return node_at(AT_FDCWD, path);
}

void power_note_created(int fd)
{
    node_of(fd)->is_ours = true;
}

static struct write *add_write(int fd, uint64_t offset)
{
    struct node *node = node_of(fd);
    struct write *write = NEW(struct write);

    node->is_ours = true;
    write->offset = offset;
    STAILQ_INSERT_TAIL(&node->writes, write, link);
    return write;
}

void power_note_write(int fd, struct bytes data, uint64_t offset)
{
    buffer_append(&add_write(fd, offset)->data, data.data, data.size);
}

void power_note_truncate(int fd, uint64_t size)
{
    add_write(fd, size)->truncates = true;
}

static void listing_free(struct listing *listing)
{
    file_list_free(&listing->files);
    free(TAKE(listing->nodes));
}

static struct listing list_now(int dir_fd)
{
    struct listing listing;
    struct error err;

    assert_ok(file_list_read(dir_fd, ".", &listing.files, &err), &err);
    listing.nodes = alloc_array(listing.files.count, sizeof(struct node *));
    for (size_t i = 0; i < listing.files.count; i++)
        listing.nodes[i] = node_at(dir_fd, listing.files.names[i]);
    return listing;
}

static bool is_folder(const struct node *node)
{
    struct stat status;

    return fstat(node->fd, &status) == 0 && S_ISDIR(status.st_mode);
}

void power_note_sync(int fd, bool failed)
{
    struct node *node = node_of(fd);
    struct write *write;

    STAILQ_FOREACH(write, &node->writes, link)
    if (write->fate == PENDING)
        write->fate = failed ? LOST : SYNCED;
    if (is_folder(node) && !failed) {
        listing_free(&node->synced);
        node->synced = list_now(fd);
    }
}

static void restore_file(const struct node *node, bool is_early, const char *path)
{
    AUTO_FREE char *source = path_of(node->fd);
    AUTO_BUFFER struct buffer content = {0};
    const struct write *write;
    struct error err;
    AUTO_FD int fd = files_create(AT_FDCWD, path, &err);

    if (!node->is_ours) {
        assert_ok(file_read(AT_FDCWD, source, MIB, &content, &err), &err);
        assert_ok(fd_write_all(fd, content.data, content.size, &err), &err);
    }
    STAILQ_FOREACH(write, &node->writes, link)
    {
        if (write->fate != SYNCED && !(is_early && write->fate == PENDING))
            continue;
        if (write->truncates)
            assert_int_equal(ftruncate(fd, (off_t)write->offset), 0);
        assert_ok(fd_pwrite_all(fd, write->data.data, write->data.size, write->offset, &err), &err);
    }
}

static void restore_folder(const struct node *folder, enum power_cut cut, const char *into)
{
    AUTO(listing_free) struct listing now = list_now(folder->fd);
    const struct listing *listing = cut == CUT_NAMES_EARLY ? &now : &folder->synced;

    for (size_t i = 0; i < listing->files.count; i++) {
        const char *name = listing->files.names[i];
        AUTO_FREE char *path = alloc_printf("%s/%s", into, name);

        if (is_folder(listing->nodes[i])) {
            assert_int_equal(mkdir(path, 0700), 0);
            restore_folder(listing->nodes[i], cut, path);
        } else if (strcmp(name, "reserve") != 0) {
            restore_file(listing->nodes[i],
                         cut == CUT_CATALOG_EARLY && text_starts_with(name, CATALOG_FILE), path);
        }
    }
}

void power_cut(const char *state, enum power_cut cut, const char *into)
{
    restore_folder(node_at(AT_FDCWD, state), cut, into);
}

void power_forget(void)
{
    for (struct node *node; (node = SLIST_FIRST(&nodes)); free(node)) {
        for (struct write *write; (write = STAILQ_FIRST(&node->writes)); free(write)) {
            STAILQ_REMOVE_HEAD(&node->writes, link);
            buffer_free(&write->data);
        }
        SLIST_REMOVE_HEAD(&nodes, link);
        listing_free(&node->synced);
        fd_close(&node->fd);
    }
}
