#include "batch/base.h"

#include "base/alloc.h"
#include "batch/python.h"

static const char *id_of(const struct base *base)
{
    return json_get_string(base->sandbox, "id");
}

static int run_step(const struct base *base, struct job job, bool is_rehearsal, struct error *err)
{
    const char *what = is_rehearsal ? "warm-up" : job.code ? "code" : "command";
    AUTO_JSON json_object *result = result_new(&job);
    AUTO_BUFFER struct buffer why = {0};

    job.timeout_ms = base->timeout_ms;
    attempt_run(&(struct attempt){base->client, id_of(base), &job, base->settings, is_rehearsal,
                                  base->on_output},
                result);
    if (result_status(result) == JOB_PASSED)
        return 0;
    result_explain(result, &why);
    return error_set(err, ERROR_INVALID, "the set-up's %s failed: %s", what, buffer_string(&why));
}

/* Takes `code` over. */
static int run_cell(const struct base *base, char *code, struct error *err)
{
    AUTO_JSON json_object *request = json_object_new_object();

    json_put_string(request, "code", code);
    json_put_string(request, "cwd", base->settings->workdir);
    json_put_string(request, "user", base->settings->user);
    free(code);

    AUTO_JSON json_object *reply =
        client_call(base->client, err, request, "POST /v1/sandboxes/%s/code", id_of(base));
    json_object *error = json_get(reply, "error", json_type_object);

    if (error)
        error_set(err, ERROR_INVALID, "%s: %s", json_get_string(error, "name"),
                  json_get_string(error, "message"));
    return reply && !error ? 0 : error_wrap(err, "preparing Python");
}

/* What a program that started now would have: the placeholders of secrets, and whom to trust. */
static json_object *read_fresh_env(const struct base *base, struct error *err)
{
    AUTO_JSON json_object *request = json_object_new_object();

    json_put_string(request, "command",
                    "exec python3 -c 'import json, os; print(json.dumps(dict(os.environ)))'");
    json_put_string(request, "user", base->settings->user);

    AUTO_JSON json_object *reply =
        client_call(base->client, err, request, "POST /v1/sandboxes/%s/exec", id_of(base));
    const char *text = json_get_string(reply, "stdout");
    json_object *env = text ? json_parse_object(bytes_of_string(text), err) : NULL;

    if (!env)
        error_wrap(err, "reading the jobs' environment");
    return env;
}

/* The interpreter took its environment when it started, under the set-up's network. */
static int close_python(const struct base *base, struct error *err)
{
    json_object *network = json_get(base->sandbox, "network", json_type_object);
    AUTO_JSON json_object *env = NULL;

    if (json_object_object_length(base->job_network) > 0 && !(env = read_fresh_env(base, err)))
        return -1;
    return run_cell(base, python_closing(json_get(network, "secrets", json_type_array), env), err);
}

int base_prepare(const struct base *base, struct error *err)
{
    json_object *env = json_get(base->sandbox, "env", json_type_object);
    bool has_python = base->needs_python || base->code || base->warm_up;

    if ((base->command && run_step(base, (struct job){.command = base->command}, false, err) < 0) ||
        (has_python && run_cell(base, python_opening(env, base->settings->workdir), err) < 0) ||
        (base->code && run_step(base, (struct job){.code = base->code}, false, err) < 0))
        return -1;

    AUTO_JSON json_object *policy = client_call(base->client, err, base->job_network,
                                                "PUT /v1/sandboxes/%s/network", id_of(base));
    if (!policy)
        return error_wrap(err, "the jobs' network");
    if ((has_python && close_python(base, err) < 0) ||
        (base->warm_up && run_step(base, (struct job){.code = base->warm_up}, true, err) < 0))
        return -1;

    AUTO_JSON json_object *resting =
        client_call(base->client, err, NULL, "POST /v1/sandboxes/%s/hibernate", id_of(base));
    return resting ? 0 : error_wrap(err, "saving the set-up");
}
