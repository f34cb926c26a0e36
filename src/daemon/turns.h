/*
 * Imports, exports, pulls and pushes take turns, since each runs a program of its own. An owner has
 * a few under way at once, and one for each name. No owner waits for another.
 */
#pragma once

#include "base/macros.h"
#include "base/owner.h"

enum {
    TURNS_OF_AN_OWNER = 4
};

struct turn;

#define AUTO_TURN AUTO(turn_end)

/* `name` is borrowed, and may be NULL. */
struct turn *turn_take(owner_id owner, const char *name);
void turn_end(struct turn **variable);
