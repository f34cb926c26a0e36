/* A sandbox as tools for a model, over the Model Context Protocol. */
#include <errno.h>
#include <math.h>
#include <string.h>
#include <unistd.h>

#include "base/alloc.h"
#include "cli/commands/commands.h"
#include "cli/interrupt.h"
#include "cli/output.h"
#include "cli/progress.h"
#include "client/attach.h"
#include "mcp/server.h"

enum {
    DEFAULT_OUTPUT = 20000,
    SMALLEST_OUTPUT = 200,
    LARGEST_OUTPUT = 16 * MIB,
    DEFAULT_TIMEOUT_MS = 120 * 1000,
    DEFAULT_FORKS = 16,
    PIECE_SIZE = 64 * KIB,
};

static const struct option_spec mcp_options[] = {
    {"sandbox", 0, OPTION_TEXT, "SANDBOX", NULL, "Work in this one, and leave it afterwards"},
    {"timeout", 0, OPTION_SECONDS, "TIME", NULL, "For a call that gives none (default: 2m)"},
    {"max-output", 0, OPTION_COUNT, "BYTES", NULL, "Text in one answer (default: 20000)"},
    {"max-forks", 0, OPTION_COUNT, "N", NULL, "Forks at a time (default: 16)"},
    {0},
};

static const struct option_spec copy_options[] = {
    {"copy", 0, OPTION_LIST, "SRC[:DST]", NULL, "Copy a file or folder in first; may be repeated"},
    {0},
};

struct service {
    struct invocation *call;
    bool has_warned;
};

static int connect_daemon(void *context, struct error *err)
{
    struct service *service = context;
    AUTO_JSON json_object *info =
        attach_daemon(service->call->client, service->call->location, err);

    if (!info) {
        output_note("%s", err->message);
        return error_wrap(err, "Hutch has no daemon, which the user has to put right");
    }
    if (!service->has_warned && strcmp(output_member(info, "isolation"), "emulated") == 0) {
        output_note("sandboxes run under emulation, which is slow and does not contain hostile "
                    "code as hardware does; \"hutch doctor\" says why");
        service->has_warned = true;
    }
    return 0;
}

static int furnish(struct invocation *call, const char *sandbox, struct error *err)
{
    const char *workdir = call_text(call, "workdir");

    if (workdir &&
        !json_object_put(client_call(call->client, err, NULL,
                                     "POST /v1/sandboxes/%s/files/mkdir?path=%s&owner=%s", sandbox,
                                     workdir, call_text(call, "user"))))
        return -1;
    return cp_inputs(call, sandbox, err);
}

static json_object *open_main(void *context, const char *lease, struct error *err)
{
    struct invocation *call = ((struct service *)context)->call;
    const char *existing = call_text(call, "sandbox");
    AUTO_JSON json_object *request = json_object_new_object();
    struct error ignored;

    if (existing)
        return client_call(call->client, err, NULL, "GET /v1/sandboxes/%s", existing);
    options_put(call->options, sandbox_env_options, request);
    json_put_string(request, "lease", lease);

    AUTO_JSON json_object *sandbox = create_from_options(call, request, err);
    const char *id = output_member(sandbox, "id");

    if (sandbox && furnish(call, id, err) < 0) {
        json_object_put(client_call(call->client, &ignored, NULL, "DELETE /v1/sandboxes/%s", id));
        json_cleanup(&sandbox);
    }
    progress_end();
    if (sandbox)
        output_note("the model's sandbox is %s", id);
    else
        output_note("%s", err->message);
    return TAKE(sandbox);
}

/* An option that would be passed over in silence could leave a wider network than was meant. */
static int check_borrowing(const struct invocation *call, struct error *err)
{
    const struct option_spec *const groups[] = {copy_options,    sandbox_env_options,
                                                network_options, source_options,
                                                boot_options,    name_options};

    for (size_t i = 0; call_text(call, "sandbox") && i < ARRAY_SIZE(groups); i++)
        for (const struct option_spec *spec = groups[i]; spec->name; spec++)
            if (json_object_object_get(call->options, spec->name))
                return error_set(err, ERROR_INVALID,
                                 "--%s is for a new sandbox, and --sandbox names one that exists",
                                 spec->name);
    return 0;
}

static int64_t count_or(const struct invocation *call, const char *option, int64_t otherwise)
{
    return json_object_object_get(call->options, option) ? json_get_int(call->options, option)
                                                         : otherwise;
}

static int read_settings(const struct invocation *call, struct tool_settings *settings,
                         struct error *err)
{
    json_object *timeout = json_object_object_get(call->options, "timeout");
    int64_t max_output = count_or(call, "max-output", DEFAULT_OUTPUT);

    if (max_output < SMALLEST_OUTPUT || max_output > LARGEST_OUTPUT)
        return error_set(err, ERROR_INVALID, "--max-output must be from %d to %d", SMALLEST_OUTPUT,
                         LARGEST_OUTPUT);
    *settings = (struct tool_settings){
        .max_output = (size_t)max_output,
        .timeout_ms =
            timeout ? llround(json_object_get_double(timeout) * MS_PER_S) : DEFAULT_TIMEOUT_MS,
        .workdir = call_text(call, "workdir"),
        .user = call_text(call, "user"),
    };
    return check_borrowing(call, err);
}

static void list_option(const struct invocation *call, const char *option, const char *sentence,
                        struct buffer *text)
{
    const char *item;

    for (size_t i = 0; (item = options_item(call->options, option, i)); i++)
        buffer_printf(text, "%s%s%s", i == 0 ? sentence : ", ", item,
                      options_item(call->options, option, i + 1) ? "" : ".");
}

static void write_instructions(const struct invocation *call, bool has_network, struct buffer *text)
{
    buffer_printf(text,
                  "These tools work in a sandbox: a disposable Linux machine, apart from the "
                  "user's own computer and files. It can be saved, rolled back and forked, with "
                  "its running processes. %s",
                  has_network ? "It can reach only the hosts that the user has allowed, and no "
                                "tool changes those."
                              : "It has no network, and no tool can give it one.");
    list_option(call, "allow", " Allowed: ", text);
    list_option(call, "secret",
                " These variables hold placeholders for credentials, which are filled in on the "
                "way to their own hosts: ",
                text);
}

static int send_line(struct bytes line, struct error *err)
{
    return output_raw(STDOUT_FILENO, line, err);
}

static void listen_to_input(struct mcp_server *server, int cancel_fd)
{
    AUTO_FREE uint8_t *piece = alloc_array(1, PIECE_SIZE);

    while (server->failure.code == ERROR_NONE) {
        struct pollfd fds[] = {{STDIN_FILENO, POLLIN, 0}, {cancel_fd, POLLIN, 0}};

        wait_for(fds, ARRAY_SIZE(fds), NO_DEADLINE);

        ssize_t size = fds[1].revents ? 0 : read(STDIN_FILENO, piece, PIECE_SIZE);
        if (size > 0)
            mcp_feed(server, (struct bytes){piece, (size_t)size});
        else if (size == 0 || (errno != EINTR && errno != EAGAIN))
            return;
    }
}

static int serve(struct invocation *call, struct error *err)
{
    AUTO(client_close) struct client steady = client_at(call->client->socket_path);
    AUTO_BUFFER struct buffer instructions = {0};
    struct boxes boxes = {
        .client = &steady,
        .connect = connect_daemon,
        .open_main = open_main,
        .context = &(struct service){.call = call},
        .borrows_main = call_text(call, "sandbox") != NULL,
        .most_forks = (size_t)count_or(call, "max-forks", DEFAULT_FORKS),
    };
    struct mcp_server server = {
        .boxes = &boxes,
        .has_network = boxes.borrows_main || options_item(call->options, "allow", 0) ||
                       options_item(call->options, "secret", 0),
        .send = send_line,
    };

    if (read_settings(call, &server.settings, err) < 0 ||
        (call->client->cancel_fd = interrupt_catch(err)) < 0)
        return -1;
    if (isatty(STDIN_FILENO))
        output_note("waiting for an MCP client on standard input; see \"hutch mcp --help\"");
    write_instructions(call, server.has_network, &instructions);
    server.instructions = buffer_string(&instructions);
    boxes_init(&boxes);
    listen_to_input(&server, call->client->cancel_fd);

    int result = mcp_finish(&server, call->client->cancel_fd, err);
    boxes_close(&boxes);
    return result < 0 && err->code != ERROR_CLOSED ? -1 : 0;
}

const struct command command_mcp = {
    .name = "mcp",
    .summary = "Give a model a sandbox, as an MCP server on standard input and output",
    .details =
        "An agent starts this itself: put the command in its list of MCP servers. The tools\n"
        "run commands and code, read, write and edit files, and checkpoint, roll back and\n"
        "fork. The sandbox is made at the first call, and goes when the agent leaves. The\n"
        "model cannot change its network. No emulated daemon is started: run \"hutch up\".\n",
    .example = "hutch mcp --copy ./project --allow example.com:443",
    .syntax = {.groups = {mcp_options, copy_options, environment_options, network_options,
                          source_options, boot_options, name_options}},
    .run = serve,
    .starts_no_daemon = true,
};
