/*
 * A lock that its holder cannot take straight back from a waiter, as it can a bare mutex. So a
 * device that is always busy delays a pause, a new connection or a vCPU by one round at most.
 */
#pragma once

#include <pthread.h>

#include "base/macros.h"

struct fair_lock {
    pthread_mutex_t next; /* held by the thread whose turn comes next */
    pthread_mutex_t turn;
};

#define FAIR_LOCK_FREE ((struct fair_lock){PTHREAD_MUTEX_INITIALIZER, PTHREAD_MUTEX_INITIALIZER})

/* Holds the lock for the rest of the scope. */
#define LOCKED(lock)                                                                               \
    struct fair_lock *held_lock __attribute__((cleanup(fair_lock_release), unused)) =              \
        fair_lock_take(lock)

static inline struct fair_lock *fair_lock_take(struct fair_lock *lock)
{
    pthread_mutex_lock(&lock->next);
    pthread_mutex_lock(&lock->turn);
    pthread_mutex_unlock(&lock->next);
    return lock;
}

static inline void fair_lock_release(struct fair_lock **lock)
{
    pthread_mutex_unlock(&(*lock)->turn);
}
