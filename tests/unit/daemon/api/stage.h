/*
 * The real API server, store and guest conversation around one sandbox, "box", whose VMM and agent
 * are played by the test. Use it from a fiber.
 */
#pragma once

#include "daemon/api/connection.h"
#include "hutch/agent_protocol.h"

/* Is given each frame that the daemon sends, in a fiber of that connection. It must not assert. */
typedef void stage_agent(struct stream *daemon, const struct wire_field *frame);

extern struct stage {
    const char *share_folder;
    struct config config;
    struct daemon daemon;
    struct service service;
    stage_agent *agent;
    struct fiber_group served; /* the server's side of stage_connect() */
} stage;

void stage_open(void);
void stage_close(void);

struct stream stage_connect(void);

struct stage_reply {
    int status;
    bool complete; /* its body was not cut short */
    bool keep_alive;
    bool is_json; /* or lines of it */
    struct buffer body;
};

/* These return a reply that lasts until the next. A reply that is not HTTP has the status 0. */
struct stage_reply *stage_read_reply(struct stream *client);
struct stage_reply *stage_send_raw(struct bytes request);

/* `route` follows "/v1/sandboxes/box/". */
struct stage_reply *stage_request(const char *method, const char *route, const char *body);
void stage_send(struct stream *client, const char *method, const char *route, const char *body);

/* Fails unless the reply has this status, and this text somewhere. Returns its body. */
char *stage_expect(struct stage_reply *given, int status, const char *text);

/* For agents. Each empties `record`, which may be NULL, and says whether the daemon still listens.
 */
bool stage_say(struct stream *daemon, enum agent_message type, struct buffer *record);
bool stage_say_bytes(struct stream *daemon, enum agent_message type, struct bytes value);
