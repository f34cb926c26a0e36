/* Channels: connections on their way into or out of the emulated host, and its log. */
#pragma once

#include "base/fiber.h"
#include "emulator/mux.h"
#include "emulator/protocol.h"

struct relay {
    struct mux *mux;
    int listener_fd;
    enum link_service service;
    int stop_fd; /* the relay ends when this socket's peer closes */
};

/* A fiber: gives each connection a channel, whose request has the caller's credentials. */
void relay_run(void *relay);

/* Opens a channel, and returns this process's end of it. */
int relay_connect(struct mux *mux, enum link_service service, struct error *err);

/* A fiber: repeats in this process's log what the inner daemon writes to a stream. */
void relay_log(void *stream);

/* Adds the credentials of the process at the other end of a socket. */
int relay_put_credentials(struct buffer *record, int fd, struct error *err);
