/* The QEMU process that is the emulated host. It outlives the hutchd that starts it. */
#pragma once

#include "base/stream.h"
#include "emulator/media.h"

struct qemu {
    const struct config *config;
    char *folder; /* STATE/emulator */
    struct media_images images;
    uint32_t memory_mib;

    struct stream link;
    int pidfd;
};

/* Makes the folder and settles what the host should be like. Call qemu_free() even if it fails. */
int qemu_init(struct qemu *qemu, const struct config *config, struct error *err);
void qemu_free(struct qemu *qemu);

/* Connects to a host that is already running, if there is one. */
bool qemu_attach(struct qemu *qemu);

/* Whether the running host has the memory, disks and init that a new one would get. */
bool qemu_is_current(const struct qemu *qemu);

/* Starts a host and connects to it. It has not booted yet. */
int qemu_launch(struct qemu *qemu, struct error *err);

/* Whether the process has ended by the deadline. */
bool qemu_wait(struct qemu *qemu, int64_t deadline);

void qemu_kill(struct qemu *qemu);

/* Logs the last words of QEMU and of the host's kernel. */
void qemu_report(const struct qemu *qemu);
