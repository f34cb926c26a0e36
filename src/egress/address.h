/* IP addresses, and which of them are the public internet. Nothing here touches the network. */
#pragma once

#include <arpa/inet.h>
#include <stdbool.h>

enum {
    EGRESS_ADDRESS_BITS = 128,
    EGRESS_IPV4_BITS = 32,
};

/* In network order. IPv4 is held in its mapped form, ::ffff:a.b.c.d. */
struct egress_address {
    uint8_t bytes[16];
};

struct egress_range {
    struct egress_address first;
    unsigned bits; /* of all 128 */
};

/* Accepts only dotted decimal IPv4, and IPv6 with no zone or brackets. */
bool egress_address_parse(struct egress_address *address, const char *text);
char *egress_address_format(const struct egress_address *address, char text[INET6_ADDRSTRLEN]);
bool egress_address_is_ipv4(const struct egress_address *address);

/* False for a family other than AF_INET and AF_INET6. */
bool egress_address_from_socket(struct egress_address *address, const struct sockaddr *socket);
socklen_t egress_address_to_socket(const struct egress_address *address, uint16_t port,
                                   struct sockaddr_storage *socket);

/* The IPv4 address that a NAT64 address stands for; any other is returned as it is. */
struct egress_address egress_address_unwrap(const struct egress_address *address);

/* Whether it is, once unwrapped, outside all loopback, private, link-local and reserved ranges. */
bool egress_address_is_public(const struct egress_address *address);

/* A range of IPv6 addresses holds no IPv4 ones. */
bool egress_range_contains(const struct egress_range *range, const struct egress_address *address);

/* Whether no address of the range is public: true of 10.0.0.0/8, and not of 0.0.0.0/0. */
bool egress_range_is_internal(const struct egress_range *range);
