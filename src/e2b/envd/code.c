/*
 * The code interpreter's server, on the daemon's cells. As in E2B they run as root, in the default
 * user's folder. Each language has a context of its own name. Any other is described by a file in
 * the guest, so that forks and snapshots have it too.
 */
#include <string.h>
#include <strings.h>

#include "base/alloc.h"
#include "base/id.h"
#include "base/text.h"
#include "e2b/envd/magics.h"
#include "e2b/guest.h"
#include "e2b/router.h"
#include "e2b/turn.h"

#define CONTEXTS_FOLDER "/var/lib/hutch-e2b/contexts"

enum {
    MAX_MAGICS = 100, /* in a cell */
    MAX_LISTED = 1000,
};

/* `set_env` is a cell that takes variables from a file, and `reset_env` one that undoes it. */
static const struct language {
    const char *name;
    const char *alias;
    const char *set_env[2]; /* before and after the file's path */
    const char *reset_env;
} languages[] = {
    {"python",
     "py",
     {"def _hutch_env(path, os=__import__('os'), json=__import__('json')):\n"
      "    with open(path, encoding='utf-8') as file: given = json.load(file)\n"
      "    os.remove(path)\n"
      "    before = {name: os.environ.get(name) for name in given}\n"
      "    os.environ.update(given)\n"
      "    def undo():\n"
      "        for name, value in before.items():\n"
      "            os.environ.pop(name, None)\n"
      "            if value is not None: os.environ[name] = value\n"
      "    return undo\n"
      "_hutch_env = _hutch_env('",
      "')"},
     "globals().pop('_hutch_env')()"},
    {"javascript",
     "js",
     {"globalThis._hutch_env = (path => {\n"
      "  const given = JSON.parse(require('fs').readFileSync(path, 'utf8'));\n"
      "  require('fs').unlinkSync(path);\n"
      "  const before = Object.keys(given).map(name => [name, process.env[name]]);\n"
      "  Object.assign(process.env, given);\n"
      "  return before;\n"
      "})('",
      "'); undefined"},
     "for (const [name, value] of globalThis._hutch_env) {\n"
     "  if (value === undefined) delete process.env[name]; else process.env[name] = value;\n"
     "}\n"
     "delete globalThis._hutch_env; undefined"},
    {"bash", "sh", {NULL, NULL}, NULL}, /* each cell is a command */
};

struct context {
    char *id;
    const struct language *language;
    char *cwd;
};

static void context_free(struct context *context)
{
    free(TAKE(context->id));
    free(TAKE(context->cwd));
}

#define AUTO_CONTEXT AUTO(context_free)

/* ---- Contexts */

static const struct language *find_language(const char *name, struct error *err)
{
    for (size_t i = 0; i < ARRAY_SIZE(languages); i++)
        if (!name || strcasecmp(name, languages[i].name) == 0 ||
            strcasecmp(name, languages[i].alias) == 0)
            return &languages[i];
    error_set(err, ERROR_INVALID,
              "the language \"%.40s\" is not supported by Hutch; use python, javascript or bash",
              name);
    return NULL;
}

/* The one for a language, but in `cwd` if that is set. */
static int default_context(struct e2b_call *call, const char *language, const char *cwd,
                           struct context *context, struct error *err)
{
    if (!(context->language = find_language(language, err)) ||
        !(context->cwd = e2b_path(call, cwd, err)))
        return -1;
    context->id = alloc_string(context->language->name);
    return 0;
}

static char *file_of(const char *id)
{
    return alloc_printf(CONTEXTS_FOLDER "/%s", id);
}

static int find_context(struct e2b_call *call, const char *id, struct context *context,
                        struct error *err)
{
    AUTO_FREE char *path = file_of(id);
    AUTO_BUFFER struct buffer text = {0};
    struct id parsed;

    if (find_language(id, err))
        return default_context(call, id, NULL, context, err);
    if (!id_parse(id, &parsed) ||
        (e2b_guest_read(call->client, call->box.id, path, &text, err) < 0 &&
         err->code == ERROR_NOT_FOUND))
        return error_set(err, ERROR_NOT_FOUND, "there is no context \"%.80s\"", id);

    AUTO_JSON json_object *saved = text.size ? json_parse_object(buffer_bytes(&text), err) : NULL;
    if (!saved || default_context(call, json_get_string(saved, "language"),
                                  json_get_string(saved, "cwd"), context, err) < 0)
        return error_wrap(err, "reading %s", path);
    free(context->id);
    context->id = alloc_string(id);
    return 0;
}

static json_object *describe_context(const struct context *context)
{
    json_object *view = json_object_new_object();

    json_put_string(view, "id", context->id);
    json_put_string(view, "language", context->language->name);
    json_put_string(view, "cwd", context->cwd);
    return view;
}

static int create_context(struct e2b_call *call, struct error *err)
{
    AUTO_CONTEXT struct context context = {0};
    const char *language = NULL, *cwd = NULL;
    const struct field fields[] = {
        {"language", FIELD_STRING, .target = &language},
        {"cwd", FIELD_STRING, .target = &cwd},
        {0},
    };

    if (fields_read(call->body, fields, err) < 0 ||
        default_context(call, language, cwd, &context, err) < 0)
        return -1;
    free(context.id);
    context.id = alloc_string(id_new().text);

    AUTO_FREE char *path = file_of(context.id);
    AUTO_JSON json_object *view = describe_context(&context);
    if (e2b_guest_write(call->client, call->box.id, path, json_text(view), err) < 0)
        return -1;
    return e2b_reply(call, 200, TAKE(view), err);
}

static void add_context(struct e2b_call *call, json_object *list, const char *id)
{
    AUTO_CONTEXT struct context context = {0};
    struct error ignored;

    if (find_context(call, id, &context, &ignored) == 0)
        json_object_array_add(list, describe_context(&context));
}

static int list_contexts(struct e2b_call *call, struct error *err)
{
    AUTO_JSON json_object *listing =
        client_call(call->client, err, NULL, "GET /v1/sandboxes/%s/files/list?path=%s",
                    call->box.id, CONTEXTS_FOLDER);
    json_object *files = json_get(listing, "files", json_type_array);

    if (!listing && err->code != ERROR_NOT_FOUND)
        return -1;

    json_object *list = json_object_new_array();
    add_context(call, list, "python");
    add_context(call, list, "javascript");
    for (size_t i = 0; i < MIN(json_length(files), MAX_LISTED); i++)
        add_context(call, list, json_get_string(json_object_array_get_idx(files, i), "name"));
    return e2b_reply(call, 200, list, err);
}

/* Its interpreter starts with its first cell, so it may have none. */
static int restart_context(struct e2b_call *call, struct error *err)
{
    AUTO_CONTEXT struct context context = {0};

    if (find_context(call, call->parts[0], &context, err) < 0)
        return -1;
    if (e2b_succeeded(client_call(call->client, err, NULL, "DELETE /v1/sandboxes/%s/contexts/%s",
                                  call->box.id, context.id)) == 0)
        return 0;
    return err->code == ERROR_NOT_FOUND ? 0 : -1;
}

static int remove_context(struct e2b_call *call, struct error *err)
{
    AUTO_FREE char *path = file_of(call->parts[0]);
    struct id id;

    if (restart_context(call, err) < 0)
        return -1;
    if (!id_parse(call->parts[0], &id))
        return 0;
    return e2b_succeeded(client_call(call->client, err, NULL,
                                     "DELETE /v1/sandboxes/%s/files?path=%s", call->box.id, path));
}

/* ---- The lines of a reply */

static json_object *new_line(const char *type)
{
    json_object *line = json_object_new_object();

    json_put_string(line, "type", type);
    return line;
}

static int send_output(struct e2b_call *call, json_object *event, struct error *err)
{
    json_object *line = new_line(json_get_string(event, "type"));

    json_put(line, "text", json_object_get(json_get(event, "data", json_type_string)));
    json_put_int(line, "timestamp", clock_wall_ns());
    return e2b_send(call, line, err);
}

/* E2B gives the text of a string without its quotes. */
static int send_result(struct e2b_call *call, json_object *result, struct error *err)
{
    json_object *line = new_line("result");
    const char *text = json_get_string(result, "text");
    size_t length = text ? strlen(text) : 0;

    json_merge(line, result);
    json_object_object_del(line, "main");
    json_put_bool(line, "is_main_result", json_get_bool(result, "main"));
    if (length >= 2 && strchr("'\"", text[0]) && text[length - 1] == text[0])
        json_put(line, "text", json_object_new_string_len(text + 1, (int)length - 2));
    return e2b_send(call, line, err);
}

static int send_error(struct e2b_call *call, const char *name, const char *value,
                      const char *traceback, struct error *err)
{
    json_object *line = new_line("error");

    json_put_string(line, "name", name);
    json_put_string(line, "value", value);
    json_put_string(line, "traceback", traceback);
    return e2b_send(call, line, err);
}

static int send_outcome(struct e2b_call *call, json_object *outcome, struct error *err)
{
    json_object *error = json_get(outcome, "error", json_type_object);
    json_object *code = json_get(outcome, "exit_code", json_type_int);

    if (code)
        return json_object_get_int(code) ? send_error(call, "ExitStatus", json_text(code), "", err)
                                         : 0;
    if (error && send_error(call, json_get_string(error, "name"), json_get_string(error, "message"),
                            json_get_string(error, "traceback"), err) < 0)
        return -1;

    json_object *line = new_line("number_of_executions");
    json_put_int(line, "execution_count", json_get_int(outcome, "execution_count"));
    return e2b_send(call, line, err);
}

/* ---- Cells */

/* Returns the last event. What comes before goes to the client, if `is_shown`. */
static json_object *run(struct e2b_call *call, const struct context *context, const char *code,
                        json_object *env, bool is_shown, struct error *err)
{
    AUTO_JSON json_object *request = json_object_new_object();
    bool is_cell = context->language->reset_env != NULL;

    json_put_string(request, is_cell ? "code" : "command", code);
    if (is_cell) {
        json_put_string(request, "language", context->language->name);
        json_put_string(request, "context", context->id);
    }
    e2b_put_env(request, &call->box, env);
    json_put_string(request, "cwd", context->cwd);
    json_put_string(request, "user", "root");
    json_put_int(request, "timeout_s", 0); /* the client leaves when it has waited long enough */
    json_put_bool(request, "stream", true);

    AUTO_EXCHANGE struct exchange *stream =
        client_open(call->client, err, request, "POST /v1/sandboxes/%s/%s", call->box.id,
                    is_cell ? "code" : "exec");
    for (int result = stream ? 0 : -1; result == 0;) {
        AUTO_JSON json_object *event = exchange_read_event(stream, err);

        if (!event || event_is(event, "done") || event_is(event, "exit"))
            return TAKE(event);
        if (is_shown && event_is(event, "result"))
            result = send_result(call, json_get(event, "result", json_type_object), err);
        else if (is_shown && json_get_string(event, "data"))
            result = send_output(call, event, err);
    }
    return NULL;
}

static json_object *run_with_magics(struct e2b_call *call, const struct context *context,
                                    const char *code, struct error *err)
{
    AUTO_FREE char *present = alloc_string(code);

    for (int count = 0;; count++) {
        AUTO_JSON json_object *outcome = run(call, context, present, NULL, true, err);
        json_object *error = json_get(outcome, "error", json_type_object);
        const char *traceback = json_get_string(error, "traceback");

        /* One with frames was raised by code that has run, and that must not run again. */
        if (!error || count == MAX_MAGICS || context->language != &languages[0] ||
            strcmp(json_get_string(error, "name"), "SyntaxError") != 0 ||
            strstr(traceback, "Traceback (most recent call last)"))
            return TAKE(outcome);

        char *rewritten = e2b_rewrite_magic(present, json_get_int(error, "line"));
        if (!rewritten)
            return TAKE(outcome);
        free(present);
        present = rewritten;
    }
}

/* The values go by a file, since cells are logged. */
static int set_env(struct e2b_call *call, const struct context *context, json_object *env,
                   struct error *err)
{
    const char *const *parts = context->language->set_env;
    AUTO_FREE char *path = alloc_printf("/dev/shm/hutch-e2b-%s", id_new().text);
    AUTO_FREE char *code = alloc_printf("%s%s%s", parts[0], path, parts[1]);

    if (e2b_guest_write(call->client, call->box.id, path, json_text(env), err) < 0)
        return -1;

    AUTO_JSON json_object *outcome = run(call, context, code, NULL, false, err);
    json_object *error = json_get(outcome, "error", json_type_object);
    if (error)
        return error_set(err, ERROR_INVALID, "setting the cell's variables: %s",
                         json_get_string(error, "message"));
    return outcome ? 0 : -1;
}

static json_object *run_cell(struct e2b_call *call, const struct context *context, const char *code,
                             json_object *env, struct error *err)
{
    if (!context->language->reset_env)
        return run(call, context, code, env, true, err);

    /* No other cell may come between a cell and its variables. */
    AUTO_TURN struct e2b_turn *turn = e2b_turn_take("context %s %s", call->box.id, context->id);
    if (!env || json_object_object_length(env) == 0)
        return run_with_magics(call, context, code, err);

    json_object *outcome =
        set_env(call, context, env, err) < 0 ? NULL : run_with_magics(call, context, code, err);
    struct error ignored;
    if (!outcome && err->code != ERROR_CANCELLED && err->code != ERROR_CLOSED)
        return NULL; /* and a sandbox that has been paused is not woken */
    call->client->cancel_fd = -1;
    e2b_succeeded(run(call, context, context->language->reset_env, NULL, false, &ignored));
    return outcome;
}

static int execute(struct e2b_call *call, struct error *err)
{
    AUTO_CONTEXT struct context context = {0};
    const char *code = NULL, *language = NULL, *id = NULL;
    json_object *env = NULL;
    const struct field fields[] = {
        {"code", FIELD_STRING, &code, .required = true},
        {"language", FIELD_STRING, .target = &language},
        {"context_id", FIELD_STRING, .target = &id},
        {"env_vars", FIELD_ENV, .target = &env},
        {0},
    };

    if (fields_read(call->body, fields, err) < 0 ||
        (id ? find_context(call, id, &context, err)
            : default_context(call, language, NULL, &context, err)) < 0 ||
        e2b_attend(call, NULL, err) < 0 || e2b_begin_body(call, "application/json", err) < 0)
        return -1;

    AUTO_JSON json_object *outcome = run_cell(call, &context, code, env, err);
    if (outcome)
        return send_outcome(call, outcome, err);

    /* The SDKs find out from a reply that breaks off that the sandbox has ended. */
    AUTO_BOX struct e2b_box now = {0};
    struct error failure = *err;
    if (e2b_box_find(&now, call->client, call->box.id, err) < 0 || e2b_box_is_paused(&now))
        return -1;
    return send_error(call, "HutchError", failure.message, "", err);
}

const struct e2b_route e2b_code_routes[] = {
    {"POST", "/execute", execute, E2B_LINES, E2B_BODY},
    {"GET", "/contexts", list_contexts, E2B_REST, 0},
    {"POST", "/contexts", create_context, E2B_REST, E2B_BODY},
    {"POST", "/contexts/*/restart", restart_context, E2B_REST, 0},
    {"DELETE", "/contexts/*", remove_context, E2B_REST, 0},
    {0},
};
