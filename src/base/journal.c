#include "base/journal.h"

#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/text.h"

/* The form with a size, which is little-endian as the host is, and needs no escapes. */
void journal_put(struct buffer *entry, const char *name, struct bytes value)
{
    uint64_t size = value.size;

    buffer_printf(entry, "%s\n", name);
    buffer_append(entry, &size, sizeof(size));
    buffer_append(entry, value.data, value.size);
    buffer_append(entry, "\n", 1);
}

int journal_send(const char *socket_path, struct bytes entry, struct error *err)
{
    AUTO_FD int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    struct sockaddr_un address = {.sun_family = AF_UNIX};

    TEXT_COPY(address.sun_path, socket_path);
    if (fd < 0 || sendto(fd, entry.data, entry.size, MSG_NOSIGNAL, (struct sockaddr *)&address,
                         sizeof(address)) < 0)
        return error_errno(err, "writing to the journal at %s", socket_path);
    return 0;
}

bool journal_has_stderr(void)
{
    const char *stream = getenv("JOURNAL_STREAM");
    struct stat status;

    if (!stream || fstat(STDERR_FILENO, &status) < 0)
        return false;

    AUTO_FREE char *ours =
        alloc_printf("%ju:%ju", (uintmax_t)status.st_dev, (uintmax_t)status.st_ino);
    return strcmp(stream, ours) == 0;
}
