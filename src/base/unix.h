/*
 * Unix sockets. All are non-blocking and close on exec. Paths may be longer than a socket address.
 * A packet is one frame (wire.h) on a SOCK_SEQPACKET socket, with descriptors beside it.
 */
#pragma once

#include "base/error.h"
#include "base/wait.h"
#include "base/wire.h"

enum {
    PACKET_MAX_SIZE = 4 * KIB,
    PACKET_MAX_FDS = 96
};

struct packet {
    uint16_t type;
    struct bytes value; /* points into `storage` */
    int fds[PACKET_MAX_FDS];
    size_t fd_count;
    uint8_t storage[PACKET_MAX_SIZE];
};

/* These return the socket. `type` is SOCK_STREAM or SOCK_SEQPACKET. errno tells the cause. */
int unix_listen(const char *path, int type, struct error *err); /* replaces what is at `path` */
int unix_connect(const char *path, int type, struct error *err);

int unix_pair(int type, int *one, int *other, struct error *err);

int packet_send(int fd, uint16_t type, struct bytes value, const int *fds, size_t fd_count,
                int64_t deadline, struct error *err);

/* The packet owns the descriptors that came with it, until fd_take() or packet_close(). */
int packet_receive(int fd, struct packet *packet, int64_t deadline, struct error *err);
void packet_close(struct packet *packet);
