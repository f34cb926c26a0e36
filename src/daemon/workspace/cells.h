/* Code cells: Python or JavaScript in a context whose variables persist, as in a notebook. */
#pragma once

#include "daemon/workspace/output.h"
#include "daemon/workspace/workspace.h"

struct cell {
    const char *code;
    const char *language;
    const char *context_name;
    struct guest_context context; /* counts only when the context starts */
    int64_t timeout_ms;           /* 0 for none */
    struct output *output;

    /* Is given each result as the API shows it, and takes it over. */
    int (*on_result)(struct cell *cell, json_object *result, struct error *err);
};

/* Returns the outcome as the API shows it. A cell that raises an exception is no error. */
json_object *cell_run(const struct workspace *workspace, struct cell *cell, struct error *err);

json_object *cell_list_contexts(const struct workspace *workspace, struct error *err);
int cell_remove_context(const struct workspace *workspace, const char *name, struct error *err);
