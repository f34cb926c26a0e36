#include "batch/workers.h"

#include "base/alloc.h"
#include "batch/patience.h"

enum {
    /* One job can run while another is being forked or removed. */
    JOBS_PER_CPU = 2,
    WIDEST_DEFAULT = 256,
    MOST_ERRORS_IN_A_ROW = 10,
    REMOVAL_TIMEOUT_MS = 60 * 1000,
};

size_t workers_fitting(json_object *info, json_object *sandbox)
{
    json_object *capacity = json_get(info, "capacity", json_type_object);
    int64_t by_cpus =
        JOBS_PER_CPU * json_get_int(capacity, "cpus") / MAX(json_get_int(sandbox, "cpus"), 1);

    /* The daemon admits by what is in use, but each job may go on to take all of its memory. */
    int64_t by_memory = json_get_int(capacity, "available_memory_mib") /
                        MAX(json_get_int(sandbox, "memory_mib"), 1);

    return (size_t)MAX(MIN(MIN(by_cpus, by_memory), WIDEST_DEFAULT), 1);
}

static bool is_cancelled(const struct workers *workers)
{
    return poll(&(struct pollfd){.fd = workers->client->cancel_fd, .events = POLLIN}, 1, 0) > 0;
}

static bool is_over(const struct workers *workers)
{
    return workers->failure.code != ERROR_NONE || is_cancelled(workers);
}

static void give_up(struct workers *workers, const struct error *why)
{
    if (workers->failure.code == ERROR_NONE)
        workers->failure = *why;
}

/* It is not cancelled, or we would not learn what to remove. */
static json_object *ask_for_fork(struct workers *workers, struct client *client,
                                 const struct job *job, struct error *err)
{
    AUTO_JSON json_object *request = json_object_new_object();

    json_put_string(json_put_object(request, "labels"), "hutch.job", job->name);
    client->cancel_fd = -1;

    AUTO_JSON json_object *reply =
        client_call(client, err, request, "POST /v1/sandboxes/%s/fork", workers->base);
    json_object *children = json_get(reply, "sandboxes", json_type_array);

    client->cancel_fd = workers->client->cancel_fd;
    if (reply && json_length(children) == 0)
        error_set(err, ERROR_INTERNAL, "the daemon made no fork");
    return json_length(children) ? json_object_get(json_object_array_get_idx(children, 0)) : NULL;
}

/* Those that are refused queue up, so that only one at a time keeps asking. */
static json_object *make_fork(struct workers *workers, struct client *client, const struct job *job,
                              struct error *err)
{
    struct patience patience = {.running = &workers->running, .on_wait = workers->on_note};
    json_object *sandbox = ask_for_fork(workers, client, job, err);

    if (sandbox || !patience_wait(&patience, client, err))
        return sandbox;

    FIBER_LOCKED(&workers->waiting);
    patience.since_ms = 0;
    while (!is_over(workers) && !(sandbox = ask_for_fork(workers, client, job, err)) &&
           patience_wait(&patience, client, err))
        continue;
    return sandbox;
}

/* What a crashed guest had written to its disk is all that is left of it. */
static void keep(struct workers *workers, struct client *client, const char *sandbox,
                 json_object *result)
{
    AUTO_JSON json_object *checkpoint = NULL;
    struct error err;

    workers->to_keep--;
    if (result_status(result) != JOB_CRASHED ||
        json_object_put(client_call(client, &err, NULL, "POST /v1/sandboxes/%s/restart", sandbox)))
        checkpoint = client_call(client, &err, NULL, "POST /v1/sandboxes/%s/checkpoints", sandbox);
    if (checkpoint) {
        json_put_string(result, "checkpoint", json_get_string(checkpoint, "id"));
    } else if (!is_cancelled(workers)) {
        error_wrap(&err, "keeping job \"%s\"", result_name(result));
        workers->on_note(err.message);
    }
}

/* Even when the run is cancelled. If it fails, the lease still takes the sandbox in the end. */
static void remove_fork(struct client *client, const char *sandbox)
{
    const struct client usual = *client;
    struct patience patience = {0};
    struct error err;

    client->cancel_fd = -1;
    client->deadline = clock_deadline(REMOVAL_TIMEOUT_MS);
    while (!json_object_put(client_call(client, &err, NULL, "DELETE /v1/sandboxes/%s", sandbox)) &&
           patience_wait(&patience, &usual, &err))
        continue;
    client->cancel_fd = usual.cancel_fd;
    client->deadline = usual.deadline;
}

/* Jobs that were in flight together, as at a restart of the daemon, count as one error. */
static void report(struct workers *workers, json_object *result, int64_t began_ns)
{
    struct error err;

    if (is_cancelled(workers))
        return;
    if (result_status(result) != JOB_ERROR) {
        workers->errors_in_a_row = 0;
    } else if (began_ns >= workers->last_error_ns) {
        workers->errors_in_a_row++;
        workers->last_error_ns = clock_now_ns();
    }
    if (workers->errors_in_a_row >= MOST_ERRORS_IN_A_ROW) {
        error_set(&err, ERROR_INTERNAL, "%d jobs in a row could not be run: %s",
                  MOST_ERRORS_IN_A_ROW, json_get_string(result, "error"));
        give_up(workers, &err);
    }
    if (workers->on_result(workers->context, result, &err) < 0)
        give_up(workers, &err);
}

static void report_failed_fork(struct workers *workers, json_object *result, int64_t began_ns,
                               struct error *why)
{
    error_wrap(why, "forking the set-up");
    if (why->code == ERROR_UNAVAILABLE || why->code == ERROR_CAPACITY ||
        why->code == ERROR_NOT_FOUND) {
        give_up(workers, why);
    } else if (!is_over(workers)) {
        json_put_string(result, "error", why->message);
        report(workers, result, began_ns);
    }
}

static void run_job(struct workers *workers, struct client *client, const struct job *job)
{
    AUTO_JSON json_object *result = result_new(job);
    int64_t began_ns = clock_now_ns();
    struct error err;
    AUTO_JSON json_object *sandbox = make_fork(workers, client, job, &err);
    const char *id = json_get_string(sandbox, "id");

    if (!sandbox) {
        report_failed_fork(workers, result, began_ns, &err);
        return;
    }
    workers->running++;
    attempt_run(&(struct attempt){client, id, job, .settings = workers->settings}, result);

    enum job_status status = result_status(result);
    if (status != JOB_PASSED && status != JOB_ERROR && workers->to_keep > 0)
        keep(workers, client, id, result);
    report(workers, result, began_ns);
    remove_fork(client, id);
    workers->running--;
}

static void work(void *argument)
{
    struct workers *workers = argument;
    AUTO(client_close) struct client client = client_at(workers->client->socket_path);
    struct error err;

    client.cancel_fd = workers->client->cancel_fd;
    while (!is_over(workers)) {
        AUTO_JOB struct job job = {0};
        int more = job_file_next(workers->jobs, &job, &err);

        if (more < 0)
            give_up(workers, &err);
        if (more <= 0)
            break;
        run_job(workers, &client, &job);
    }
}

int workers_run(struct workers *workers, struct error *err)
{
    struct fiber_group group = {0};

    for (size_t i = 0; i < workers->width; i++)
        fiber_group_spawn(&group, work, workers);
    fiber_group_wait(&group);
    *err = workers->failure;
    return err->code == ERROR_NONE ? 0 : -1;
}
