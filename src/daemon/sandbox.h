/*
 * Sandboxes: what users name. A sandbox has settings, a base checkpoint, and while it is awake a
 * machine. lifecycle.h moves it between states, and guest.h talks to its agent.
 *
 * Sandboxes are counted by reference, so one that is removed during a request stays readable.
 */
#pragma once

#include "daemon/daemon.h"

enum sandbox_state {
    SANDBOX_STARTING,
    SANDBOX_RUNNING,
    SANDBOX_PAUSED,
    SANDBOX_HIBERNATED,
    SANDBOX_CRASHED,
    SANDBOX_REMOVED,
};

/* What a caller may set, and change later. Durations of 0 mean never. */
struct sandbox_settings {
    char name[NAME_SIZE];
    json_object *env;    /* an object of strings */
    json_object *labels; /* the same */
    int64_t ttl_ms;
    bool hibernate_at_expiry;
    int64_t idle_pause_ms;
    int64_t idle_hibernate_ms;
    int64_t checkpoint_every_ms;
    struct id lease; /* it is removed when this ends */
};

struct sandbox {
    struct daemon *daemon;
    struct id id;
    uid_t owner;
    struct sandbox_settings settings;
    struct shape shape;
    json_object *image; /* {"name", "digest", "config"} */
    int64_t created_ms;
    int64_t expires_ms;   /* wall time; 0 for never */
    struct id parent;     /* the sandbox that it was forked from */
    struct id checkpoint; /* the nearest kept checkpoint in its past */
    struct id periodic;   /* the newest of its periodic checkpoints */
    bool scratch;         /* the daemon's own: not listed, stored or logged */

    enum sandbox_state state;
    char crash_reason[256];
    struct checkpoint *base;
    struct machine *machine; /* stays after a crash, for its disk and console */

    struct fiber_lock lock; /* held while it moves between states */
    struct fiber_signal changed;
    size_t users; /* open connections to its agent */
    int64_t last_used_ms;
    bool watched; /* policy.c has a fiber for it */
    size_t references;
    TAILQ_ENTRY(sandbox) link;
};

#define AUTO_SANDBOX AUTO(sandbox_release)

/* By id, name or unique id prefix. Returns it held. */
struct sandbox *sandbox_find(struct daemon *daemon, const struct caller *caller,
                             const char *reference, struct error *err);
struct sandbox *sandbox_hold(struct sandbox *sandbox);
void sandbox_release(struct sandbox **sandbox);

/* Adds to its log, and takes `fields` over. */
void sandbox_event(struct sandbox *sandbox, const char *type, json_object *fields);
