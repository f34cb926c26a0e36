/* The [network] section: the operator's limits on sandboxes' network access, and the way out. */
#pragma once

#include "config/registry.h"
#include "egress/policy.h"

/* What `match` takes in is reached at `address`, and is never looked up. */
struct host_mapping {
    struct egress_rule match;
    struct egress_address address;
    uint16_t port; /* 0 keeps the one that was asked for */
};

struct host_group {
    char *name;
    struct egress_rules rules;
};

struct network_config {
    struct egress_policy ceiling;    /* see network_config_limit() */
    struct egress_policy host_ports; /* of this host, that other users' sandboxes may be given */
    struct host_mapping *mappings;
    size_t mapping_count;
    struct host_group *groups;
    size_t group_count;

    struct buffer resolvers;    /* "ADDRESS:PORT" with commas between; empty for the system's */
    struct egress_target proxy; /* its port is 0 if there is none */
    char *proxy_credentials;
    bool proxy_resolves;

    struct egress_words extra_cas; /* paths */
    bool system_cas;

    uint32_t max_connections;
    uint32_t bandwidth_kib_per_s; /* 0 for no limit */

    struct registry_config registry;
};

/* Each of these takes the value of one line. */
int network_config_allow(struct network_config *config, const char *value, struct error *err);
int network_config_deny(struct network_config *config, const char *value, struct error *err);
int network_config_host_port(struct network_config *config, const char *value, struct error *err);
int network_config_map(struct network_config *config, const char *value, struct error *err);
int network_config_group(struct network_config *config, const char *value, struct error *err);
int network_config_resolver(struct network_config *config, const char *value, struct error *err);
int network_config_proxy(struct network_config *config, const char *value, struct error *err);
int network_config_extra_ca(struct network_config *config, const char *path, struct error *err);

void network_config_free(struct network_config *config);

/* Puts the operator's ceiling over a policy, in place of any that it had. */
void network_config_limit(const struct network_config *config, struct egress_policy *policy);

/* Whether the operator lets every user's sandboxes be given this port of the host. */
bool network_config_opens_port(const struct network_config *config, uint16_t port);

/* NULL if there is none. */
const struct host_group *network_config_find_group(const struct network_config *config,
                                                   const char *name);
const struct host_mapping *network_config_find_mapping(const struct network_config *config,
                                                       const struct egress_target *target);
