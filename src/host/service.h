/*
 * Running under a service manager: sd_listen_fds(3), sd_notify(3) and the watchdog. Each is a few
 * lines of a stable protocol, which spares the daemon libsystemd and the libraries behind it.
 * Without a manager, all of these do nothing.
 */
#pragma once

#include "base/error.h"

/*
 * Takes the manager's variables out of the environment, so that no child acts on them. Call it
 * before there are threads. `*listener_fd` is the socket that was passed, or -1.
 */
int service_open(int *listener_fd, struct error *err);

/* Says that the service has started, and how it is doing now. */
void service_report(const char *format, ...) PRINTF_LIKE(1, 2);

/* A fiber that, if there is a watchdog, keeps telling it that the loop still turns. */
void service_keep_alive(void *unused);
