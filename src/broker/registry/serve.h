/* The broker's side of a pull or a push (protocol.h). It judges the reference again. */
#pragma once

#include "base/stream.h"
#include "config/config.h"

/* Returns when the conversation has ended, and all that it started. */
void registry_serve(const struct config *config, struct stream *link);
