/* The most that the daemon gathers from an agent for one request, and how long it waits for one. */
#pragma once

#include "base/macros.h"

enum {
    WORKSPACE_DEFAULT_OUTPUT = 1 * MIB, /* of each stream */
    WORKSPACE_MAX_OUTPUT = 16 * MIB,
    WORKSPACE_MAX_LOG = 64 * MIB,
    WORKSPACE_MAX_RESULTS = 16 * MIB, /* of one cell */
    WORKSPACE_MAX_LISTING = 32 * MIB,
    WORKSPACE_MAX_PATCH = 16 * MIB,
    WORKSPACE_MAX_PATCHED_FILE = 4 * MIB,

    /* These are for hardware; daemon_deadline() stretches them under emulation. */
    WORKSPACE_ANSWER_MS = 30 * 1000,    /* for what an agent can do at once */
    WORKSPACE_TREE_MS = 10 * 60 * 1000, /* for work on a whole tree */
    WORKSPACE_GRACE_MS = 3 * 1000,      /* past a time-out that the agent should have enforced */
};
