/* The settings on sharing a daemon between users: [users], [quota], [policy] and [audit]. */
#pragma once

#include "base/owner.h"
#include "egress/policy.h"

enum quota_item {
    QUOTA_SANDBOXES,
    QUOTA_CPUS,
    QUOTA_MEMORY_MIB,
    QUOTA_DISK_MIB,
    QUOTA_POOLED,
    QUOTA_CHECKPOINTS,
    QUOTA_IMAGES,
    QUOTA_STORAGE_MIB,
    QUOTA_ITEMS,
};

#define QUOTA_UNSET UINT32_MAX
#define QUOTA_UNLIMITED (UINT32_MAX - 1)

enum {
    CONFIG_MAX_QUOTAS = 4096,
    POLICY_MAX_TIMEOUT_S = 100,
};

enum required_isolation {
    REQUIRE_NOTHING,
    REQUIRE_HARDWARE
};

struct quota {
    owner_id owner; /* OWNER_EVERYONE for the section without a name */
    uint32_t limits[QUOTA_ITEMS];
    struct egress_policy ceiling;
};

struct owner_list {
    owner_id *items;
    size_t count;
};

struct policy_config {
    enum required_isolation isolation;
    char *program;
    uint32_t timeout_s;
};

struct audit_config {
    bool journal;
    char *journal_socket; /* NULL for systemd's */
    char *file;
    uint32_t max_file_mib;
    uint32_t old_files;
};

struct users_config {
    struct owner_list allowed; /* if empty, whoever can reach the socket */
    struct owner_list admin_groups;
    bool share_memory;

    struct quota *quotas;
    size_t quota_count;

    struct policy_config policy;
    struct audit_config audit;
};

/* Each takes the value of one line, for a struct owner_list, or the last for a struct egress_rules.
 */
int users_config_add_owner(void *list, const char *value, struct error *err);
int users_config_add_group(void *list, const char *value, struct error *err);
int users_config_add_rule(void *rules, const char *value, struct error *err);

/* Appends a quota with nothing set. `name` is from its heading, and NULL if that has none. */
int users_config_begin_quota(struct users_config *config, const char *name, struct error *err);

void users_config_free(struct users_config *config);

/* NULL if there is no such section. */
const struct quota *users_config_find_quota(const struct users_config *config, owner_id owner);

/*
 * What applies to an owner: its own section over the one without a name, which spares the operator.
 * No limit is left unset, and the ceiling's rules are borrowed.
 */
struct quota users_config_quota(const struct users_config *config, owner_id owner,
                                bool is_operator);

bool audit_config_is_on(const struct audit_config *config);
