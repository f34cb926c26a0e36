/* The files that the daemon needs inside the emulated host, which are all that it gets to see. */
#pragma once

#include "config/config.h"

struct program_file {
    char *source; /* on this host */
    char *path;   /* inside */
};

struct programs {
    struct program_file *files;
    size_t count;
};

/* hutchd, its helpers, their shared libraries, and the guests' kernel. `programs` starts zeroed. */
int programs_list(struct programs *programs, const struct config *config, struct error *err);
void programs_free(struct programs *programs);
