#include "box.h"

#include <string.h>

#include "base/alloc.h"
#include "base/fiber.h"

/* It does as little as `true`, and has a first byte of output. */
#define TIMED_COMMAND "/bin/echo"
#define TIMED_WORD "answer"

struct box *box_create(struct platform *platform, struct error *err)
{
    return platform->create(platform, BOX_FULL_SNAPSHOTS, err);
}

void box_remove(struct box **box)
{
    if (*box)
        (*box)->platform->remove(*box);
    *box = NULL;
}

void outcome_add(struct outcome *outcome, struct bytes output)
{
    if (outcome->output.size == 0)
        outcome->first_byte_ns = clock_now_ns();
    buffer_append(&outcome->output, output.data, output.size);
}

static void outcome_free(struct outcome *outcome)
{
    buffer_free(&outcome->output);
}

static int succeed(struct box *box, const char *const *argv, struct outcome *outcome,
                   struct error *err)
{
    if (box->platform->run(box, argv, outcome, err) < 0)
        return error_wrap(err, "running %s under %s", argv[0], box->platform->name);
    if (outcome->exit_code != 0)
        return error_set(err, ERROR_INTERNAL, "%s exited with %d under %s: %s", argv[0],
                         outcome->exit_code, box->platform->name, buffer_string(&outcome->output));
    return 0;
}

int box_run(struct box *box, const char *const *argv, struct buffer *output, struct error *err)
{
    AUTO(outcome_free) struct outcome outcome = {0};

    if (succeed(box, argv, &outcome, err) < 0)
        return -1;
    if (output)
        buffer_printf(output, "%s", buffer_string(&outcome.output));
    return 0;
}

int box_answer(struct box *box, int64_t *answered_ns, struct error *err)
{
    AUTO(outcome_free) struct outcome outcome = {0};

    if (succeed(box, ARGV(TIMED_COMMAND, TIMED_WORD), &outcome, err) < 0)
        return -1;
    if (strcmp(buffer_string(&outcome.output), TIMED_WORD "\n") != 0)
        return error_set(err, ERROR_INTERNAL, "%s gave the wrong answer: %s", box->platform->name,
                         buffer_string(&outcome.output));
    *answered_ns = outcome.first_byte_ns;
    return 0;
}

struct boxes boxes_new(size_t count)
{
    return (struct boxes){alloc_array(count, sizeof(struct box *)), count};
}

void boxes_remove(struct boxes *boxes)
{
    while (boxes->count > 0)
        box_remove(&boxes->each[--boxes->count]);
    free(TAKE(boxes->each));
}

struct roll_call {
    struct boxes *boxes;
    struct platform *platform;
    int64_t *answered_ns;
};

static int call_on(void *context, size_t index, struct error *err)
{
    struct roll_call *call = context;
    struct box **box = &call->boxes->each[index];

    if (!*box && !(*box = box_create(call->platform, err)))
        return -1;
    return box_answer(*box, &call->answered_ns[index], err);
}

int boxes_answer(struct boxes *boxes, struct platform *platform, int64_t *answered_ns,
                 struct error *err)
{
    struct roll_call call = {boxes, platform, answered_ns};

    return box_jobs(call_on, &call, boxes->count, boxes->count, err);
}

struct jobs {
    box_job job;
    void *context;
    size_t next;
    size_t count;
    struct error *failure;
    bool failed;
};

static void work(void *argument)
{
    struct jobs *jobs = argument;
    struct error err;

    while (!jobs->failed && jobs->next < jobs->count)
        if (jobs->job(jobs->context, jobs->next++, &err) < 0 && !jobs->failed) {
            *jobs->failure = err;
            jobs->failed = true;
        }
}

int box_jobs(box_job job, void *context, size_t count, size_t width, struct error *err)
{
    struct jobs jobs = {job, context, .count = count, .failure = err};
    struct fiber_group workers = {0};

    for (size_t i = 0; i < width; i++)
        fiber_group_spawn(&workers, work, &jobs);
    fiber_group_wait(&workers);
    return jobs.failed ? -1 : 0;
}
