/* Holding a mutex for the rest of a scope. */
#pragma once

#include <pthread.h>

#define LOCKED(mutex)                                                                              \
    __attribute__((cleanup(lock_release), unused)) pthread_mutex_t *held_mutex = lock_take(mutex)

static inline pthread_mutex_t *lock_take(pthread_mutex_t *mutex)
{
    pthread_mutex_lock(mutex);
    return mutex;
}

static inline void lock_release(pthread_mutex_t **mutex)
{
    pthread_mutex_unlock(*mutex);
}
