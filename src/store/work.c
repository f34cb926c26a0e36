#include "store/work.h"

#include "base/fiber.h"

enum {
    MAX_SLOW_STEPS = 8
};

struct call {
    work_step step;
    void *argument;
    struct error *err;
    int result;
};

static struct {
    int steps;
    int slow_steps;
    struct fiber_signal finished;
} running;

static void run_call(void *argument)
{
    struct call *call = argument;

    call->result = call->step(call->argument, call->err);
}

int work_quick(work_step step, void *argument, struct error *err)
{
    struct call call = {.step = step, .argument = argument, .err = err};

    running.steps++;
    fiber_offload(run_call, &call);
    running.steps--;
    fiber_signal_raise(&running.finished);
    return call.result;
}

int work_slow(work_step step, void *argument, struct error *err)
{
    while (running.slow_steps == MAX_SLOW_STEPS)
        fiber_signal_wait(&running.finished, NO_DEADLINE);

    running.slow_steps++;
    int result = work_quick(step, argument, err);
    running.slow_steps--;
    return result;
}

void work_drain(void)
{
    while (running.steps > 0)
        fiber_signal_wait(&running.finished, NO_DEADLINE);
}
