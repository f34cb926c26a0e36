/*
 * The second half of a jail: a program locks itself in, before it starts a thread or reads any
 * input. It is left with its descriptors, an empty root (if jail_spawn() gave it namespaces), no
 * capabilities and a short list of system calls. Any other call is named on standard error, and
 * kills the process with SIGSYS.
 */
#pragma once

#include <seccomp.h>
#include <stdbool.h>

#include "base/error.h"

/* A call is allowed if any rule for it holds: `(argument & mask) == value`. */
struct jail_rule {
    int call;
    unsigned argument;
    uint64_t mask;
    uint64_t value;
    int refusal; /* if set, the call is not made, and fails with this errno */
};

/* clang-format off */
#define JAIL_ALLOW(name) {.call = SCMP_SYS(name)}
#define JAIL_ALLOW_IF(name, index, equals) {SCMP_SYS(name), index, UINT32_MAX, (uint32_t)(equals), 0}
#define JAIL_ALLOW_WITHOUT(name, index, bits) {SCMP_SYS(name), index, bits, 0, 0}
#define JAIL_REFUSE(name, error) {.call = SCMP_SYS(name), .refusal = (error)}
/* clang-format on */

/*
 * Every program may allocate memory that is not executable, read clocks and random bytes, read,
 * write, stat and close its descriptors, abort and exit. A policy lists what else it may do.
 */
struct jail_policy {
    const struct jail_rule *rules;
    size_t rule_count;
    unsigned max_files;
    bool threads;
};

int jail_enter(const struct jail_policy *policy, struct error *err);
