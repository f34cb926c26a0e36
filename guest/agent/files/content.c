/* Reading and writing one file, in constant memory. */
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/fsuid.h>
#include <unistd.h>

#include "agent/files/draft.h"
#include "agent/files/requests.h"
#include "agent/workload.h"
#include "base/alloc.h"
#include "base/fd.h"

enum {
    SMALLEST_READ = 4 * KIB
};

/* Files in /proc claim no size, so the end is where reading says that it is. */
static int send_content(struct exchange *exchange, int fd, const struct walk_entry *entry,
                        uint64_t length, struct error *err)
{
    struct buffer *queue = &exchange->queue;
    uint64_t step = MIN(MAX((uint64_t)entry->status.st_size, SMALLEST_READ), AGENT_MAX_DATA);

    while (length > 0) {
        size_t wanted = MIN(length, step);
        uint8_t *header = buffer_reserve(queue, WIRE_HEADER_SIZE + wanted);
        ssize_t count = read(fd, header + WIRE_HEADER_SIZE, wanted);

        if (count == 0 || (count < 0 && errno == EAGAIN))
            break;
        if (count < 0)
            return place_error(err, "reading", entry->path);
        wire_encode_header(header, AGENT_DATA, (uint32_t)count);
        queue->size += WIRE_HEADER_SIZE + (size_t)count;
        length -= (uint64_t)count;
        if (exchange_flush_if_large(exchange, err) < 0)
            return -1;
    }
    return 0;
}

int serve_file_read(struct exchange *exchange, struct error *err)
{
    AUTO_FREE char *path = file_field_path(exchange, AGENT_FIELD_PATH, err);
    int root_fd =
        exchange_flag(exchange, AGENT_FIELD_FROM_IMAGE) ? workload.image_fd : workload.root_fd;
    struct walk_entry entry = {.path = path};
    AUTO_FD int fd = path ? place_open_regular(root_fd, path, O_RDONLY, &entry.status, err) : -1;

    if (fd < 0)
        return -1;

    uint64_t size = (uint64_t)entry.status.st_size;
    uint64_t length = wire_u64(exchange->request, AGENT_FIELD_LENGTH, UINT64_MAX);
    uint64_t offset = exchange_flag(exchange, AGENT_FIELD_FROM_END)
                          ? size - MIN(size, length)
                          : exchange_number(exchange, AGENT_FIELD_OFFSET);

    /* A file that grows is sent as its record describes it. Those of /sys claim too much. */
    if (size > 0)
        length = MIN(length, size - MIN(size, offset));
    if (offset > 0 && lseek(fd, (off_t)offset, SEEK_SET) < 0)
        length = 0;
    file_record_queue(exchange, AGENT_STARTED, &entry);
    return send_content(exchange, fd, &entry, length, err);
}

static int receive_content(struct exchange *exchange, int fd, const char *path, struct error *err)
{
    struct bytes data;
    int more;

    while ((more = exchange_read_data(exchange, &data, err)) > 0)
        if (fd_write_all(fd, data.data, data.size, err) < 0)
            return place_error(err, "writing", path);
    return more;
}

static int write_in_place(struct exchange *exchange, const struct place *place,
                          const struct file_settings *settings, struct error *err)
{
    bool append = exchange_flag(exchange, AGENT_FIELD_APPEND);
    int flags = O_WRONLY | O_CREAT | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC;
    AUTO_FD int fd = openat(place->folder_fd, place->name, flags | (append ? O_APPEND : 0), 0666);
    off_t offset = (off_t)exchange_number(exchange, AGENT_FIELD_OFFSET);

    if (fd < 0 || (!append && offset != 0 && lseek(fd, offset, SEEK_SET) < 0))
        return place_error(err, "writing", place->path);
    if (receive_content(exchange, fd, place->path, err) < 0)
        return -1;
    return file_settings_apply(settings, place, err);
}

/* Whoever may write a file may do so without taking it over, and only root can arrange that. */
static int publish_for_old_owner(struct draft *draft, struct file_settings settings,
                                 const struct stat *old, struct error *err)
{
    uid_t user = (uid_t)setfsuid(0);

    settings.owner = (struct place_owner){old->st_uid, old->st_gid};

    int result = draft_publish(draft, &settings, err);
    setfsuid(user);
    return result;
}

/* `old` is NULL if there is no such file yet. */
static int write_atomically(struct exchange *exchange, const struct place *place,
                            struct file_settings settings, const struct stat *old,
                            struct error *err)
{
    AUTO_DRAFT struct draft draft = DRAFT_CLOSED;

    if (old && faccessat(place->folder_fd, place->name, W_OK, AT_EACCESS) < 0)
        return place_error(err, "writing", place->path);
    if (old && settings.mode == FILE_NO_MODE)
        settings.mode = old->st_mode & ALLPERMS;
    if (draft_open(&draft, place, old != NULL, settings.mode & DEFFILEMODE, err) < 0 ||
        receive_content(exchange, draft.fd, place->path, err) < 0)
        return -1;
    if (old && settings.owner.uid == (uid_t)-1)
        return publish_for_old_owner(&draft, settings, old, err);
    return draft_publish(&draft, &settings, err);
}

/* Such as /etc/hosts. No rename can replace it. */
static bool is_mount_point(const struct place *place)
{
    struct statx status;

    return statx(place->folder_fd, place->name, AT_SYMLINK_NOFOLLOW, 0, &status) == 0 &&
           status.stx_attributes & STATX_ATTR_MOUNT_ROOT;
}

static int overwrite(struct exchange *exchange, const struct place *place,
                     const struct file_settings *settings, struct error *err)
{
    struct stat status;
    AUTO_FD int emptied =
        place_open_regular(workload.root_fd, place->path, O_WRONLY | O_TRUNC, &status, err);

    return emptied < 0 ? -1 : write_in_place(exchange, place, settings, err);
}

int serve_file_write(struct exchange *exchange, struct error *err)
{
    AUTO_FREE char *path = file_field_path(exchange, AGENT_FIELD_PATH, err);
    AUTO_PLACE struct place place = PLACE_CLOSED;
    struct file_settings settings;
    struct stat old;
    int result;

    if (!path || file_field_settings(exchange, &settings, err) < 0)
        return -1;

    const char *given = exchange_string(exchange, AGENT_FIELD_PATH);
    if (given[strlen(given) - 1] == '/')
        return error_set(err, ERROR_INVALID, "%s names a folder; add the file's name", given);
    if (place_find(&place, workload.root_fd, path, PLACE_FOLLOW | PLACE_MAKE_PARENTS,
                   &settings.owner, err) < 0)
        return -1;

    bool exists = place_stat(&place, &old, err) == 0;
    if (exists ? place_check_regular(&old, path, err) < 0 : err->code != ERROR_NOT_FOUND)
        return -1;
    if (exchange_flag(exchange, AGENT_FIELD_APPEND) || exchange_has(exchange, AGENT_FIELD_OFFSET))
        result = write_in_place(exchange, &place, &settings, err);
    else if (exists && is_mount_point(&place))
        result = overwrite(exchange, &place, &settings, err);
    else
        result = write_atomically(exchange, &place, settings, exists ? &old : NULL, err);
    return result < 0 ? -1 : file_record_answer(exchange, &place, path, err);
}
