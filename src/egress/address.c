#include "egress/address.h"

#include <limits.h>
#include <string.h>

#include "base/macros.h"

enum {
    IPV4_OFFSET = 12,
    IPV4_SIZE = 4,
    PREFIX_BITS = EGRESS_ADDRESS_BITS - EGRESS_IPV4_BITS,
};

/* clang-format off */
#define IPV4(a, b, c, d, bits) {{{[10] = 0xff, 0xff, a, b, c, d}}, PREFIX_BITS + (bits)}
/* clang-format on */

static const struct egress_range MAPPED = IPV4(0, 0, 0, 0, 0);
static const struct egress_range NAT64 = {{{0x00, 0x64, 0xff, 0x9b}}, PREFIX_BITS};
static const struct egress_range GLOBAL_UNICAST = {{{0x20}}, 3};

/* So is all of IPv6 outside GLOBAL_UNICAST. */
static const struct egress_range INTERNAL[] = {
    IPV4(0, 0, 0, 0, 8),        /* "this network", which Linux takes for loopback */
    IPV4(10, 0, 0, 0, 8),       /* private */
    IPV4(100, 64, 0, 0, 10),    /* carriers' NAT, and overlay networks */
    IPV4(127, 0, 0, 0, 8),      /* loopback */
    IPV4(168, 63, 129, 16, 32), /* Azure's host services */
    IPV4(169, 254, 0, 0, 16),   /* link-local, with the clouds' metadata services */
    IPV4(172, 16, 0, 0, 12),    /* private */
    IPV4(192, 0, 0, 0, 24),     /* protocol assignments */
    IPV4(192, 168, 0, 0, 16),   /* private */
    IPV4(198, 18, 0, 0, 15),    /* benchmarks */
    IPV4(224, 0, 0, 0, 3),      /* multicast, reserved and broadcast */
    {{{0x20, 0x01}}, 32},       /* Teredo, a tunnel to any IPv4 address */
    {{{0x20, 0x02}}, 16},       /* 6to4, likewise */
};

static bool has_prefix(const struct egress_address *address, const struct egress_range *range)
{
    size_t whole = range->bits / CHAR_BIT;
    unsigned rest = range->bits % CHAR_BIT;

    return memcmp(address->bytes, range->first.bytes, whole) == 0 &&
           (rest == 0 ||
            (address->bytes[whole] ^ range->first.bytes[whole]) >> (CHAR_BIT - rest) == 0);
}

static struct egress_address from_ipv4(const void *bytes)
{
    struct egress_address address = MAPPED.first;

    memcpy(address.bytes + IPV4_OFFSET, bytes, IPV4_SIZE);
    return address;
}

bool egress_address_parse(struct egress_address *address, const char *text)
{
    struct in_addr ipv4;

    if (inet_pton(AF_INET, text, &ipv4) != 1)
        return inet_pton(AF_INET6, text, address->bytes) == 1;
    *address = from_ipv4(&ipv4);
    return true;
}

char *egress_address_format(const struct egress_address *address, char text[INET6_ADDRSTRLEN])
{
    if (egress_address_is_ipv4(address))
        inet_ntop(AF_INET, address->bytes + IPV4_OFFSET, text, INET6_ADDRSTRLEN);
    else
        inet_ntop(AF_INET6, address->bytes, text, INET6_ADDRSTRLEN);
    return text;
}

bool egress_address_is_ipv4(const struct egress_address *address)
{
    return has_prefix(address, &MAPPED);
}

bool egress_address_from_socket(struct egress_address *address, const struct sockaddr *socket)
{
    if (socket->sa_family == AF_INET)
        *address = from_ipv4(&((const struct sockaddr_in *)socket)->sin_addr);
    else if (socket->sa_family == AF_INET6)
        memcpy(address->bytes, &((const struct sockaddr_in6 *)socket)->sin6_addr, sizeof(*address));
    else
        return false;
    return true;
}

socklen_t egress_address_to_socket(const struct egress_address *address, uint16_t port,
                                   struct sockaddr_storage *socket)
{
    struct sockaddr_in ipv4 = {.sin_family = AF_INET, .sin_port = htons(port)};
    struct sockaddr_in6 ipv6 = {.sin6_family = AF_INET6, .sin6_port = htons(port)};

    if (egress_address_is_ipv4(address)) {
        memcpy(&ipv4.sin_addr, address->bytes + IPV4_OFFSET, IPV4_SIZE);
        memcpy(socket, &ipv4, sizeof(ipv4));
        return sizeof(ipv4);
    }
    memcpy(&ipv6.sin6_addr, address->bytes, sizeof(*address));
    memcpy(socket, &ipv6, sizeof(ipv6));
    return sizeof(ipv6);
}

struct egress_address egress_address_unwrap(const struct egress_address *address)
{
    return has_prefix(address, &NAT64) ? from_ipv4(address->bytes + IPV4_OFFSET) : *address;
}

bool egress_address_is_public(const struct egress_address *address)
{
    struct egress_range alone = {egress_address_unwrap(address), EGRESS_ADDRESS_BITS};

    return !egress_range_is_internal(&alone);
}

bool egress_range_contains(const struct egress_range *range, const struct egress_address *address)
{
    struct egress_address plain = egress_address_unwrap(address);

    return egress_address_is_ipv4(&plain) == egress_address_is_ipv4(&range->first) &&
           has_prefix(&plain, range);
}

bool egress_range_is_internal(const struct egress_range *range)
{
    for (size_t i = 0; i < ARRAY_SIZE(INTERNAL); i++)
        if (range->bits >= INTERNAL[i].bits && has_prefix(&range->first, &INTERNAL[i]))
            return true;
    return !egress_address_is_ipv4(&range->first) && !has_prefix(&range->first, &GLOBAL_UNICAST) &&
           !has_prefix(&GLOBAL_UNICAST.first, range);
}
