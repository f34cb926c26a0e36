/*
 * Bringing both ends of the link to a known point.
 *
 * A serial port has no connections. When one outer process dies and the next attaches, the init may
 * be halfway through a frame, and either direction may hold the rest of the old conversation. So
 * the newcomer sends enough padding to spoil any unfinished frame, and then a random id. It drops
 * all that it reads until the id comes back.
 */
#pragma once

#include "base/stream.h"

int greeting_send(struct stream *link, struct error *err);

/* For a link that is new, or on which the multiplexer has failed. */
int greeting_answer(struct stream *link, struct error *err);
