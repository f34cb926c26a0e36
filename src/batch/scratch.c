#include "batch/scratch.h"

#include <fcntl.h>
#include <unistd.h>

#include "base/alloc.h"

FILE *scratch_open(struct error *err)
{
    const char *chosen = getenv("TMPDIR");
    const char *folder = chosen && *chosen ? chosen : "/var/tmp";
    AUTO_FREE char *path = alloc_printf("%s/hutch-batch-XXXXXX", folder);
    int fd = mkostemp(path, O_CLOEXEC);

    if (fd < 0) {
        error_errno(err, "making a temporary file in %s (TMPDIR names another folder)", folder);
        return NULL;
    }
    unlink(path);

    FILE *file = fdopen(fd, "w+");
    if (!file)
        abort();
    return file;
}

int scratch_rewind(FILE *file, struct error *err)
{
    if (fflush(file) != 0 || ferror(file) || fseek(file, 0, SEEK_SET) < 0)
        return error_errno(err, "writing a temporary file");
    return 0;
}

void scratch_close(FILE **file)
{
    if (*file)
        fclose(TAKE(*file));
}
