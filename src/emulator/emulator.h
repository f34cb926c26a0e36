/* Running the daemon inside an emulated host, where this one has no usable KVM. */
#pragma once

#include "config/config.h"

/* Where signals arrive, and what reads the config again on SIGHUP and says whether it changed. */
struct signals {
    int fd;
    struct config *config;
    bool (*reload)(struct config *config);
};

/*
 * Called in a fiber, with the state folder locked. Starts the emulated host or finds it running,
 * starts a daemon in it, and relays `listener_fd`'s connections to that. Returns when that daemon
 * has ended after a signal from `signals`: SIGTERM and SIGINT hibernate all sandboxes and stop
 * the emulated host, and SIGUSR1 leaves both running.
 */
int emulator_run(const struct config *config, int listener_fd, const struct signals *signals,
                 struct error *err);

/* Whether all that it needs is installed. The error gives the remedy. */
int emulator_check(struct error *err);
