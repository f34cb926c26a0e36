/*
 * Says on standard error what a long step is doing; one that ends soon says nothing. A terminal
 * gets one line that is redrawn, and anything else a plain line now and then. One step at a time.
 */
#pragma once

#include "base/macros.h"

/* Ends the step before it. */
void progress_begin(const char *format, ...) PRINTF_LIKE(1, 2);

/* Changes what the step is called, and leaves its clock running. */
void progress_relabel(const char *label);

/* Shows a count of bytes, and a bar if `total` is not 0. */
void progress_count(uint64_t done, uint64_t total);

void progress_end(void);

/* Clears the line, for other output. It comes back unless the step is ended. */
void progress_erase(void);
