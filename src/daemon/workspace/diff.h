/* Review: which files a sandbox has changed, and a patch for those that are text. */
#pragma once

#include "daemon/workspace/workspace.h"

struct diff_request {
    const char *path;
    struct checkpoint *since; /* NULL for the image */
    bool patch;

    /* Root in a guest can forge its agent's answers. This asks only fresh guests, over its disk. */
    bool trusted;
};

/* Returns it as the API shows it. */
json_object *diff_compute(const struct workspace *workspace, const struct diff_request *request,
                          struct error *err);
