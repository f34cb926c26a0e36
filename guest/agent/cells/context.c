#include "agent/cells/context.h"

#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/socket.h>

#include "agent/cells/cells.h"
#include "agent/workload.h"
#include "base/alloc.h"
#include "base/fd.h"

enum {
    MOST_CONTEXTS = 64,
    LONGEST_CONTEXT_NAME = 255,
    /* A cell's own output is never lost. This bounds what comes between cells. */
    RUNNER_LOG_LIMIT = 4 * KIB,
};

static const struct language languages[] = {
    {"python", "python3", "python.py"},
    {"javascript", "node", "javascript.js"},
};

/* The lock guards the list, and the private part of each context. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t released = PTHREAD_COND_INITIALIZER;
static TAILQ_HEAD(, context) contexts = TAILQ_HEAD_INITIALIZER(contexts);
static size_t context_count;

static void unlock(pthread_mutex_t **mutex)
{
    pthread_mutex_unlock(*mutex);
}

#define CONTEXTS_LOCKED                                                                            \
    AUTO(unlock)                                                                                   \
    __attribute__((unused)) pthread_mutex_t *held_lock = (pthread_mutex_lock(&lock), &lock)

static const struct language *find_language(const char *name, struct error *err)
{
    for (size_t i = 0; i < ARRAY_SIZE(languages); i++)
        if (!name || strcmp(languages[i].name, name) == 0)
            return &languages[i];
    error_set(err, ERROR_INVALID, "there is no language \"%s\"; use python or javascript", name);
    return NULL;
}

static struct context *find(const char *name)
{
    struct context *context;

    TAILQ_FOREACH (context, &contexts, link)
        if (strcmp(context->name, name) == 0)
            return context;
    return NULL;
}

static struct context *find_or_add(const char *name, const struct language *language,
                                   struct error *err)
{
    struct context *context = find(name);

    if (context && context->language == language)
        return context;
    if (context) {
        error_set(err, ERROR_CONFLICT, "the context \"%s\" runs %s; choose another name", name,
                  context->language->name);
    } else if (strlen(name) > LONGEST_CONTEXT_NAME) {
        error_set(err, ERROR_INVALID, "a context's name has at most %d bytes",
                  LONGEST_CONTEXT_NAME);
    } else if (context_count == MOST_CONTEXTS) {
        error_set(err, ERROR_CAPACITY, "a sandbox has at most %d contexts; remove one",
                  MOST_CONTEXTS);
    } else {
        context = NEW(struct context);
        context->name = alloc_string(name);
        context->language = language;
        context->control_fd = -1;
        TAILQ_INSERT_TAIL(&contexts, context, link);
        context_count++;
        return context;
    }
    return NULL;
}

static void kill_runner(struct context *context)
{
    if (context->runner.process)
        observer_signal(&context->runner, SIGKILL, REACH_TREE);
    observer_detach(&context->runner);
}

static void unlist(struct context *context)
{
    context->removed = true;
    TAILQ_REMOVE(&contexts, context, link);
    context_count--;
}

/* A context whose runner never ran a cell leaves no trace. */
static void drop_user(struct context *context)
{
    if (--context->users > 0)
        return;
    if (!context->removed && context->execution_count == 0)
        unlist(context);
    if (context->removed) {
        kill_runner(context);
        fd_close(&context->control_fd);
        free(context->name);
        free(context);
    }
}

static int await_turn(struct context *context, int64_t deadline, struct error *err)
{
    const struct timespec until = {deadline / MS_PER_S, deadline % MS_PER_S * NS_PER_MS};

    while (context->busy)
        if (pthread_cond_clockwait(&released, &lock, CLOCK_MONOTONIC, &until) != 0)
            return error_set(err, ERROR_CONFLICT,
                             "the context \"%s\" is still running another cell", context->name);
    if (context->removed)
        return error_set(err, ERROR_CONFLICT, "the context \"%s\" was removed", context->name);
    context->busy = true;
    return 0;
}

struct context *context_acquire(const struct exchange *exchange, int64_t deadline,
                                struct error *err)
{
    const struct language *language =
        find_language(exchange_string(exchange, AGENT_FIELD_LANGUAGE), err);
    const char *name = exchange_string(exchange, AGENT_FIELD_CONTEXT);
    struct context *context;
    CONTEXTS_LOCKED;

    if (!language || !(context = find_or_add(name ? name : language->name, language, err)))
        return NULL;
    context->users++;
    if (await_turn(context, deadline, err) < 0) {
        drop_user(context);
        return NULL;
    }
    return context;
}

void context_release(struct context **context)
{
    if (!*context)
        return;

    CONTEXTS_LOCKED;
    (*context)->busy = false;
    drop_user(TAKE(*context));
    pthread_cond_broadcast(&released);
}

static void build_request(const struct language *language, struct bytes cell,
                          struct buffer *request)
{
    AUTO_FREE char *runner = alloc_printf("%s/%s", workload.runners, language->runner);

    wire_put_string(request, AGENT_FIELD_ARGUMENT, language->interpreter);
    wire_put_string(request, AGENT_FIELD_ARGUMENT, runner);
    wire_put_u64(request, AGENT_FIELD_UNLISTED, true);
    wire_put_u64(request, AGENT_FIELD_LOG_LIMIT, RUNNER_LOG_LIMIT);
    for (struct wire_field field; wire_next(&cell, &field);)
        if (field.tag == AGENT_FIELD_ENV || field.tag == AGENT_FIELD_CWD ||
            field.tag == AGENT_FIELD_USER)
            wire_put(request, field.tag, field.value.data, field.value.size);
}

static int launch_runner(struct context *context, struct launch *launch, struct observer *observer,
                         struct error *err)
{
    int ends[2];

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return error_errno(err, "making a socket for the runner");

    AUTO_FD int ours = ends[0];
    AUTO_FD int theirs = launch->control_fd = ends[1];
    if (fd_set_nonblocking(ours, err) < 0 || supervisor_start(launch, observer, err) < 0)
        return -1;
    context->control_fd = fd_take(&ours);
    return 0;
}

int context_start_runner(struct context *context, const struct exchange *exchange,
                         struct observer *observer, struct error *err)
{
    AUTO_BUFFER struct buffer request = {0};
    AUTO_LAUNCH struct launch launch = {0};

    build_request(context->language, exchange->request, &request);
    if (launch_parse(buffer_bytes(&request), &launch, err) < 0 ||
        launch_runner(context, &launch, observer, err) < 0)
        return -1;

    CONTEXTS_LOCKED;
    context->runner =
        (struct observer){.wake_fd = -1, .offsets = {OBSERVER_IGNORES, OBSERVER_IGNORES}};
    observer_join(&context->runner, observer);
    if (context->removed)
        observer_signal(observer, SIGKILL, REACH_TREE);
    return 0;
}

void context_observe(struct context *context, struct observer *observer)
{
    observer_join(observer, &context->runner);
}

void context_end_runner(struct context *context)
{
    CONTEXTS_LOCKED;
    kill_runner(context);
    fd_close(&context->control_fd);
}

int serve_context_list(struct exchange *exchange, struct error *err)
{
    struct buffer *queue = &exchange->queue;
    const struct context *context;
    CONTEXTS_LOCKED;

    (void)err;
    TAILQ_FOREACH (context, &contexts, link) {
        size_t frame = wire_begin(queue, AGENT_ITEM);

        wire_put_string(queue, AGENT_FIELD_CONTEXT, context->name);
        wire_put_string(queue, AGENT_FIELD_LANGUAGE, context->language->name);
        wire_put_u64(queue, AGENT_FIELD_EXECUTION_COUNT, context->execution_count);
        wire_end(queue, frame);
    }
    return 0;
}

int serve_context_remove(struct exchange *exchange, struct error *err)
{
    const char *name = exchange_string(exchange, AGENT_FIELD_CONTEXT);
    CONTEXTS_LOCKED;
    struct context *context = name ? find(name) : NULL;

    if (!context)
        return error_set(err, ERROR_NOT_FOUND, "there is no context \"%s\"", name ? name : "");

    /* A cell that is running sees its runner die, and the last user frees the context. */
    if (context->runner.process)
        observer_signal(&context->runner, SIGKILL, REACH_TREE);
    unlist(context);
    context->users++;
    drop_user(context);
    return 0;
}
