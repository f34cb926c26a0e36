#include "batch/result.h"

#include <string.h>

#include "base/clock.h"

const char *const job_status_names[JOB_STATUS_COUNT] = {
    [JOB_PASSED] = "passed",         [JOB_FAILED] = "failed",   [JOB_TIMED_OUT] = "timed_out",
    [JOB_OOM_KILLED] = "oom_killed", [JOB_CRASHED] = "crashed", [JOB_ERROR] = "error",
};

static void set_status(json_object *result, enum job_status status)
{
    json_put_string(result, "status", job_status_names[status]);
}

json_object *result_new(const struct job *job)
{
    json_object *result = json_object_new_object();

    json_put(result, "id", json_object_get(job->id));
    set_status(result, JOB_ERROR);
    json_put(result, "exit_code", NULL);
    json_put(result, "signal", NULL);
    json_put_string(result, "stdout", "");
    json_put_string(result, "stderr", "");
    json_put_bool(result, "timed_out", false);
    json_put_bool(result, "oom_killed", false);
    json_put_bool(result, "disk_full", false);
    json_put_bool(result, "truncated", false);
    json_put_array(result, "denied");
    json_put_array(result, "would_allow");
    json_put_int(result, "duration_ms", 0);
    json_put(result, "error", NULL);
    json_put_object(result, "collected");
    json_put(result, "checkpoint", NULL);
    json_put_string(result, "digest", job->digest);
    return result;
}

void result_set_outcome(json_object *result, json_object *outcome)
{
    static const char *const keys[] = {"exit_code",  "signal",      "timed_out",
                                       "oom_killed", "disk_full",   "truncated",
                                       "denied",     "would_allow", "duration_ms"};

    for (size_t i = 0; i < ARRAY_SIZE(keys); i++) {
        json_object *value = json_object_object_get(outcome, keys[i]);

        if (value)
            json_put(result, keys[i], json_object_get(value));
    }
    if (json_get_bool(result, "timed_out"))
        set_status(result, JOB_TIMED_OUT);
    else if (json_get_bool(result, "oom_killed"))
        set_status(result, JOB_OOM_KILLED);
    else if (json_get(result, "exit_code", json_type_int) && json_get_int(result, "exit_code") == 0)
        set_status(result, JOB_PASSED);
    else
        set_status(result, JOB_FAILED);
}

static enum job_status blame(enum error_code code)
{
    switch (code) {
    case ERROR_CRASHED:
        return JOB_CRASHED;
    case ERROR_TIMEOUT: /* the guest no longer answers */
        return JOB_TIMED_OUT;
    case ERROR_INVALID:
    case ERROR_DENIED:
    case ERROR_EXISTS:
    case ERROR_TOO_LARGE:
        return JOB_FAILED;
    default:
        return JOB_ERROR;
    }
}

void result_set_failure(json_object *result, const struct error *why)
{
    enum job_status status = blame(why->code);

    set_status(result, status);
    json_put_bool(result, "timed_out", status == JOB_TIMED_OUT);
    json_put_string(result, "error", why->message);
}

enum job_status result_status(json_object *result)
{
    const char *name = json_get_string(result, "status");
    enum job_status status = JOB_PASSED;

    while (status < JOB_STATUS_COUNT && !(name && strcmp(name, job_status_names[status]) == 0))
        status++;
    return status;
}

const char *result_name(json_object *result)
{
    return json_object_get_string(json_object_object_get(result, "id"));
}

void result_explain(json_object *result, struct buffer *out)
{
    json_object *denied = json_get(result, "denied", json_type_array);

    if (json_get_string(result, "error"))
        buffer_printf(out, "%s", json_get_string(result, "error"));
    else if (json_get_bool(result, "timed_out"))
        buffer_printf(out, "stopped after %.1f s",
                      (double)json_get_int(result, "duration_ms") / MS_PER_S);
    else if (json_get_bool(result, "oom_killed"))
        buffer_printf(out, "the sandbox ran out of memory");
    else if (json_get_int(result, "signal"))
        buffer_printf(out, "killed by signal %d", (int)json_get_int(result, "signal"));
    else
        buffer_printf(out, "exit code %d", (int)json_get_int(result, "exit_code"));
    if (json_get_bool(result, "disk_full"))
        buffer_printf(out, "; the sandbox's disk was full");
    if (json_length(denied) > 0)
        buffer_printf(out, "; it was denied %s%s", json_text(json_object_array_get_idx(denied, 0)),
                      json_length(denied) > 1 ? " and other hosts" : "");
}
