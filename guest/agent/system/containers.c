/*
 * Container runtimes stack their images with overlayfs, which cannot write to another overlay. So
 * their folders are on the disk itself.
 */
#include <fcntl.h>
#include <string.h>
#include <sys/mount.h>
#include <unistd.h>

#include "agent/files/walk.h"
#include "agent/system/system.h"
#include "base/alloc.h"
#include "base/fd.h"
#include "base/log.h"

static const char *const runtimes[] = {"buildah", "containerd", "dockerd", "podman"};
static const char *const program_folders[] = {"/usr/bin", "/usr/sbin", "/usr/local/bin"};

static const struct volume {
    const char *source;
    const char *target;
} volumes[] = {
    {"/disk/volumes/containerd", "/var/lib/containerd"},
    {"/disk/volumes/containers", "/var/lib/containers/storage"},
    {"/disk/volumes/docker", "/var/lib/docker"},
};

static bool has_runtime(int root_fd)
{
    for (size_t i = 0; i < ARRAY_SIZE(program_folders); i++) {
        AUTO_FD int fd = place_open(root_fd, program_folders[i], O_PATH | O_DIRECTORY);

        for (size_t j = 0; fd >= 0 && j < ARRAY_SIZE(runtimes); j++)
            if (faccessat(fd, runtimes[j], F_OK, AT_SYMLINK_NOFOLLOW) == 0)
                return true;
    }
    return false;
}

static int make_target(int root_fd, const char *target, struct error *err)
{
    for (const char *end = target; *end;) {
        end = strchrnul(end + 1, '/');

        AUTO_FREE char *path = alloc_printf("%.*s", (int)(end - target), target);
        AUTO_PLACE struct place place = PLACE_CLOSED;
        if (place_find(&place, root_fd, path, 0, NULL, err) < 0)
            return -1;
        system_add_plumbing(place.folder_fd, place.name, S_IFDIR | 0755);
    }

    int fd = place_open(root_fd, target, O_PATH | O_DIRECTORY);
    return fd < 0 ? place_error(err, "opening", target) : fd;
}

/* What an image has there is not hidden. */
static int mount_volume(int root_fd, const struct volume *volume, struct error *err)
{
    AUTO_FD int target = make_target(root_fd, volume->target, err);
    AUTO_NAMES struct walk_names content = {0};

    if (target < 0 || folder_make(volume->source, 0711, err) < 0)
        return -1;
    if (walk_names_add(&content, target) < 0 || content.count > 0)
        return 0;

    AUTO_FD int source = open_tree(AT_FDCWD, volume->source, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);
    if (source < 0 ||
        move_mount(source, "", target, "", MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_EMPTY_PATH) < 0)
        return error_errno(err, "mounting %s", volume->target);
    return 0;
}

void system_mount_container_storage(void)
{
    AUTO_FD int root_fd = open("/overlay", O_PATH | O_DIRECTORY | O_CLOEXEC);
    struct error err;

    if (!has_runtime(root_fd))
        return;
    for (size_t i = 0; i < ARRAY_SIZE(volumes); i++)
        if (mount_volume(root_fd, &volumes[i], &err) < 0)
            log_warning("containers will lack their storage: %s", err.message);
}
