/* Events for the daemon, at a limited rate. Those that are left out are counted. */
#pragma once

#include "base/buffer.h"
#include "hutch/gateway_protocol.h"

/* Adds a string to an event's fields, printable and short enough for all to fit. NULL adds nothing.
 */
void events_put_text(struct buffer *fields, enum gateway_tag tag, const char *text);

/* Neither waits. */
void events_post(enum gateway_verdict verdict, struct buffer *fields);
void events_post_dropped(void);
