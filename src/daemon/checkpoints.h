/* Checkpoints as users see them. */
#pragma once

#include "daemon/daemon.h"

/* A kept checkpoint, by id, name or unique id prefix. Returns it held. */
struct checkpoint *checkpoint_find(struct daemon *daemon, const struct caller *caller,
                                   const char *reference, struct error *err);
