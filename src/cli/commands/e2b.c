/* The server is a program of its own, so that every other command starts without its libraries. */
#include <string.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/install.h"
#include "cli/commands/commands.h"

enum {
    DEFAULT_PORT = 3220,
    OWN_ARGUMENTS = 3,
};

static int serve_e2b(struct invocation *call, struct error *err)
{
    bool has_port = json_get(call->options, "port", json_type_int) || call->count > 0;
    int64_t port = has_port ? json_get_int(call->options, "port") : DEFAULT_PORT;
    AUTO_FREE char *program = install_path("libexec/hutch/hutch-e2b");
    AUTO_FREE char *port_text = alloc_printf("%d", (int)port);
    AUTO_FREE const char **argv = alloc_array(OWN_ARGUMENTS + call->count + 1, sizeof(*argv));

    if (port > UINT16_MAX)
        return error_set(err, ERROR_INVALID, "--port must be at most %d", UINT16_MAX);
    argv[0] = program;
    argv[1] = port_text;
    argv[2] = call_text(call, "key-file") ? call_text(call, "key-file") : "";
    for (size_t i = 0; i < call->count; i++)
        argv[OWN_ARGUMENTS + i] = call->operands[i];
    execv(program, (char **)argv);
    return error_errno(err, "running %s", program);
}

static const struct option_spec e2b_options[] = {
    {"port", 'p', OPTION_COUNT, "PORT", NULL, "On 127.0.0.1: 3220, or any free one with a command"},
    {"key-file", 0, OPTION_PATH, "FILE", NULL, "Holds the API key, and is made if it is missing"},
    {0},
};

const struct command command_e2b = {
    .name = "e2b",
    .operands = "[COMMAND...]",
    .summary = "Serve E2B's protocol, so that its SDKs use Hutch",
    .details =
        "It prints the variables to export, and serves until it is stopped. Given a command, it\n"
        "runs that with the variables set, and exits as that does. The key is kept in e2b.key in\n"
        "your state folder. As in E2B, sandboxes may reach the internet unless they are told\n"
        "otherwise, within the operator's ceiling.\n",
    .example = "hutch e2b -- python agent.py",
    .syntax = {.groups = {e2b_options}, .max_operands = ANY_NUMBER, .command_at = 1},
    .run = serve_e2b,
    .starts_no_daemon = true,
    .passes_status = true,
};
