/* What to run and how: a request turned into all that execve() needs. Parsing starts nothing. */
#pragma once

#include <sys/ioctl.h>

#include "agent/account.h"
#include "base/buffer.h"

/* An array that ends with NULL, and owns its strings. */
struct launch_strings {
    char **items;
    size_t count;
};

struct launch {
    struct launch_strings arguments;
    struct launch_strings environment;
    struct launch_strings programs; /* paths to try, in order */
    bool shell;                     /* arguments[0] is to be whichever of them runs */
    struct account account;
    char *cwd;
    struct winsize terminal; /* no rows: pipes instead */
    bool open_stdin;
    bool unlisted;
    struct buffer input; /* the start of its stdin */
    int control_fd;      /* borrowed, and becomes descriptor 3; or -1 */
    uint64_t log_limit;
    int64_t deadline;
    struct buffer description; /* the fields of its process record that never change */
};

#define AUTO_LAUNCH AUTO(launch_free)

/* Reads the fields of AGENT_PROCESS_START, but for the time-out. `launch` starts zeroed. */
int launch_parse(struct bytes request, struct launch *launch, struct error *err);

/* Reads ROWS and COLUMNS. */
int launch_parse_terminal(struct bytes request, struct winsize *size, struct error *err);

void launch_free(struct launch *launch);
