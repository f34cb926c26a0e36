/*
 * Code cells. A context is a runner (guest/runners): an unlisted process that keeps variables
 * between cells. Its stdout and stderr are the cell's, and it has a socket as descriptor 3:
 *
 *     agent:   "NUMBER SIZE SEED\n", then SIZE bytes of code. SEED is 32 hex digits if the machine
 *              may have been cloned since the last cell, or else "-".
 *     runner:  an empty line once SIGINT would interrupt the cell; lines of JSON, which are passed
 *              on unread; and an empty line when the cell has ended and its output is flushed.
 */
#pragma once

#include "agent/exchange.h"

exchange_handler serve_code_run;
exchange_handler serve_context_list;
exchange_handler serve_context_remove;

/* Has each context reseed its random generators before its next cell. It costs nothing now. */
void cells_reseed(void);
