/* hutch-e2b PORT KEY_FILE [COMMAND...]: what `hutch e2b` becomes. An empty KEY_FILE is the default.
 */
#include <errno.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fiber.h"
#include "base/text.h"
#include "client/attach.h"
#include "e2b/control/metrics.h"
#include "e2b/control/network.h"
#include "e2b/keys.h"
#include "e2b/server.h"

enum {
    STATUS_USAGE = 2,
    STATUS_HUTCH_FAILED = 125,
    STATUS_CANNOT_RUN = 126,
    STATUS_NOT_FOUND = 127,
    STATUS_SIGNALLED = 128,
};

struct program {
    struct e2b_server server;
    const char *key_path;
    char **command;
    sigset_t signals;
};

/* E2B_DOMAIN and E2B_DEBUG are for safety: with these, nothing leads an SDK anywhere else. */
static json_object *list_variables(const struct e2b_server *server)
{
    json_object *variables = json_object_new_object();
    AUTO_FREE char *url = alloc_printf("http://127.0.0.1:%u", server->port);
    AUTO_FREE char *domain = alloc_printf("localhost:%u", server->port);

    json_put_string(variables, "E2B_API_KEY", server->key);
    json_put_string(variables, "E2B_API_URL", url);
    json_put_string(variables, "E2B_SANDBOX_URL", url);
    json_put_string(variables, "E2B_DOMAIN", domain);
    json_put_string(variables, "E2B_DEBUG", "false");
    return variables;
}

static int make_output_private(struct error *err)
{
    struct stat status;

    if (fstat(STDOUT_FILENO, &status) == 0 && S_ISREG(status.st_mode) &&
        status.st_mode & (S_IRWXG | S_IRWXO) && fchmod(STDOUT_FILENO, status.st_mode & S_IRWXU) < 0)
        return error_errno(err, "making the file that the API key is printed to private");
    return 0;
}

static int publish_variables(const struct program *program, struct error *err)
{
    AUTO_JSON json_object *variables = list_variables(&program->server);

    if (!*program->command && make_output_private(err) < 0)
        return -1;
    json_object_object_foreach (variables, name, value) {
        if (*program->command)
            setenv(name, json_object_get_string(value), true);
        else
            printf("export %s=%s\n", name, json_object_get_string(value));
    }
    if (fflush(stdout) != 0)
        return error_errno(err, "printing the variables");
    if (!*program->command)
        fprintf(stderr, "hutch: serving E2B's protocol on 127.0.0.1:%u, until Ctrl-C\n",
                program->server.port);
    return 0;
}

static pid_t start_command(char **command)
{
    posix_spawnattr_t attributes;
    sigset_t none;
    pid_t pid;

    sigemptyset(&none);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
    errno = posix_spawnp(&pid, *command, NULL, &attributes, command, environ);
    if (errno == 0)
        return pid;

    int status = errno == ENOENT ? STATUS_NOT_FOUND : STATUS_CANNOT_RUN;
    fprintf(stderr, "hutch: cannot run %s: %s\n", *command, strerror(errno));
    exit(status);
}

/* The command may need the server to clean up after a signal, so it is the one that ends first. */
static int await_end(int signal_fd, pid_t child)
{
    struct signalfd_siginfo caught;
    int status;

    while (wait_for_fd(signal_fd, POLLIN, NO_DEADLINE)) {
        if (read(signal_fd, &caught, sizeof(caught)) != sizeof(caught))
            continue;
        if (child == 0 && caught.ssi_signo != SIGCHLD)
            break;
        if (child != 0 && waitpid(child, &status, WNOHANG) == child)
            return WIFSIGNALED(status) ? STATUS_SIGNALLED + WTERMSIG(status) : WEXITSTATUS(status);
        /* One from the terminal has reached the command already. */
        if (caught.ssi_signo != SIGCHLD && caught.ssi_code != SI_KERNEL)
            kill(child, (int)caught.ssi_signo);
    }
    return 0;
}

/* Each open stream takes four descriptors. The command has been started with the old limit. */
static void raise_descriptor_limit(void)
{
    struct rlimit limit;

    if (getrlimit(RLIMIT_NOFILE, &limit) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit.rlim_max, limit.rlim_max});
}

static int find_daemon(struct location *location, struct error *err)
{
    if (location_find(location, OPERATOR_SOCKET_PATH, err) < 0)
        return -1;

    AUTO(client_close) struct client client = client_at(location->socket_path);
    AUTO_JSON json_object *info = attach_daemon(&client, location, err);
    if (!info)
        return -1;
    if (strcmp(json_get_string(info, "isolation"), "emulated") == 0)
        fprintf(stderr, "hutch: sandboxes run under emulation, which is slow and does not contain "
                        "hostile code as hardware does; \"hutch doctor\" says why\n");
    return 0;
}

static char *load_key(const char *path, const struct location *location, struct error *err)
{
    if (*path)
        return e2b_key_load(path, err);
    if (!location->state_dir) {
        error_set(err, ERROR_INVALID, "this user has no home to keep a key in; give --key-file");
        return NULL;
    }

    AUTO_FREE char *usual = alloc_printf("%s/e2b.key", location->state_dir);
    return e2b_key_load(usual, err);
}

/* An admin would otherwise see everyone's templates, and start from whatever another called "base".
 */
static void act_for_one_owner(void)
{
    AUTO_FREE char *self = alloc_printf("user:%u", geteuid());
    const char *chosen = getenv(OWNER_VARIABLE);

    if (!chosen || *chosen == '\0')
        setenv(OWNER_VARIABLE, self, true);
}

static void run(void *argument)
{
    struct program *program = argument;
    struct e2b_server *server = &program->server;
    int signal_fd = signalfd(-1, &program->signals, SFD_NONBLOCK | SFD_CLOEXEC);
    static struct location location;
    struct error err;

    if ((signal_fd < 0 && error_errno(&err, "waiting for signals") < 0) ||
        find_daemon(&location, &err) < 0 ||
        !(server->key = load_key(program->key_path, &location, &err)) ||
        e2b_server_listen(server, &err) < 0 || publish_variables(program, &err) < 0) {
        fprintf(stderr, "hutch: %s\n", err.message);
        exit(STATUS_HUTCH_FAILED);
    }
    server->socket_path = location.socket_path;

    pid_t child = *program->command ? start_command(program->command) : 0;
    act_for_one_owner();
    raise_descriptor_limit();
    fiber_spawn(e2b_server_accept, server);
    fiber_spawn(e2b_metrics_collect, server);
    fiber_spawn(e2b_network_tidy, server);
    exit(await_end(signal_fd, child));
}

int main(int argc, char **argv)
{
    const int signals[] = {SIGINT, SIGTERM, SIGCHLD};
    struct program program = {0};
    uint64_t port;

    if (argc < 3 || !text_parse_u64(argv[1], &port) || port > UINT16_MAX) {
        fprintf(stderr, "hutch-e2b is started by \"hutch e2b\"\n");
        return STATUS_USAGE;
    }
    program.server.port = (uint16_t)port;
    program.key_path = argv[2];
    program.command = argv + 3;
    sigemptyset(&program.signals);
    for (size_t i = 0; i < ARRAY_SIZE(signals); i++)
        sigaddset(&program.signals, signals[i]);
    signal(SIGCHLD, SIG_DFL);
    sigprocmask(SIG_BLOCK, &program.signals, NULL);
    fiber_run(run, &program);
    return 0;
}
