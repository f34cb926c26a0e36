/* hutch: the command line, a plain client of the API. */
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "base/fiber.h"
#include "base/text.h"
#include "cli/commands/commands.h"
#include "cli/help.h"
#include "cli/output.h"
#include "cli/progress.h"

struct program {
    const struct command *command;
    struct arguments arguments;
    int status;
};

static bool is_one_of(const char *word, const char *one, const char *other)
{
    return strcmp(word, one) == 0 || strcmp(word, other) == 0;
}

/* Otherwise a socket could become "standard output", and receive what a guest prints. */
static void occupy_standard_descriptors(void)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) != fd)
            exit(STATUS_HUTCH_FAILED);
}

static int dispatch(const struct command *command, struct invocation *call, struct error *err)
{
    if (command->run)
        return command->run(call, err);
    for (size_t i = 0; i < call->count; i++) {
        if (command->run_each(call, call->operands[i], err) < 0) {
            output_note("%s", err->message);
            call->status = STATUS_FAILED;
        }
    }
    return 0;
}

static int execute(struct program *program, struct error *err)
{
    AUTO(location_free) struct location location;

    if (location_find(&location, OPERATOR_SOCKET_PATH, err) < 0)
        return -1;

    AUTO(client_close) struct client client = client_at(location.socket_path);
    struct invocation call = {
        .name = program->command->name,
        .options = program->arguments.options,
        .operands = program->arguments.operands,
        .count = program->arguments.count,
        .json = json_get_bool(program->arguments.options, "json"),
        .location = &location,
        .client = &client,
    };

    if ((!program->command->starts_no_daemon && ensure_daemon(&call, err) < 0) ||
        dispatch(program->command, &call, err) < 0 || output_flush(err) < 0)
        return -1;
    program->status = call.status;
    return 0;
}

static void run_in_fiber(void *argument)
{
    struct program *program = argument;
    struct error err;

    if (execute(program, &err) < 0) {
        output_note("%s", err.message);
        program->status = program->command->passes_status ? STATUS_HUTCH_FAILED : STATUS_FAILED;
    }
    progress_end();

    /* A fiber may still be waiting for standard input, so the loop is not wound up. */
    exit(program->status);
}

/* It comes before the command, and goes to the environment, where every client looks for it. */
static int take_owner_option(int *argc, char ***argv, struct error *err)
{
    const char *word = *argc > 1 ? (*argv)[1] : "";
    bool is_joined = text_starts_with(word, "--owner=");

    if (!is_joined && strcmp(word, "--owner") != 0)
        return 0;

    const char *owner = is_joined ? strchr(word, '=') + 1 : (*argv)[2];
    if (!owner || !strchr(owner, ':'))
        return error_set(err, ERROR_INVALID, "--owner needs group:NAME or user:NAME");
    setenv(OWNER_VARIABLE, owner, true);
    *argc -= is_joined ? 1 : 2;
    *argv += is_joined ? 1 : 2;
    return 0;
}

int main(int argc, char **argv)
{
    struct program program = {0};
    struct error err;

    occupy_standard_descriptors();
    if (take_owner_option(&argc, &argv, &err) < 0) {
        output_note("%s", err.message);
        return STATUS_USAGE;
    }
    if (argc < 2) {
        help_overview(stderr);
        return STATUS_USAGE;
    }
    if (is_one_of(argv[1], "--version", "version"))
        return puts("hutch " HUTCH_VERSION) < 0;

    bool wants_help = is_one_of(argv[1], "--help", "-h") || strcmp(argv[1], "help") == 0;
    char **words = argv + 1 + wants_help;
    if (!*words) {
        help_overview(stdout);
        return 0;
    }
    program.command = catalog_find(&words, &err);
    if (!program.command) {
        output_note("%s", err.message);
        return STATUS_USAGE;
    }
    if (!wants_help &&
        arguments_parse(&program.arguments, &program.command->syntax, words, &err) < 0) {
        output_note("%s", err.message);
        help_usage(stderr, program.command);
        fprintf(stderr, "See \"hutch %s --help\".\n", program.command->name);
        return program.command->passes_status ? STATUS_HUTCH_FAILED : STATUS_USAGE;
    }
    if (wants_help || json_get_bool(program.arguments.options, help_option.name))
        help_command(stdout, program.command);
    else
        fiber_run(run_in_fiber, &program);
    return 0;
}
