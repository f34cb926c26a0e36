/* The worker threads behind fiber_offload(). They start on demand and then stay. */
#include <pthread.h>
#include <signal.h>
#include <sys/eventfd.h>

#include "base/fd.h"
#include "base/fiber.h"

enum {
    MAX_WORKERS = 16
};

struct job {
    void (*function)(void *);
    void *argument;
    int done_fd;
    STAILQ_ENTRY(job) link;
};

static struct {
    pthread_mutex_t mutex;
    pthread_cond_t queued;
    STAILQ_HEAD(, job) jobs;
    int unfinished; /* jobs that are queued or running */
    int workers;
} pool = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, STAILQ_HEAD_INITIALIZER(pool.jobs),
          0, 0};

static void *work(void *unused)
{
    pthread_mutex_lock(&pool.mutex);
    for (;;) {
        while (STAILQ_EMPTY(&pool.jobs))
            pthread_cond_wait(&pool.queued, &pool.mutex);

        struct job job = *STAILQ_FIRST(&pool.jobs);
        STAILQ_REMOVE_HEAD(&pool.jobs, link);
        pthread_mutex_unlock(&pool.mutex);
        job.function(job.argument);
        pthread_mutex_lock(&pool.mutex);
        pool.unfinished--;
        eventfd_write(job.done_fd, 1);
    }
    return unused;
}

/* Workers take no signals. */
static bool start_worker(void)
{
    sigset_t all;
    sigset_t before;
    pthread_t thread;

    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    bool started = pthread_create(&thread, NULL, work, NULL) == 0 && pthread_detach(thread) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return started;
}

static bool submit(struct job *job)
{
    pthread_mutex_lock(&pool.mutex);
    if (pool.unfinished >= pool.workers && pool.workers < MAX_WORKERS && start_worker())
        pool.workers++;

    bool accepted = pool.workers > 0;
    if (accepted) {
        STAILQ_INSERT_TAIL(&pool.jobs, job, link);
        pool.unfinished++;
    }
    pthread_mutex_unlock(&pool.mutex);
    pthread_cond_signal(&pool.queued);
    return accepted;
}

void fiber_offload(void (*function)(void *), void *argument)
{
    AUTO_FD int done_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    struct job job = {.function = function, .argument = argument, .done_fd = done_fd};

    /* With no descriptor or thread to spare, stalling the loop is better than failing. */
    if (done_fd < 0 || !submit(&job)) {
        function(argument);
        return;
    }
    wait_for_fd(done_fd, POLLIN, NO_DEADLINE);

    /* The mutex orders the worker's writes before our reads. */
    pthread_mutex_lock(&pool.mutex);
    pthread_mutex_unlock(&pool.mutex);
}
