#include "format/console.h"

#include <string.h>

#include "base/fd.h"

#define CONSOLE_MAGIC "HUTCHCON"

enum {
    CONSOLE_VERSION = 1,
    RING_SIZE = CONSOLE_CAPACITY + CONSOLE_MAX_APPEND,
};

struct console_header {
    char magic[8];
    uint64_t version;
    uint64_t written;
};

static uint64_t file_offset(uint64_t position)
{
    return sizeof(struct console_header) + position % RING_SIZE;
}

/* How many of `size` bytes at `position` lie before the ring wraps. */
static size_t before_wrap(uint64_t position, size_t size)
{
    return MIN(size, RING_SIZE - position % RING_SIZE);
}

int console_append(struct console_writer *writer, struct bytes text, struct error *err)
{
    struct console_header header = {CONSOLE_MAGIC, CONSOLE_VERSION, writer->written + text.size};
    size_t first = before_wrap(writer->written, text.size);

    if (fd_pwrite_all(writer->fd, text.data, first, file_offset(writer->written), err) < 0 ||
        fd_pwrite_all(writer->fd, text.data + first, text.size - first, file_offset(0), err) < 0 ||
        fd_pwrite_all(writer->fd, &header, sizeof(header), 0, err) < 0)
        return error_wrap(err, "writing the console log");
    writer->written = header.written;
    return 0;
}

static int read_count(int fd, uint64_t *written, struct error *err)
{
    static const struct console_header blank;
    struct console_header header = blank;
    uint64_t size;

    if (fd_size(fd, &size, err) < 0 ||
        (size > 0 && fd_pread_all(fd, &header, sizeof(header), 0, err) < 0))
        return -1;
    *written = header.written;
    if (memcmp(&header, &blank, sizeof(header)) == 0)
        return 0; /* the first append has not finished */
    if (memcmp(header.magic, CONSOLE_MAGIC, sizeof(header.magic)) != 0)
        return error_set(err, ERROR_CORRUPT, "its header is damaged");
    if (header.version != CONSOLE_VERSION)
        return error_set(err, ERROR_INCOMPATIBLE, "a newer Hutch wrote it; upgrade to read it");
    return 0;
}

int console_read(int fd, struct buffer *out, struct error *err)
{
    uint64_t written = 0;
    if (read_count(fd, &written, err) < 0)
        return error_wrap(err, "reading the console log");
    if (written == 0)
        return 0;

    size_t size = MIN(written, CONSOLE_CAPACITY);
    size_t first = before_wrap(written - size, size);
    uint8_t *text = buffer_reserve(out, size);
    if (fd_pread_all(fd, text, first, file_offset(written - size), err) < 0 ||
        fd_pread_all(fd, text + first, size - first, file_offset(0), err) < 0)
        return error_wrap(err, "reading the console log");
    out->size += size;
    return 0;
}
