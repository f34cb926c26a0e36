/*
 * What the daemon has told this gateway: the policy, secrets, roots and limits. New settings
 * replace the old whenever a fiber waits, so nothing borrowed from them may be kept across a wait.
 */
#pragma once

#include "egress/policy.h"
#include "egress/secret.h"
#include "gateway/mask.h"

struct settings {
    struct buffer record; /* enum gateway_setting; the secrets point into it */
    struct egress_policy policy;
    struct egress_secret *secrets;
    size_t secret_count;
    struct buffer roots;
    uint64_t connections;
    uint64_t bytes_per_s; /* 0 for no limit */
    uint64_t events_per_s;
};

const struct settings *settings_current(void);

/* Copies the record. After a failure, nothing has changed. */
int settings_replace(struct bytes record, struct error *err);

/* The secrets that go to a target, one for each call; start with `*index` at 0. */
const struct egress_secret *settings_next_secret(const struct egress_target *target, size_t *index);
bool settings_have_secret(const struct egress_target *target);

/* Adds what the host may have been sent, which includes values that have since been replaced. */
void settings_fill_mask(const struct egress_host *host, struct mask *mask);
