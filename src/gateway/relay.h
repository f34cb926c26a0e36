/* Passing bytes between two legs, each way until its sender finishes. */
#pragma once

#include "gateway/leg.h"

/* One way of a relay. It returns once that way has ended. */
typedef void relay_way(void *context);

/* Runs both at once, and waits for both. */
void relay_both(relay_way *up, relay_way *down, void *context);

/* Copies what is buffered and all that follows, and passes on the half-close. */
void relay_copy(struct leg *from, struct leg *to);
