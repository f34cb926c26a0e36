/* The table of code contexts, and their runners. One cell at a time has a context to itself. */
#pragma once

#include "agent/exchange.h"
#include "agent/process/process.h"

struct language {
    const char *name;
    const char *interpreter;
    const char *runner;
};

struct context {
    char *name;
    const struct language *language;
    _Atomic uint64_t execution_count;

    /* For the cell that has it. */
    int control_fd;  /* -1 while there is no runner */
    uint64_t cloned; /* the value of cells.c's counter at its last cell */

    /* Private. */
    struct observer runner;
    bool busy;
    bool removed;
    unsigned users;
    TAILQ_ENTRY(context) link;
};

#define AUTO_CONTEXT AUTO(context_release)

/* Finds or adds the request's CONTEXT, and waits for its turn until the deadline. */
struct context *context_acquire(const struct exchange *exchange, int64_t deadline,
                                struct error *err);
void context_release(struct context **context);

/* Starts a runner with the request's ENV, CWD and USER, and attaches `observer` from its birth. */
int context_start_runner(struct context *context, const struct exchange *exchange,
                         struct observer *observer, struct error *err);

/* Attaches `observer` to the runner. */
void context_observe(struct context *context, struct observer *observer);

/* Kills the runner and all that it has started. */
void context_end_runner(struct context *context);
