/* Runs the store's blocking calls on worker threads. A step touches only what it is handed. */
#pragma once

#include "base/error.h"

typedef int (*work_step)(void *argument, struct error *err);

/* For a few system calls. */
int work_quick(work_step step, void *argument, struct error *err);

/* For hashing, copying and syncing. These never take all threads, so quick work does not queue. */
int work_slow(work_step step, void *argument, struct error *err);

/* Waits until no step is running. */
void work_drain(void);
