#include <fcntl.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/unix.h"
#include "host/service.h"
#include "in_fiber.h"

enum {
    PASSED_FD = 3,
    PATIENCE_MS = 10000
};

static struct error err;

static void set_up_and_run(void *test)
{
    ((void (*)(void))test)();
}

static void set_own_pid(const char *variable)
{
    AUTO_FREE char *pid = alloc_printf("%d", getpid());

    setenv(variable, pid, 1);
}

/* An abstract socket, as systemd uses in containers. */
static int open_manager(void)
{
    AUTO_FREE char *name = alloc_printf("@hutch-test-%d", getpid());
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    int fd = socket(AF_UNIX, SOCK_DGRAM, 0);
    int listener_fd;

    memcpy(address.sun_path + 1, name + 1, strlen(name + 1));
    assert_int_equal(bind(fd, (struct sockaddr *)&address,
                          (socklen_t)(offsetof(struct sockaddr_un, sun_path) + strlen(name))),
                     0);
    setenv("NOTIFY_SOCKET", name, 1);
    assert_ok(service_open(&listener_fd, &err), &err);
    assert_int_equal(listener_fd, -1);
    assert_null(getenv("NOTIFY_SOCKET"));
    return fd;
}

static void assert_told(int manager, const char *expected)
{
    char message[KIB] = "";

    assert_true(wait_for_fd(manager, POLLIN, clock_deadline(PATIENCE_MS)));
    assert_true(read(manager, message, sizeof(message) - 1) > 0);
    assert_string_equal(message, expected);
}

static void a_status_cannot_add_an_assignment(void)
{
    AUTO_FD int manager = open_manager();

    service_report("bad %s", "line\nMAINPID=1");
    assert_told(manager, "READY=1\nSTATUS=bad line\\nMAINPID=1");
}

static void the_watchdog_is_told_again_and_again(void)
{
    struct fiber_group pinger = {0};
    int listener_fd;

    setenv("WATCHDOG_USEC", "8000", 1);
    set_own_pid("WATCHDOG_PID");

    AUTO_FD int manager = open_manager();
    fiber_group_spawn(&pinger, service_keep_alive, NULL);
    for (int i = 0; i < 3; i++)
        assert_told(manager, "WATCHDOG=1");

    /* Another process's watchdog is none of ours, so the fiber ends. */
    fd_close(&manager);
    setenv("WATCHDOG_USEC", "8000", 1);
    setenv("WATCHDOG_PID", "1", 1);
    assert_ok(service_open(&listener_fd, &err), &err);
    fiber_group_wait(&pinger);
}

/* Returns the descriptor that was taken, -1 for none, or -2 for a refusal. */
static int pass(int fd, const char *count, bool to_us)
{
    AUTO_FD int original = fcntl(fd, F_DUPFD, PASSED_FD + 1);
    AUTO_FD int displaced = fcntl(PASSED_FD, F_DUPFD, PASSED_FD + 1);
    int taken;

    dup2(original, PASSED_FD);
    setenv("LISTEN_FDS", count, 1);
    setenv("LISTEN_PID", "1", 1);
    if (to_us)
        set_own_pid("LISTEN_PID");
    if (service_open(&taken, &err) < 0)
        taken = -2;
    assert_null(getenv("LISTEN_FDS"));
    assert_int_equal(fcntl(PASSED_FD, F_GETFD), taken >= 0 ? FD_CLOEXEC : 0);
    dup2(displaced, PASSED_FD);
    return taken;
}

static void only_one_listening_unix_stream_is_taken(void **state)
{
    AUTO_FREE char *path = alloc_printf("%s/socket", test_folder());
    AUTO_FD int stream = unix_listen(path, SOCK_STREAM, &err);
    AUTO_FD int connection = unix_connect(path, SOCK_STREAM, &err);
    AUTO_FD int packets = unix_listen(path, SOCK_SEQPACKET, &err);
    AUTO_FD int tcp = socket(AF_INET, SOCK_STREAM, 0);

    (void)state;
    assert_int_equal(pass(stream, "1", true), PASSED_FD);
    assert_int_equal(pass(stream, "1", false), -1);
    assert_int_equal(pass(stream, "2", true), -2);
    assert_int_equal(pass(connection, "1", true), -2);
    assert_int_equal(pass(packets, "1", true), -2);
    assert_int_equal(pass(tcp, "1", true), -2);
    assert_error(&err, ERROR_INVALID, "ListenStream=");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        IN_FIBER(a_status_cannot_add_an_assignment),
        IN_FIBER(the_watchdog_is_told_again_and_again),
        cmocka_unit_test(only_one_listening_unix_stream_is_taken),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
