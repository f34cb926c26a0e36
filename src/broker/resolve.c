/* Look-ups, through c-ares. Each has a channel of its own, and so sees today's resolv.conf. */
#define CARES_NO_DEPRECATED
#include <ares.h>
#include <ifaddrs.h>
#include <string.h>

#include "base/wait.h"
#include "broker/addresses.h"

enum {
    FIRST_TRY_MS = 2000,
    TRIES = 3,
    TIMER_CHECK_MS = 200,
    IPV4_OFFSET = 12, /* in a mapped address */
};

struct lookup {
    ares_channel channel;
    bool done;
    int status;
    struct ares_addrinfo *answer;
};

static void lookup_free(struct lookup *lookup)
{
    if (lookup->channel)
        ares_destroy(lookup->channel);
    if (lookup->answer)
        ares_freeaddrinfo(lookup->answer);
}

static int open_channel(struct lookup *lookup, const struct network_config *config)
{
    static char dns_only[] = "b";
    const struct buffer *servers = &config->resolvers;
    struct ares_options options = {
        .flags = ARES_FLAG_NOSEARCH | ARES_FLAG_NOALIASES,
        .timeout = FIRST_TRY_MS,
        .tries = TRIES,
        .lookups = dns_only,
    };
    int mask = ARES_OPT_FLAGS | ARES_OPT_TIMEOUTMS | ARES_OPT_TRIES | ARES_OPT_DOMAINS |
               (servers->size > 0 ? ARES_OPT_LOOKUPS : 0);
    int status = ares_init_options(&lookup->channel, &options, mask);
    AUTO_BUFFER struct buffer list = {0};

    if (status != ARES_SUCCESS || servers->size == 0)
        return status;
    buffer_append(&list, servers->data, servers->size);
    return ares_set_servers_ports_csv(lookup->channel, buffer_string(&list));
}

static void on_answer(void *context, int status, int timeouts, struct ares_addrinfo *answer)
{
    struct lookup *lookup = context;

    (void)timeouts;
    lookup->done = true;
    lookup->status = status;
    lookup->answer = answer;
}

static void advance(ares_channel channel)
{
    ares_socket_t sockets[WAIT_MAX_FDS];
    struct pollfd fds[WAIT_MAX_FDS];
    int wanted = ares_getsock(channel, sockets, WAIT_MAX_FDS);

    for (int i = 0; i < WAIT_MAX_FDS; i++) {
        short events = (short)((ARES_GETSOCK_READABLE(wanted, i) ? POLLIN : 0) |
                               (ARES_GETSOCK_WRITABLE(wanted, i) ? POLLOUT : 0));

        fds[i] = (struct pollfd){.fd = events ? sockets[i] : ARES_SOCKET_BAD, .events = events};
    }
    wait_for(fds, WAIT_MAX_FDS, clock_deadline(TIMER_CHECK_MS));
    for (int i = 0; i < WAIT_MAX_FDS; i++)
        ares_process_fd(channel, fds[i].revents & ~POLLOUT ? fds[i].fd : ARES_SOCKET_BAD,
                        fds[i].revents & POLLOUT ? fds[i].fd : ARES_SOCKET_BAD);
}

/* Adds the first address of this family from `node` on, and returns the node after it. */
static const struct ares_addrinfo_node *take_next(struct addresses *found,
                                                  const struct ares_addrinfo_node *node, int family)
{
    while (node && node->ai_family != family)
        node = node->ai_next;
    if (!node || found->count == ADDRESSES_MAX)
        return NULL;
    found->count += egress_address_from_socket(&found->items[found->count], node->ai_addr);
    return node->ai_next;
}

int addresses_resolve(struct addresses *found, const struct network_config *config,
                      const struct egress_host *host, int64_t deadline, struct error *err)
{
    /* Sorting would connect a socket to each address, before any has been judged. */
    const struct ares_addrinfo_hints hints = {.ai_flags = ARES_AI_NOSORT,
                                              .ai_socktype = SOCK_STREAM};
    AUTO(lookup_free) struct lookup lookup = {0};

    *found = (struct addresses){{host->address}, host->is_address};
    if (host->is_address)
        return 0;

    int status = open_channel(&lookup, config);
    if (status != ARES_SUCCESS)
        return error_set(err, ERROR_INTERNAL, "preparing a look-up: %s", ares_strerror(status));
    ares_getaddrinfo(lookup.channel, host->text, NULL, &hints, on_answer, &lookup);
    while (!lookup.done && clock_now_ms() < deadline)
        advance(lookup.channel);

    const struct ares_addrinfo_node *ipv6 = lookup.answer ? lookup.answer->nodes : NULL;
    const struct ares_addrinfo_node *ipv4 = ipv6;
    while (ipv6 || ipv4) {
        ipv6 = take_next(found, ipv6, AF_INET6);
        ipv4 = take_next(found, ipv4, AF_INET);
    }
    if (found->count > 0)
        return 0;
    status = !lookup.done ? ARES_ETIMEOUT : lookup.status ? lookup.status : ARES_ENODATA;
    return error_set(err, ERROR_NOT_FOUND, "looking up %s: %s", host->text, ares_strerror(status));
}

/* Linux takes the unspecified addresses to mean loopback. */
static bool is_loopback(const struct egress_address *address)
{
    struct in6_addr ipv6;

    if (egress_address_is_ipv4(address))
        return address->bytes[IPV4_OFFSET] == IN_LOOPBACKNET || address->bytes[IPV4_OFFSET] == 0;
    memcpy(&ipv6, address->bytes, sizeof(ipv6));
    return IN6_IS_ADDR_LOOPBACK(&ipv6) || IN6_IS_ADDR_UNSPECIFIED(&ipv6);
}

bool addresses_is_own(const struct egress_address *address)
{
    const struct egress_address plain = egress_address_unwrap(address);
    struct egress_address own;
    struct ifaddrs *interfaces;
    bool found = false;

    if (is_loopback(&plain) || getifaddrs(&interfaces) < 0)
        return true;
    for (const struct ifaddrs *next = interfaces; next && !found; next = next->ifa_next)
        found = next->ifa_addr && egress_address_from_socket(&own, next->ifa_addr) &&
                memcmp(&own, &plain, sizeof(own)) == 0;
    freeifaddrs(interfaces);
    return found;
}
