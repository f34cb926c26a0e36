#include "base/unix.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"

enum {
    SOCKET_FLAGS = SOCK_NONBLOCK | SOCK_CLOEXEC
};

union rights {
    struct cmsghdr header;
    char space[CMSG_SPACE(PACKET_MAX_FDS * sizeof(int))];
};

/* A path too long for an address is reached through a descriptor of its folder. */
static int make_address(const char *path, struct sockaddr_un *address, int *folder_fd)
{
    const size_t room = sizeof(address->sun_path);
    const char *name = strrchr(path, '/');
    int length = snprintf(address->sun_path, room, "%s", path);

    address->sun_family = AF_UNIX;
    if ((size_t)length >= room && name) {
        AUTO_FREE char *folder = alloc_printf("%.*s", (int)(name - path), path);

        *folder_fd = open(folder, O_PATH | O_DIRECTORY | O_CLOEXEC);
        if (*folder_fd < 0)
            return -1;
        length = snprintf(address->sun_path, room, "/proc/self/fd/%d%s", *folder_fd, name);
    }
    errno = ENAMETOOLONG;
    return (size_t)length < room ? 0 : -1;
}

int unix_listen(const char *path, int type, struct error *err)
{
    AUTO_FD int fd = socket(AF_UNIX, type | SOCKET_FLAGS, 0);
    AUTO_FD int folder_fd = -1;
    struct sockaddr_un address = {0};

    if (fd < 0 || make_address(path, &address, &folder_fd) < 0 ||
        (unlink(path) < 0 && errno != ENOENT) ||
        bind(fd, (struct sockaddr *)&address, sizeof(address)) < 0 || listen(fd, SOMAXCONN) < 0)
        return error_errno(err, "listening on %s", path);
    return fd_take(&fd);
}

int unix_connect(const char *path, int type, struct error *err)
{
    AUTO_FD int fd = socket(AF_UNIX, type | SOCKET_FLAGS, 0);
    AUTO_FD int folder_fd = -1;
    struct sockaddr_un address = {0};

    if (fd < 0 || make_address(path, &address, &folder_fd) < 0 ||
        connect(fd, (struct sockaddr *)&address, sizeof(address)) < 0)
        return error_errno(err, "connecting to %s", path);
    return fd_take(&fd);
}

int unix_pair(int type, int *one, int *other, struct error *err)
{
    int fds[2];

    if (socketpair(AF_UNIX, type | SOCKET_FLAGS, 0, fds) < 0)
        return error_errno(err, "making a socket pair");
    *one = fds[0];
    *other = fds[1];
    return 0;
}

/* Called when a send or receive has failed. Returns 0 if it is worth another try. */
static int recover(int fd, short events, int64_t deadline, struct error *err)
{
    if (errno == EPIPE || errno == ECONNRESET)
        return error_set(err, ERROR_CLOSED, "the connection was closed");
    if (errno != EAGAIN && errno != EINTR)
        return error_errno(err, "passing a message");
    return wait_for_fd(fd, events, deadline) ? 0 : error_set(err, ERROR_TIMEOUT, "timed out");
}

int packet_send(int fd, uint16_t type, struct bytes value, const int *fds, size_t fd_count,
                int64_t deadline, struct error *err)
{
    uint8_t header[WIRE_HEADER_SIZE];
    struct iovec parts[] = {{header, sizeof(header)}, {(void *)value.data, value.size}};
    struct msghdr message = {.msg_iov = parts, .msg_iovlen = ARRAY_SIZE(parts)};
    union rights rights = {0};

    if (value.size > PACKET_MAX_SIZE - WIRE_HEADER_SIZE || fd_count > PACKET_MAX_FDS)
        return error_set(err, ERROR_TOO_LARGE, "the message does not fit in a packet");
    wire_encode_header(header, type, (uint32_t)value.size);
    if (fd_count > 0) {
        rights.header.cmsg_len = CMSG_LEN(fd_count * sizeof(int));
        rights.header.cmsg_level = SOL_SOCKET;
        rights.header.cmsg_type = SCM_RIGHTS;
        memcpy(rights.space + CMSG_LEN(0), fds, fd_count * sizeof(int));
        message.msg_control = &rights;
        message.msg_controllen = CMSG_SPACE(fd_count * sizeof(int));
    }
    while (sendmsg(fd, &message, MSG_NOSIGNAL | MSG_DONTWAIT) < 0)
        if (recover(fd, POLLOUT, deadline, err) < 0)
            return -1;
    return 0;
}

int packet_receive(int fd, struct packet *packet, int64_t deadline, struct error *err)
{
    struct iovec part = {packet->storage, sizeof(packet->storage)};
    union rights rights = {0};
    struct msghdr message = {
        .msg_iov = &part,
        .msg_iovlen = 1,
        .msg_control = &rights,
        .msg_controllen = sizeof(rights),
    };
    ssize_t size;

    packet->fd_count = 0;
    while ((size = recvmsg(fd, &message, MSG_CMSG_CLOEXEC | MSG_DONTWAIT)) < 0)
        if (recover(fd, POLLIN, deadline, err) < 0)
            return -1;
    if (message.msg_controllen >= CMSG_LEN(0) && rights.header.cmsg_type == SCM_RIGHTS) {
        packet->fd_count = (rights.header.cmsg_len - CMSG_LEN(0)) / sizeof(int);
        memcpy(packet->fds, rights.space + CMSG_LEN(0), packet->fd_count * sizeof(int));
    }

    struct bytes rest = {packet->storage, (size_t)size};
    struct wire_field frame;
    if (message.msg_flags & (MSG_TRUNC | MSG_CTRUNC) || !wire_next(&rest, &frame) || rest.size) {
        packet_close(packet);
        return size == 0 ? error_set(err, ERROR_CLOSED, "the connection was closed")
                         : error_set(err, ERROR_INVALID, "a malformed message arrived");
    }
    packet->type = frame.tag;
    packet->value = frame.value;
    return 0;
}

void packet_close(struct packet *packet)
{
    while (packet->fd_count > 0)
        fd_close(&packet->fds[--packet->fd_count]);
}
