/* The [registry] section: which registries the daemon pulls from and pushes to. */
#pragma once

#include "base/reference.h"
#include "egress/policy.h"

/* What rules call the registry of a reference that names none. */
#define DEFAULT_REGISTRY "default"

struct network_config;

struct registry_config {
    bool pulls;
    bool pushes;
    struct egress_rules allowed;  /* none means all */
    struct egress_rules internal; /* addresses that are not public, and yet may be reached */
    struct egress_rules insecure;
};

enum registry_use {
    REGISTRY_PULL,
    REGISTRY_PUSH
};

/* Each of these takes the value of one line. */
int registry_config_allow(struct network_config *config, const char *value, struct error *err);
int registry_config_private(struct network_config *config, const char *value, struct error *err);
int registry_config_insecure(struct network_config *config, const char *value, struct error *err);

void registry_config_free(struct registry_config *config);

/*
 * Fails with ERROR_DENIED unless the operator allows this use of the reference's registry, which
 * it puts in `target`. "localhost" becomes its address. The addresses of other names are judged
 * only when they are dialled.
 */
int registry_config_judge(const struct registry_config *config, enum registry_use use,
                          const struct reference *reference, struct egress_target *target,
                          struct error *err);

/* Whether it may be spoken to without TLS, or with any certificate. Loopback may, as in Docker. */
bool registry_config_is_insecure(const struct registry_config *config,
                                 const struct egress_target *target);

/* Encodes the policy for all that a pull or a push dials: the internet, and `internal`. */
void registry_config_encode_reach(const struct registry_config *config, struct buffer *policy);

bool registry_is_loopback(const struct egress_address *address);

/* ERROR_DENIED, with the line that would give consent. */
int registry_refuse_address(const struct egress_target *target, struct error *err);
