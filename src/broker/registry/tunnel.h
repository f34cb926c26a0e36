/*
 * skopeo's only way out. A registry can send it anywhere, by a redirect or as its token server, so
 * skopeo runs in a network namespace of its own, and the broker judges and dials each connection.
 *
 * A door is a socket that listens in that namespace. One is a SOCKS5 proxy (RFC 1928). Go never
 * uses a proxy for loopback, so each loopback port that may be reached has a door at its own
 * address too. Where the operator has done without namespaces there is only the proxy, on the
 * host's loopback, and a redirect to loopback goes unjudged.
 */
#pragma once

#include "base/fiber.h"
#include "base/id.h"
#include "base/stream.h"
#include "config/config.h"

enum {
    TUNNEL_MAX_DOORS = 64
};

struct door {
    struct tunnel *tunnel;
    struct egress_target place;
    int fd;

    /* Runs in a fiber for each connection. It may open `outside`. */
    void (*serve)(struct door *door, struct stream *inside, struct stream *outside);
    void *context;
};

/* A zeroed one may be closed. */
struct tunnel {
    struct network_config network; /* borrowed, less the ceiling, which is for sandboxes */
    struct buffer policy;
    bool is_isolated;
    struct id password;   /* of the proxy */
    struct error failure; /* of the last connection that could not be made; its code may be none */

    struct door doors[TUNNEL_MAX_DOORS];
    size_t door_count;
    struct door *proxy;
    LIST_HEAD(, passage) passages;
    struct fiber_group fibers;
    bool closing;
};

void tunnel_init(struct tunnel *tunnel, const struct config *config,
                 const struct egress_target *registry);

/* Adds a door for a service of the broker's own. Its port is known after tunnel_prepare(). */
struct door *tunnel_add_service(struct tunnel *tunnel);

/*
 * Call these before a program is started, in its new namespace if `is_isolated`, and afterwards.
 * The second makes only system calls, and fails with errno.
 */
int tunnel_prepare(struct tunnel *tunnel, struct error *err);
int tunnel_enter(struct tunnel *tunnel);
void tunnel_serve(struct tunnel *tunnel);

/* Ends all connections. The tunnel can then be prepared for another program. */
void tunnel_stop(struct tunnel *tunnel);
void tunnel_close(struct tunnel *tunnel);
