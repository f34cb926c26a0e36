/* hutch-export: see USAGE. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>

#include "base/fd.h"
#include "export/oci.h"
#include "image/limits.h"
#include "jail/enter.h"

/* The descriptors are in the order in which jail_spawn() hands them over. */
enum {
    IMAGE_FD = 3,
    DESCRIPTION_FD,
    ARCHIVE_FD,
};

enum {
    EXIT_USAGE = 2,
    MAX_OPEN_FILES = 16,
};

static const struct jail_rule JAIL_RULES[] = {
    JAIL_ALLOW(pread64),
    JAIL_ALLOW(lseek),
    JAIL_ALLOW_IF(fcntl, 1, F_DUPFD_CLOEXEC),
    JAIL_ALLOW_IF(fcntl, 1, F_GETFD),
    JAIL_ALLOW_IF(fcntl, 1, F_GETFL),

    /* The libraries ask for the same as they do in hutch-import. */
    JAIL_REFUSE(openat, ENOENT),
    JAIL_ALLOW(getuid),
    JAIL_ALLOW(geteuid),
    JAIL_ALLOW(getgid),
    JAIL_ALLOW(getegid),
    JAIL_REFUSE(prctl, EPERM),
    JAIL_REFUSE(ioctl, ENOTTY),
    JAIL_REFUSE(fsync, EINVAL),
};

static const char USAGE[] =
    "Usage: hutch-export 3<IMAGE 4<DESCRIPTION 5>ARCHIVE\n"
    "\n"
    "Turns an ext4 image that hutch-import made into an OCI archive. The description is\n"
    "{\"name\", \"config\"}.\n";

static int run(struct error *err)
{
    const struct jail_policy policy = {
        .rules = JAIL_RULES,
        .rule_count = ARRAY_SIZE(JAIL_RULES),
        .max_files = MAX_OPEN_FILES,
    };
    AUTO_BUFFER struct buffer text = {0};
    struct rlimit memory;

    if (getrlimit(RLIMIT_DATA, &memory) < 0)
        return error_errno(err, "reading the limit on memory");
    memory.rlim_cur = memory.rlim_max = MIN(memory.rlim_cur, IMAGE_MAX_MEMORY_BYTES);
    if (setrlimit(RLIMIT_DATA, &memory) < 0)
        return error_errno(err, "limiting memory");
    if (jail_enter(&policy, err) < 0 ||
        fd_read_to_end(DESCRIPTION_FD, 2 * (size_t)IMAGE_MAX_JSON_BYTES, &text, err) < 0)
        return -1;

    AUTO_JSON json_object *image = json_parse_object(buffer_bytes(&text), err);
    return image ? oci_export(IMAGE_FD, image, ARCHIVE_FD, err) : -1;
}

int main(int argc, char **argv)
{
    struct error err;

    (void)argv;
    if (argc != 1 || fcntl(IMAGE_FD, F_GETFL) < 0 || fcntl(DESCRIPTION_FD, F_GETFL) < 0 ||
        fcntl(ARCHIVE_FD, F_GETFL) < 0) {
        fputs(USAGE, stderr);
        return EXIT_USAGE;
    }
    if (run(&err) == 0)
        return EXIT_SUCCESS;
    fputs(err.message, stderr);
    return EXIT_FAILURE;
}
