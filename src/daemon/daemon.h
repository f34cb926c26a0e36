/* The running daemon: what all of its parts share. There is one, and it lives in fibers. */
#pragma once

#include "base/fiber.h"
#include "config/config.h"
#include "store/store.h"

enum {
    CALLER_MAX_GROUPS = 64
};

/* Who is asking, from the socket's peer credentials. */
struct caller {
    uid_t uid;
    gid_t groups[CALLER_MAX_GROUPS];
    size_t group_count;
};

/* The kernel and default image that ship with this daemon. */
struct shipped {
    char *kernel_path;
    char *initrd_path;
    char kernel_digest[DIGEST_TEXT_SIZE];
    char kernel_release[64];
    char image_digest[DIGEST_TEXT_SIZE];
    json_object *image_config;
};

struct daemon {
    const struct config *config;
    struct store *store;
    struct shipped shipped;
    char *vmm_path;
    int64_t started_ms;

    TAILQ_HEAD(sandbox_list, sandbox) sandboxes; /* oldest first */
    LIST_HEAD(, template) templates;
    TAILQ_HEAD(, pool) pools;
    LIST_HEAD(, lease) leases;

    /* Background work waits until requests leave it a quiet moment. */
    size_t busy_requests;
    int64_t last_request_ms;

    struct fiber_signal pools_changed;
    struct fiber_group chores; /* must finish before the daemon exits */

    bool ready; /* a sandbox can be created without booting a template first */
    struct error start_failure;
    bool stopping;
};

/* Root and the daemon's own user see all; others see what they own. */
bool caller_is_admin(const struct caller *caller);
bool caller_may_see(const struct caller *caller, uid_t owner);
