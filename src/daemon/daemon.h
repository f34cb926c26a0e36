/* The running daemon: what all of its parts share. There is one, and it lives in fibers. */
#pragma once

#include "base/fiber.h"
#include "config/config.h"
#include "daemon/network/outside.h"
#include "daemon/users/audit.h"
#include "daemon/users/caller.h"
#include "daemon/users/ledger.h"
#include "jail/cgroup.h"
#include "store/store.h"

/* The kernel and default image that ship with this daemon. */
struct shipped {
    char *kernel_path;
    char *initrd_path;
    char kernel_digest[DIGEST_TEXT_SIZE];
    char kernel_release[64];
    char image_digest[DIGEST_TEXT_SIZE];
    char image_id[DIGEST_TEXT_SIZE];
    json_object *image_config;
};

struct daemon {
    const struct config *config;
    struct store *store;
    struct shipped shipped;
    struct outside outside;
    char *vmm_path;
    char *gateway_path;
    int64_t release; /* of those two, when it started (release.h) */
    int kvm_fd;
    int64_t started_ms;

    struct cgroup_tree cgroups;
    struct {
        uint64_t cost; /* bytes */
        uint64_t memory_mib;
    } starting; /* guests that were admitted, and cannot be measured yet (capacity.h) */

    TAILQ_HEAD(sandbox_list, sandbox) sandboxes; /* oldest first */
    size_t sandbox_count;
    LIST_HEAD(, machine) machines; /* all whose VMM lives */
    LIST_HEAD(, template_build) template_builds;
    TAILQ_HEAD(, pool) pools;
    LIST_HEAD(, lease) leases;
    struct ledgers ledgers;
    struct audit_queue audit;

    /* Background work waits until requests leave it a quiet moment. */
    size_t urgent_jobs;
    int64_t last_request_ms;

    struct fiber_signal pools_changed;
    struct fiber_group adoptions;
    struct fiber_group chores; /* must finish before the daemon exits */

    bool stopping;
};

/* "hardware" or "emulated". */
const char *daemon_isolation(const struct daemon *daemon);

/* A deadline for something that takes at most `hardware_ms` on hardware. Emulation gets longer. */
int64_t daemon_deadline(const struct daemon *daemon, int64_t hardware_ms);

/* Counts as an urgent job until the end of the scope. */
#define DAEMON_URGENT(which)                                                                       \
    AUTO(daemon_end_urgent) struct daemon *urgent = daemon_begin_urgent(which)
struct daemon *daemon_begin_urgent(struct daemon *daemon);
void daemon_end_urgent(struct daemon **daemon);

/* Returns when background work would not slow a request, or has been put off long enough. */
void daemon_wait_for_quiet(struct daemon *daemon);
