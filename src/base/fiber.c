#include "base/fiber.h"

#include <event2/event.h>
#include <stdio.h>
#include <sys/mman.h>
#include <ucontext.h>

#include "base/alloc.h"

#if defined(__has_feature)
#if __has_feature(address_sanitizer)
#define __SANITIZE_ADDRESS__ 1 /* NOLINT: clang before 17 lacks gcc's macro */
#endif
#endif
#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/common_interface_defs.h>
#define STACK_LEAVING(saved, bottom, size) __sanitizer_start_switch_fiber(saved, bottom, size)
#define STACK_ARRIVED(saved, bottom, size) __sanitizer_finish_switch_fiber(saved, bottom, size)
#else
#define STACK_LEAVING(saved, bottom, size) (void)(saved)
#define STACK_ARRIVED(saved, bottom, size) (void)(saved)
#endif

enum {
    STACK_SIZE = 256 * KIB,
    GUARD_SIZE = 64 * KIB,
    SPARE_FIBERS = 32,
    /* The loop cannot tell a full close from a half-close, so after one it looks this often. */
    HANGUP_CHECK_MS = 500,
};

struct fiber {
    ucontext_t context;
    uint8_t *stack;
    void (*function)(void *);
    bool finished;
    void *argument;
    struct fiber_group *group;
    struct event *wake;          /* a timer, which is also activated by hand */
    struct fiber_signal *signal; /* the one that it waits for */
    LIST_ENTRY(fiber) link;      /* among that signal's waiters, or the spares */
};

static struct {
    struct event_base *base;
    ucontext_t context;
    const void *stack_bottom;
    size_t stack_size;
    struct fiber *current;
    LIST_HEAD(, fiber) spares;
    size_t spare_count;
} loop;

static _Noreturn void fail(const char *what)
{
    perror(what);
    abort();
}

static void suspend(void)
{
    void *saved = NULL;

    STACK_LEAVING(&saved, loop.stack_bottom, loop.stack_size);
    swapcontext(&loop.current->context, &loop.context);
    STACK_ARRIVED(saved, NULL, NULL);
}

/* A fiber outlives its function, so that the next one needs no new stack. */
static void fiber_main(void)
{
    struct fiber *self = loop.current;

    STACK_ARRIVED(NULL, &loop.stack_bottom, &loop.stack_size);
    for (;;) {
        self->function(self->argument);
        self->finished = true;
        if (self->group)
            fiber_group_leave(self->group);
        suspend();
    }
}

static void destroy(struct fiber *fiber)
{
    event_free(fiber->wake);
    munmap(fiber->stack - GUARD_SIZE, GUARD_SIZE + STACK_SIZE);
    free(fiber);
}

static int wait_in_fiber(struct pollfd *fds, size_t count, int64_t deadline);

static void resume(evutil_socket_t fd, short what, void *argument)
{
    struct fiber *fiber = argument;
    void *saved = NULL;

    (void)fd;
    (void)what;
    event_del(fiber->wake);
    loop.current = fiber;
    wait_override = wait_in_fiber;
    STACK_LEAVING(&saved, fiber->stack, STACK_SIZE);
    swapcontext(&loop.context, &fiber->context);
    STACK_ARRIVED(saved, NULL, NULL);
    wait_override = NULL;
    loop.current = NULL;

    if (!fiber->finished)
        return;
    if (loop.spare_count == SPARE_FIBERS) {
        destroy(fiber);
        return;
    }
    LIST_INSERT_HEAD(&loop.spares, fiber, link);
    loop.spare_count++;
}

static void prepare_context(ucontext_t *context, void *stack)
{
    getcontext(context);
    context->uc_stack = (stack_t){.ss_sp = stack, .ss_size = STACK_SIZE};
    makecontext(context, fiber_main, 0);
}

static struct fiber *take_fiber(void)
{
    struct fiber *fiber = LIST_FIRST(&loop.spares);

    if (fiber) {
        LIST_REMOVE(fiber, link);
        loop.spare_count--;
        return fiber;
    }

    uint8_t *region = mmap(NULL, GUARD_SIZE + STACK_SIZE, PROT_READ | PROT_WRITE,
                           MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);
    if (region == MAP_FAILED || mprotect(region, GUARD_SIZE, PROT_NONE) < 0)
        fail("mapping a stack");
    fiber = NEW(struct fiber);
    fiber->stack = region + GUARD_SIZE;
    fiber->wake = evtimer_new(loop.base, resume, fiber);
    if (!fiber->wake)
        fail("making an event");
    prepare_context(&fiber->context, fiber->stack);
    return fiber;
}

void fiber_group_spawn(struct fiber_group *group, void (*function)(void *), void *argument)
{
    struct fiber *fiber = take_fiber();

    fiber->function = function;
    fiber->finished = false;
    fiber->argument = argument;
    fiber->group = group;
    if (group)
        fiber_group_enter(group);
    event_active(fiber->wake, EV_TIMEOUT, 0);
}

void fiber_spawn(void (*function)(void *), void *argument)
{
    fiber_group_spawn(NULL, function, argument);
}

void fiber_group_enter(struct fiber_group *group)
{
    group->running++;
}

void fiber_group_leave(struct fiber_group *group)
{
    if (--group->running == 0)
        fiber_signal_raise(&group->finished);
}

void fiber_group_wait(struct fiber_group *group)
{
    while (group->running > 0)
        fiber_signal_wait(&group->finished, NO_DEADLINE);
}

struct task {
    void (*function)(void *);
    void *argument;
};

static void run_first(void *argument)
{
    struct task *task = argument;

    task->function(task->argument);
    event_base_loopbreak(loop.base);
}

void fiber_run(void (*main)(void *), void *argument)
{
    struct task first = {main, argument};

    loop.base = event_base_new();
    if (!loop.base)
        fail("making the event loop");
    fiber_spawn(run_first, &first);
    if (event_base_dispatch(loop.base) != 0)
        fail("every fiber waits for another");

    for (; loop.spare_count > 0;)
        destroy(take_fiber());
    event_base_free(TAKE(loop.base));
}

/* Suspends until the deadline, or until something resumes or activates the fiber. */
static void suspend_until(int64_t deadline)
{
    if (deadline != NO_DEADLINE) {
        int64_t left = MIN(clock_left_ms(deadline, 0), INT32_MAX);
        struct timeval timeout = {left / MS_PER_S, left % MS_PER_S * 1000};

        event_base_update_cache_time(loop.base);
        evtimer_add(loop.current->wake, &timeout);
    }
    suspend();
}

void fiber_yield(void)
{
    suspend_until(0);
}

static short events_of(const struct pollfd *entry)
{
    if (entry->events == 0)
        return EV_READ;
    return (short)((entry->events & POLLIN ? EV_READ : 0) |
                   (entry->events & POLLOUT ? EV_WRITE : 0));
}

static bool is_readable(int fd)
{
    return poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, 0) > 0;
}

static int wait_in_fiber(struct pollfd *fds, size_t count, int64_t deadline)
{
    for (bool first = true;; first = false) {
        struct event *events[WAIT_MAX_FDS] = {0};
        int64_t until = deadline;

        for (size_t i = 0; i < count; i++) {
            if (fds[i].fd < 0)
                continue;
            if (!first && fds[i].events == 0 && is_readable(fds[i].fd)) {
                until = MIN(until, clock_deadline(HANGUP_CHECK_MS));
                continue;
            }
            events[i] = event_new(loop.base, fds[i].fd, events_of(&fds[i]), resume, loop.current);
            if (!events[i] || event_add(events[i], NULL) < 0)
                until = 0; /* a regular file, which is always ready */
        }
        suspend_until(until);
        for (size_t i = 0; i < count; i++)
            if (events[i])
                event_free(events[i]);

        int ready = count > 0 ? poll(fds, count, 0) : 0;
        if (ready > 0 || clock_now_ms() >= deadline)
            return MAX(ready, 0);
    }
}

bool fiber_signal_wait(struct fiber_signal *signal, int64_t deadline)
{
    struct fiber *self = loop.current;

    self->signal = signal;
    LIST_INSERT_HEAD(&signal->waiters, self, link);
    do
        suspend_until(deadline);
    while (self->signal && clock_now_ms() < deadline);
    if (!self->signal)
        return true;
    LIST_REMOVE(self, link);
    self->signal = NULL;
    return false;
}

void fiber_signal_raise(struct fiber_signal *signal)
{
    LIST_HEAD(, fiber) oldest_first = {0};
    struct fiber *fiber;

    while ((fiber = LIST_FIRST(&signal->waiters))) {
        LIST_REMOVE(fiber, link);
        LIST_INSERT_HEAD(&oldest_first, fiber, link);
    }
    LIST_FOREACH (fiber, &oldest_first, link) {
        fiber->signal = NULL;
        event_active(fiber->wake, EV_TIMEOUT, 0);
    }
}

struct fiber_lock *fiber_lock(struct fiber_lock *lock)
{
    while (lock->held)
        fiber_signal_wait(&lock->released, NO_DEADLINE);
    lock->held = true;
    return lock;
}

void fiber_unlock(struct fiber_lock *lock)
{
    lock->held = false;
    fiber_signal_raise(&lock->released);
}

void fiber_unlock_at_exit(struct fiber_lock **lock)
{
    fiber_unlock(*lock);
}
