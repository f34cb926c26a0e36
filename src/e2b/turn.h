/* Locks that are named by strings, and exist only while they are held. */
#pragma once

#include "base/macros.h"

#define AUTO_TURN AUTO(e2b_turn_end)

struct e2b_turn;

/* Waits until no other fiber holds a turn of this name. */
struct e2b_turn *e2b_turn_take(const char *format, ...) PRINTF_LIKE(1, 2);
void e2b_turn_end(struct e2b_turn **variable);
