/* The user's terminal, while a guest's stands in for it. */
#pragma once

#include "base/json.h"

/* {"rows", "columns"}, which are 24 and 80 if there is no terminal. */
json_object *terminal_size(void);

/*
 * Passes keys on unchanged, if standard input is a terminal. Its settings come back with
 * terminal_restore(), at exit, and when a signal kills this process.
 */
void terminal_make_raw(void);
void terminal_restore(void);

/* Undoes what a full-screen program would have, had it not been cut off. */
void terminal_reset_screen(void);
