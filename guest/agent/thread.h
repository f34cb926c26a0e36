/* Threads that nobody waits for. They share their starter's namespaces and blocked signals. */
#pragma once

#include <stdbool.h>

/* False if the machine has no room for another. */
bool thread_start_detached(void *(*function)(void *), void *argument);
