/*
 * Fibers: many sequential tasks on one libevent loop, in one thread.
 *
 * A fiber runs until it waits: for a descriptor (wait.h, stream.h), a signal, a lock or offloaded
 * work. Nothing else touches shared state between two waits, so there are no data races, but
 * anything may have changed across one. Never close a descriptor on which another fiber waits; shut
 * it down instead. Stacks are 256 KiB. Each fiber has a signal mask of its own, so block signals
 * before fiber_run().
 */
#pragma once

#include <stdbool.h>
#include <sys/queue.h>

#include "base/macros.h"
#include "base/wait.h"

struct fiber;

/* Runs `main` as the first fiber, and returns when it does. Other fibers are abandoned then. */
void fiber_run(void (*main)(void *), void *argument);

/* The new fiber starts once the present one waits. */
void fiber_spawn(void (*function)(void *), void *argument);

/* Lets all other fibers that are ready have a turn. A loop that may never wait must call it. */
void fiber_yield(void);

/* Calls `function` on a worker thread, and waits for it. For disk I/O and long computation. */
void fiber_offload(void (*function)(void *), void *argument);

/* In all of the following, a zeroed struct is ready for use. */

struct fiber_signal {
    LIST_HEAD(, fiber) waiters;
};

/* False if the deadline came first. Check the condition in a loop around it. */
bool fiber_signal_wait(struct fiber_signal *signal, int64_t deadline);
void fiber_signal_raise(struct fiber_signal *signal);

struct fiber_lock {
    bool held;
    struct fiber_signal released;
};

/* Returns `lock`. */
struct fiber_lock *fiber_lock(struct fiber_lock *lock);
void fiber_unlock(struct fiber_lock *lock);
void fiber_unlock_at_exit(struct fiber_lock **lock);

/* Holds the lock until the end of the scope. */
#define FIBER_LOCKED(lock)                                                                         \
    AUTO(fiber_unlock_at_exit) struct fiber_lock *held_lock = fiber_lock(lock)

/* Fibers that are waited for together. */
struct fiber_group {
    size_t running;
    struct fiber_signal finished;
};

void fiber_group_spawn(struct fiber_group *group, void (*function)(void *), void *argument);
void fiber_group_wait(struct fiber_group *group);

/* The present fiber counts as one of the group in between. */
void fiber_group_enter(struct fiber_group *group);
void fiber_group_leave(struct fiber_group *group);
