/*
 * An asynchronous userfaultfd, which no fault ever waits for. In memory that it watches, the page
 * map can tell which pages were written since a given moment, and a read fault maps just its own
 * page rather than the neighbours too. Hutch works without one, only more slowly.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Call it before the jail. It is -1 before Linux 6.7, and where the host forbids it. */
int watcher_open(void);

/* False if the memory is not being watched. Mapping other pages over it also ends the watch. */
bool watcher_start(int watcher, void *start, size_t size);
void watcher_stop(int watcher, void *start, size_t size);
