/*
 * A thread's time slice. From Linux 6.12, a thread that wakes takes the CPU from one whose slice is
 * longer, while each keeps its fair share. Older kernels ignore it.
 */
#pragma once

#include <stdint.h>

/* For the calling thread alone: what it starts has the default. It is a hint, and cannot fail. */
void slice_set_us(uint64_t duration_us);
