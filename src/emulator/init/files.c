#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <glob.h>
#include <libgen.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "emulator/init/inner.h"
#include "jail/cgroup.h"

/* Files stay on the disk with their digests, so only the first boot and upgrades copy anything. */
#define DIGEST_ATTRIBUTE "trusted.hutch.digest"
#define INCOMING "/incoming"
#define IMAGES INNER_SHARE "/images"

enum {
    MAX_DIGEST_SIZE = 64,
    WALK_DEPTH = 16,
};

static bool has_digest(const char *path, struct bytes digest)
{
    uint8_t stored[MAX_DIGEST_SIZE];
    ssize_t size = getxattr(path, DIGEST_ATTRIBUTE, stored, sizeof(stored));

    return size > 0 && bytes_equal((struct bytes){stored, (size_t)size}, digest);
}

static int receive_content(struct stream *control, int fd, struct error *err)
{
    struct wire_field chunk;

    do {
        if (stream_read_frame(control, CONTROL_MAX_SIZE, &chunk, err) < 0 ||
            fd_write_all(fd, chunk.value.data, chunk.value.size, err) < 0)
            return -1;
    } while (chunk.value.size > 0);
    return 0;
}

/* Running VMMs keep the file that this replaces. */
static int replace_file(struct stream *control, const char *path, struct bytes digest,
                        struct error *err)
{
    AUTO_FREE char *folder = alloc_string(path);
    AUTO_FD int fd = open(INCOMING, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0755);

    if (fd < 0)
        return error_errno(err, "creating it");
    if (folder_make(dirname(folder), 0755, err) < 0 ||
        stream_write_frame(control, CONTROL_WANT, (struct bytes){0}, err) < 0 ||
        receive_content(control, fd, err) < 0)
        return -1;
    if (fsetxattr(fd, DIGEST_ATTRIBUTE, digest.data, digest.size, 0) < 0 || fsync(fd) < 0 ||
        rename(INCOMING, path) < 0)
        return error_errno(err, "storing it");
    return 0;
}

int inner_receive_file(struct stream *control, struct bytes offer, struct error *err)
{
    AUTO_BUFFER struct buffer kept = {0}; /* `offer` lasts only until the next read */

    buffer_append(&kept, offer.data, offer.size);

    const char *path = wire_string(buffer_bytes(&kept), LINK_PATH);
    struct bytes digest = wire_bytes(buffer_bytes(&kept), LINK_DIGEST);
    if (!path)
        return error_set(err, ERROR_INVALID, "a file was offered without its path");
    if (has_digest(path, digest))
        return stream_write_frame(control, CONTROL_HAVE, (struct bytes){0}, err);
    if (replace_file(control, path, digest, err) < 0) {
        unlink(INCOMING);
        return error_wrap(err, "installing %s", path);
    }
    return 0;
}

static int link_image(const char *name, size_t index, struct error *err)
{
    static bool held_open[EMULATOR_MAX_IMAGES];
    AUTO_FREE char *device = alloc_printf("/dev/vd%c", (int)('b' + index));
    AUTO_FREE char *path = alloc_printf(IMAGES "/%s", name);

    if (chmod(device, 0444) < 0 || symlink(device, path) < 0)
        return error_errno(err, "attaching the image %s", name);
    /* A block device loses its page cache when it is last closed. */
    if (!held_open[index])
        held_open[index] = open(device, O_RDONLY | O_CLOEXEC) >= 0;
    return 0;
}

static int link_images(struct bytes start, struct error *err)
{
    AUTO(globfree) glob_t stale = {0};
    struct wire_field field;
    size_t count = 0;

    if (folder_make(IMAGES, 0755, err) < 0)
        return -1;
    glob(IMAGES "/*", 0, NULL, &stale);
    for (size_t i = 0; i < stale.gl_pathc; i++)
        unlink(stale.gl_pathv[i]);
    while (wire_next(&start, &field) && count < EMULATOR_MAX_IMAGES)
        if (field.tag == LINK_IMAGE && link_image(wire_as_string(field.value), count++, err) < 0)
            return -1;
    return 0;
}

static struct {
    uid_t uid;
    gid_t gid;
} owner;

static int give_to_owner(const char *path, const struct stat *status, int type, struct FTW *place)
{
    (void)status;
    (void)type;
    (void)place;
    return lchown(path, owner.uid, owner.gid);
}

/* The outer state folder may have changed hands. The top comes last, and so marks the job done. */
static int make_own_folder(const char *path, struct error *err)
{
    struct stat status;

    if (folder_make(path, 0755, err) < 0)
        return -1;
    if (stat(path, &status) < 0 ||
        (status.st_uid != owner.uid &&
         nftw(path, give_to_owner, WALK_DEPTH, FTW_PHYS | FTW_DEPTH) < 0))
        return error_errno(err, "giving %s to the daemon's user", path);
    return 0;
}

/* The daemon starts in a leaf of it, since it may move processes only within what it owns. */
static int delegate_cgroup(struct error *err)
{
    if (folder_make(INNER_CGROUP "/" CGROUP_MAIN_LEAF, 0755, err) < 0 ||
        file_write(AT_FDCWD, INNER_CGROUP "/../cgroup.subtree_control",
                   bytes_of_string("+cpu +memory +pids +io"), 0, err) < 0)
        return -1;
    return make_own_folder(INNER_CGROUP, err);
}

int inner_prepare_daemon(struct bytes start, struct error *err)
{
    owner.uid = (uid_t)wire_u64(start, LINK_UID, 0);
    owner.gid = (gid_t)wire_u64(start, LINK_GID, 0);
    if (make_own_folder(INNER_STATE, err) < 0 || make_own_folder(INNER_RUN, err) < 0 ||
        delegate_cgroup(err) < 0 || link_images(start, err) < 0)
        return -1;
    return inner_write_config(start, err);
}

/* By a rename, since the daemon may be reading the previous one. */
int inner_write_config(struct bytes record, struct error *err)
{
    if (file_write(AT_FDCWD, INNER_CONFIG ".new", wire_bytes(record, LINK_CONFIG), 0644, err) < 0)
        return -1;
    return rename(INNER_CONFIG ".new", INNER_CONFIG) < 0 ? error_errno(err, "storing the config")
                                                         : 0;
}
