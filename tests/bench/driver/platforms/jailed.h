/*
 * One Firecracker process under its jailer: its files, its API, and the agent in its guest. Files
 * in the jail are named as Firecracker sees them, such as "/disk".
 */
#pragma once

#include <sys/queue.h>

#include "../box.h"
#include "base/id.h"
#include "base/stream.h"
#include "hutch/agent_protocol.h"

#define JAILED_VSOCK "/vsock"

struct jailed {
    struct box box;
    SLIST_ENTRY(jailed) link;
    struct id id;
    char *folder;
    int pidfd;
    struct stream api;
    struct stream agent;
    bool awake; /* the guest has had its entropy, time and name */
    enum box_snapshots snapshots;
};

#define AUTO_JAILED AUTO(jailed_end)

/* Returns once the API answers. `folder` is that of firecracker_open(). */
struct jailed *jailed_start(const char *folder, struct error *err);

/* Kills the process and removes its jail. */
void jailed_end(struct jailed **variable);

/* The caller frees it. */
char *jailed_path(const struct jailed *vm, const char *name);

/* These bring a file of another jail into this one. A copy keeps its holes. */
int jailed_link(const struct jailed *from, const char *name, struct jailed *to, const char *as,
                struct error *err);
int jailed_copy(const struct jailed *from, const char *name, struct jailed *to, const char *as,
                struct error *err);

int jailed_ask(struct jailed *vm, const char *method, const char *target, const char *body,
               struct error *err);

/* Sends a request to the agent, behind the connection's set-up and the wake if those are due. */
int jailed_request(struct jailed *vm, enum agent_message type, struct bytes request,
                   struct error *err);

/* AGENT_FAILED fails the call. */
int jailed_receive(struct jailed *vm, struct wire_field *frame, struct error *err);
