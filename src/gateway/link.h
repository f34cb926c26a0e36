/*
 * The link to the daemon, which may be away. All that is sent goes through one queue, so that an
 * answer never overtakes an event. Only events are kept for the next daemon.
 */
#pragma once

#include "base/unix.h"

/* Answers one of the daemon's requests, by adding fields to `answer`. It must not wait. */
typedef int link_handler(const struct packet *request, struct buffer *answer, struct error *err);

/* Accepts one daemon after another, for ever. */
void link_serve(int listener, link_handler *handler);

/* Asks the daemon, or the next one. Close `answer` afterwards; a refusal's fields are in it too. */
int link_call(uint16_t type, struct bytes fields, struct packet *answer, struct error *err);

/* False if too many events are waiting. */
bool link_post_event(struct bytes fields);

/* Waits briefly for the queue to empty, if there is a daemon. */
void link_flush(void);
