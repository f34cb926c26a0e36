/*
 * Unpacks hostile tars, and checks that nothing changes outside the destination.
 *
 * The first half of the input chooses a tar's members; the second half is laid over its bytes. A
 * broken unpacker could then be led anywhere, so the temporary folder is the root while it runs.
 */
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "client/hostile_tar.h"
#include "testing.h"

enum {
    PATCH_SIZE = 3, /* an offset of two bytes, and the byte to put there */
    BLOCK_SIZE = 512,
    CHECKSUM_OFFSET = 148,
    CHECKSUM_SIZE = 8,
    MAGIC_OFFSET = 257,
};

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static const char *folder;
static int real_root_fd;
static int start_fd;
static struct scene scene;

static void require(bool holds, const char *what)
{
    if (!holds) {
        perror(what);
        abort();
    }
}

static void map_to_root(const char *file, unsigned id)
{
    AUTO_FREE char *line = alloc_printf("0 %u 1", id);
    struct error err;

    require(file_write(AT_FDCWD, file, bytes_of_string(line), 0, &err) == 0, file);
}

static void gain_right_to_change_root(void)
{
    uid_t uid = geteuid();
    gid_t gid = getegid();
    struct error err;

    if (uid == 0)
        return;
    require(unshare(CLONE_NEWUSER) == 0 &&
                file_write(AT_FDCWD, "/proc/self/setgroups", bytes_of_string("deny"), 0, &err) == 0,
            "this fuzzer confines itself with a user namespace");
    map_to_root("/proc/self/uid_map", uid);
    map_to_root("/proc/self/gid_map", gid);
}

static void enter_folder(void)
{
    require(chroot(folder) == 0 && chdir("/") == 0, "entering the temporary folder");
}

/* libFuzzer keeps its corpus outside. */
static void leave_folder(void)
{
    require(fchdir(real_root_fd) == 0 && chroot(".") == 0 && fchdir(start_fd) == 0,
            "leaving the temporary folder");
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    (void)argc;
    (void)argv;
    gain_right_to_change_root();
    folder = test_folder();
    real_root_fd = open("/", O_PATH);
    start_fd = open(".", O_PATH);
    enter_folder();
    scene_set_up(&scene, "/.");
    leave_folder();
    return 0;
}

static void mend_checksums(struct buffer *tar)
{
    for (size_t at = 0; at + BLOCK_SIZE <= tar->size; at += BLOCK_SIZE) {
        uint8_t *block = tar->data + at;
        unsigned sum = 0;

        if (memcmp(block + MAGIC_OFFSET, "ustar", strlen("ustar")) != 0)
            continue;
        memset(block + CHECKSUM_OFFSET, ' ', CHECKSUM_SIZE);
        for (size_t i = 0; i < BLOCK_SIZE; i++)
            sum += block[i];
        snprintf((char *)block + CHECKSUM_OFFSET, CHECKSUM_SIZE, "%06o", sum);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct unpack unpack = {.name = size % 2 ? "top" : NULL, .new_name = "link"};
    AUTO_BUFFER struct buffer tar = {0};
    struct error err;

    tar_from_choices(&tar, (struct bytes){data, size / 2}, scene.outside);
    for (size_t at = size / 2; tar.size > 0 && at + PATCH_SIZE <= size; at += PATCH_SIZE)
        tar.data[(size_t)(data[at] << 8 | data[at + 1]) % tar.size] = data[at + 2];
    mend_checksums(&tar);

    enter_folder();
    tar_unpack(buffer_bytes(&tar), scene.destination, &unpack, &err);

    const char *wrong = scene_check_and_reset(&scene);
    leave_folder();
    require(!wrong, wrong);
    return 0;
}
