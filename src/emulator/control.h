/* The outer side of the control channel (protocol.h): setting up the inner daemon and minding it.
 */
#pragma once

#include "base/stream.h"
#include "emulator/emulator.h"
#include "emulator/media.h"

struct control {
    struct stream stream;
    int64_t asked_time_ns; /* when, if the answer is still to come; else 0 */

    /* What the init said last. */
    bool ended;
    bool powering_off;
};

/* Brings the host's clock and files up to date, and starts a daemon there. */
int control_start(struct control *control, const struct config *config,
                  const struct media_images *images, struct error *err);

/* Has the last daemon hibernate its sandboxes, so that the host can power off. */
void control_retire(struct control *control);

/* Passes signals on and keeps the clock right, until the daemon ends. `signals->fd` may be -1. */
int control_supervise(struct control *control, const struct signals *signals, struct error *err);
