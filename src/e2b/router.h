/* Finds out whom a request is for, checks its credentials, and calls its route. */
#pragma once

#include "e2b/call.h"

enum e2b_route_flag {
    E2B_BODY = 1 << 0,    /* it is JSON, and is read first; Connect's always is */
    E2B_SANDBOX = 1 << 1, /* the first "*" is a sandbox, which is found first */
    E2B_KEYLESS = 1 << 2, /* the handler checks a token of its own */
    E2B_ALONE = 1 << 3,   /* with E2B_SANDBOX: it holds that sandbox's turn */
};

/* A table ends with a zeroed route. In a pattern, "*" is one component of the path. */
struct e2b_route {
    const char *method;
    const char *pattern;
    int (*handle)(struct e2b_call *call, struct error *err);
    enum e2b_dialect dialect;
    unsigned flags;
};

extern const struct e2b_route e2b_sandbox_routes[], e2b_listing_routes[], e2b_metrics_routes[],
    e2b_template_routes[], e2b_build_routes[], e2b_process_routes[], e2b_file_routes[],
    e2b_transfer_routes[], e2b_watch_routes[], e2b_code_routes[];

int e2b_dispatch(struct e2b_call *call, struct error *err);

/* Passes the request on to a port of the call's sandbox. */
int e2b_forward(struct e2b_call *call, uint16_t port, struct error *err);
