/* Turns SIGINT, SIGTERM and SIGHUP into a request to wind up. A second one of a kind kills. */
#pragma once

#include "base/error.h"

/*
 * Returns a socket whose peer then closes, as a client's `cancel_fd` expects. From now on, a closed
 * output is an error and not a signal.
 */
int interrupt_catch(struct error *err);

/* Closes that peer with no signal. */
void interrupt_raise(void);

/* The signal that came, or 0. */
int interrupt_signal(void);
