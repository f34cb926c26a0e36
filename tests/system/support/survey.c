/*
 * Prints all about each file of a tree, in a line that is the same in a guest as on a host. It is
 * the one program of an image, so it has no shell, and of the C library only what musl has.
 */
#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

enum {
    TEXT_SIZE = 8192
};

static void print_hex(const char *data, ssize_t size)
{
    for (ssize_t i = 0; i < size; i++)
        printf("%02x", (unsigned char)data[i]);
}

static void print_xattrs(const char *path)
{
    char names[TEXT_SIZE], value[TEXT_SIZE];
    ssize_t size = llistxattr(path, names, sizeof(names));

    for (const char *name = names; name < names + size; name += strlen(name) + 1) {
        printf(" %s=", name);
        print_hex(value, lgetxattr(path, name, value, sizeof(value)));
    }
}

/* FNV-1a. */
static unsigned long hash_content(const char *path)
{
    unsigned long hash = 0xcbf29ce484222325;
    unsigned char data[TEXT_SIZE];
    int fd = open(path, O_RDONLY | O_CLOEXEC);

    for (ssize_t count; (count = read(fd, data, sizeof(data))) > 0;)
        for (ssize_t i = 0; i < count; i++)
            hash = (hash ^ data[i]) * 0x100000001b3;
    close(fd);
    return hash;
}

static void survey(const char *path)
{
    char text[TEXT_SIZE] = "";
    struct stat status;

    if (lstat(path, &status) < 0) {
        perror(path);
        exit(EXIT_FAILURE);
    }
    print_hex(path, (ssize_t)strlen(path));
    printf(" %lu:%lu mode=%o owner=%u:%u mtime=%lld.%09ld", (unsigned long)status.st_dev,
           (unsigned long)status.st_ino, status.st_mode, status.st_uid, status.st_gid,
           (long long)status.st_mtim.tv_sec, status.st_mtim.tv_nsec);
    if (S_ISREG(status.st_mode))
        printf(" size=%lld hash=%lx", (long long)status.st_size, hash_content(path));
    if (!S_ISDIR(status.st_mode))
        printf(" links=%lu device=%lx", (unsigned long)status.st_nlink,
               (unsigned long)status.st_rdev);
    if (readlink(path, text, sizeof(text) - 1) > 0)
        printf(" target=%s", text);
    print_xattrs(path);
    putchar('\n');

    DIR *folder = S_ISDIR(status.st_mode) ? opendir(path) : NULL;
    for (const struct dirent *child; folder && (child = readdir(folder));) {
        snprintf(text, sizeof(text), "%s/%s", path, child->d_name);
        if (strcmp(child->d_name, ".") != 0 && strcmp(child->d_name, "..") != 0)
            survey(text);
    }
    if (folder)
        closedir(folder);
}

int main(int argc, char **argv)
{
    for (int i = 1; i < argc; i++)
        survey(argv[i]);
    return EXIT_SUCCESS;
}
