/*
 * The host of a connection: a name or an address. Text is checked and normalised once, here, so
 * that the rules and the resolver cannot read it in two ways.
 */
#pragma once

#include "base/error.h"
#include "egress/address.h"

/* The host's own loopback. Only a rule that spells it out allows it. */
#define EGRESS_HOST_LOOPBACK "host.hutch.internal"

enum {
    EGRESS_MAX_NAME = 253
};

struct egress_host {
    char text[EGRESS_MAX_NAME + 1]; /* in lower case, with no final dot and no brackets */
    bool is_address;
    struct egress_address address;
};

struct egress_target {
    struct egress_host host;
    uint16_t port;
};

/*
 * A name has labels of letters, digits, "-" and "_". One that a resolver might read as a number,
 * such as 2130706433 or 0x7f.1, is ERROR_INVALID like any other bad text, or NULL.
 */
int egress_host_parse(struct egress_host *host, const char *text, struct error *err);
bool egress_host_equal(const struct egress_host *a, const struct egress_host *b);

/* From a message's fields, which may be missing or out of range. */
int egress_target_set(struct egress_target *target, const char *host, uint64_t port,
                      struct error *err);

/* From "HOST", "HOST:PORT" or "[IPV6]:PORT". The port is 0 if there is none. */
int egress_target_parse(struct egress_target *target, const char *text, struct error *err);

/* Cuts such text in two, in place, and checks neither part. `*port` is NULL if there is none. */
bool egress_split_port(char *text, char **host, char **port);

/* Whether one normalised name is the other with more labels in front. */
bool egress_name_is_below(const char *name, const char *domain);
