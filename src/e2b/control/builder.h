/*
 * Builds a template as E2B does: its steps run in a sandbox, its start command is left running, and
 * the whole machine is saved. The sandbox is leased, so it does not outlive the server.
 */
#pragma once

#include "e2b/control/templates.h"

enum e2b_build_status {
    E2B_BUILD_WAITING,
    E2B_BUILD_RUNNING,
    E2B_BUILD_READY,
    E2B_BUILD_FAILED,
};

struct e2b_build {
    const struct e2b_server *server;
    struct e2b_template template;
    json_object *tags;
    uint32_t cpus; /* 0 for the default */
    uint32_t memory_mib;

    json_object *recipe;  /* the request that started it */
    json_object *uploads; /* the descriptor of each tar, by its hash; the build closes them */

    enum e2b_build_status status;
    json_object *log;
    char step[sizeof("finalize")]; /* as the SDKs name it: "base", a number from 1, or that */
    struct error failure;
};

/* Refuses a recipe that could not be followed. */
int e2b_build_check(json_object *recipe, struct error *err);

/* Follows one that has been checked, and sets the status. */
void e2b_build_run(struct e2b_build *build);
