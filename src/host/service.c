#include "host/service.h"

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/text.h"
#include "base/wait.h"

enum {
    FIRST_PASSED_FD = 3,
    PINGS_PER_PERIOD = 4,
    US_PER_MS = 1000,
};

static struct {
    struct sockaddr_un address;
    socklen_t address_size; /* 0 without a manager */
    int64_t ping_ms;        /* 0 without a watchdog */
} manager;

/* 0 if the variable is not a number. */
static uint64_t take_number(const char *name)
{
    const char *text = getenv(name);
    uint64_t number;

    if (!text || !text_parse_u64(text, &number))
        number = 0;
    unsetenv(name);
    return number;
}

static void take_address(void)
{
    const char *path = getenv("NOTIFY_SOCKET");
    size_t length = path ? strlen(path) : 0;

    manager.address_size = 0;
    if (length > 1 && length <= sizeof(manager.address.sun_path) && strchr("/@", path[0])) {
        manager.address.sun_family = AF_UNIX;
        memcpy(manager.address.sun_path, path, length);
        if (path[0] == '@')
            manager.address.sun_path[0] = '\0';
        manager.address_size = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + length);
    }
    unsetenv("NOTIFY_SOCKET");
}

static void take_watchdog(void)
{
    uint64_t watched = take_number("WATCHDOG_PID");
    uint64_t period_us = take_number("WATCHDOG_USEC");

    manager.ping_ms = 0;
    if (period_us > 0 && (watched == 0 || watched == (uint64_t)getpid()))
        manager.ping_ms = MAX((int64_t)(period_us / US_PER_MS / PINGS_PER_PERIOD), 1);
}

static bool has_option(int fd, int name, int expected)
{
    int value;
    socklen_t size = sizeof(value);

    return getsockopt(fd, SOL_SOCKET, name, &value, &size) == 0 && value == expected;
}

static int take_listener(int *listener_fd, struct error *err)
{
    uint64_t receiver = take_number("LISTEN_PID");
    uint64_t count = take_number("LISTEN_FDS");
    const int fd = FIRST_PASSED_FD;

    unsetenv("LISTEN_FDNAMES");
    *listener_fd = -1;
    if (receiver != (uint64_t)getpid() || count == 0)
        return 0;

    /* Callers are known by their peer credentials, which only a Unix socket has. */
    if (count != 1 || !has_option(fd, SO_DOMAIN, AF_UNIX) ||
        !has_option(fd, SO_TYPE, SOCK_STREAM) || !has_option(fd, SO_ACCEPTCONN, true))
        return error_set(err, ERROR_INVALID,
                         "the service manager must pass one listening Unix socket; give "
                         "hutchd.socket one ListenStream= with a path, and Accept=no");
    if (fcntl(fd, F_SETFD, FD_CLOEXEC) < 0)
        return error_errno(err, "taking the service manager's socket");
    *listener_fd = fd;
    return fd_set_nonblocking(fd, err);
}

int service_open(int *listener_fd, struct error *err)
{
    take_address();
    take_watchdog();
    return take_listener(listener_fd, err);
}

/* A manager that is too busy to take the message now is waited for, but not by the whole loop. */
static void notify(struct bytes message)
{
    if (manager.address_size == 0)
        return;

    AUTO_FD int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd >= 0 && connect(fd, (struct sockaddr *)&manager.address, manager.address_size) == 0)
        while (send(fd, message.data, message.size, MSG_NOSIGNAL) < 0 && errno == EAGAIN)
            wait_for_fd(fd, POLLOUT, NO_DEADLINE);
}

void service_report(const char *format, ...)
{
    AUTO_BUFFER struct buffer message = {0};
    char status[KIB];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(status, sizeof(status), format, arguments);
    va_end(arguments);

    /* A line break in it would begin another assignment. */
    buffer_printf(&message, "READY=1\nSTATUS=");
    text_append_printable(&message, bytes_of_string(status));
    notify(buffer_bytes(&message));
}

void service_keep_alive(void *unused)
{
    (void)unused;
    while (manager.ping_ms > 0) {
        notify(bytes_of_string("WATCHDOG=1"));
        wait_ms(manager.ping_ms);
    }
}
