/* Finding and running the system's programs that emulation needs. */
#pragma once

#include <sys/types.h>

#include "base/buffer.h"
#include "base/error.h"

enum tool {
    TOOL_QEMU,
    TOOL_MKE2FS,
    TOOL_BUSYBOX
};

/* Returns its path, which the caller frees. The error names the package. */
char *tool_find(enum tool tool, struct error *err);

struct tool_launch {
    const char *const *argv; /* ends with NULL */
    const char *folder;      /* where it runs */
    int output_fd;           /* its stdout and stderr */
    int extra_fd;            /* becomes TOOL_EXTRA_FD; -1 for none */
};

enum {
    TOOL_EXTRA_FD = 3
};

/* The process has a session of its own, and so outlives this one. */
pid_t tool_start(const struct tool_launch *launch, struct error *err);

/* Blocks until it has ended. Any exit status but 0 is an error, which quotes the output. */
int tool_run(const char *const *argv, struct buffer *output, struct error *err);
