/* hutch-import: see USAGE, and import.h for what it does. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/text.h"
#include "image/ext4.h"
#include "image/import.h"

/* The descriptors are in the order in which jail_spawn() hands them over. */
enum {
    ARCHIVE_FD = 3,
    IMAGE_FD,
    RESULT_FD,
    EXIT_USAGE = 2,
};

static const char USAGE[] =
    "Usage: hutch-import 3<ARCHIVE 4<>IMAGE 5>RESULT\n"
    "       hutch-import --format-version\n"
    "\n"
    "Turns a root filesystem's tar, the output of `docker save` or an OCI archive into an ext4\n"
    "image. The result is {\"digest\", \"size\", \"config\"}, or {\"error\": {\"code\", "
    "\"message\"}}.\n";

static bool has_descriptors(void)
{
    struct stat status;

    return fcntl(ARCHIVE_FD, F_GETFL) >= 0 && fcntl(RESULT_FD, F_GETFL) >= 0 &&
           fstat(IMAGE_FD, &status) == 0 && S_ISREG(status.st_mode) &&
           (fcntl(IMAGE_FD, F_GETFL) & (O_ACCMODE | O_APPEND)) == O_RDWR;
}

static json_object *report_failure(const struct error *err)
{
    AUTO_BUFFER struct buffer message = {0};
    json_object *result = json_object_new_object(), *error = json_put_object(result, "error");

    text_append_printable(&message, bytes_of_string(err->message));
    fprintf(stderr, "hutch-import: %s\n", buffer_string(&message));
    json_put_string(error, "code", error_code_name(err->code));
    json_put_string(error, "message", buffer_string(&message));
    return result;
}

int main(int argc, char **argv)
{
    if (argc == 2 && strcmp(argv[1], "--format-version") == 0) {
        printf("%d\n", EXT4_FORMAT_VERSION);
        return EXIT_SUCCESS;
    }
    if (argc != 1 || !has_descriptors()) {
        fputs(USAGE, stderr);
        return EXIT_USAGE;
    }

    const struct image_limits limits = IMAGE_DEFAULT_LIMITS;
    struct error err = {0};
    AUTO_JSON json_object *result = import_image(ARCHIVE_FD, IMAGE_FD, &limits, &err);
    bool failed = !result;

    if (failed)
        result = report_failure(&err);
    if (dprintf(RESULT_FD, "%s\n", json_text(result)) < 0) {
        perror("hutch-import: writing the result");
        return EXIT_FAILURE;
    }
    return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
