/*
 * Makes every address look local to TCP, and to TCP alone. For each family, as `ip` would put it:
 *
 *     address add OWN dev lo
 *     route add local default dev lo src OWN table 100
 *     rule add priority 40000 ipproto tcp table 100
 *
 * The rule comes after the main table's, so routes that a container runtime adds win.
 */
#include <arpa/inet.h>
#include <errno.h>
#include <limits.h>
#include <net/if.h>
#include <string.h>
#include <sys/socket.h>

#include <linux/fib_rules.h>
#include <linux/rtnetlink.h>

#include "agent/network/outbound.h"
#include "base/fd.h"

enum {
    LOOPBACK_INDEX = 1, /* in every namespace */
    OUTBOUND_TABLE = 100,
    RULE_PRIORITY = 40000,
};

/* Each kind of body has a size that keeps what follows it aligned. */
static struct buffer begin_message(uint16_t type, uint16_t flags, const void *body, size_t size)
{
    struct nlmsghdr header = {.nlmsg_type = type, .nlmsg_flags = NLM_F_REQUEST | NLM_F_ACK | flags};
    struct buffer message = {0};

    buffer_append(&message, &header, sizeof(header));
    buffer_append(&message, body, size);
    return message;
}

static void put_attribute(struct buffer *message, uint16_t type, struct bytes value)
{
    static const uint8_t padding[RTA_ALIGNTO];
    struct rtattr header = {.rta_len = (uint16_t)RTA_LENGTH(value.size), .rta_type = type};

    buffer_append(message, &header, sizeof(header));
    buffer_append(message, value.data, value.size);
    buffer_append(message, padding, RTA_ALIGN(value.size) - value.size);
}

static void put_number(struct buffer *message, uint16_t type, uint32_t number)
{
    put_attribute(message, type, (struct bytes){(const uint8_t *)&number, sizeof(number)});
}

static int submit(int fd, struct buffer *message, const char *action, struct error *err)
{
    uint32_t length = (uint32_t)message->size;
    struct {
        struct nlmsghdr header;
        struct nlmsgerr result;
    } reply;

    memcpy(message->data + offsetof(struct nlmsghdr, nlmsg_len), &length, sizeof(length));
    if (send(fd, message->data, message->size, 0) < 0 || recv(fd, &reply, sizeof(reply), 0) < 0)
        return error_errno(err, "%s", action);
    errno = -reply.result.error;
    return errno ? error_errno(err, "%s", action) : 0;
}

static int raise_loopback(int fd, struct error *err)
{
    struct ifinfomsg link = {
        .ifi_index = LOOPBACK_INDEX, .ifi_flags = IFF_UP, .ifi_change = IFF_UP};
    AUTO_BUFFER struct buffer message = begin_message(RTM_NEWLINK, 0, &link, sizeof(link));

    return submit(fd, &message, "bringing up the loopback device", err);
}

static int add_address(int fd, uint8_t family, struct bytes own, struct error *err)
{
    struct ifaddrmsg address = {
        .ifa_family = family,
        .ifa_prefixlen = (uint8_t)(own.size * CHAR_BIT),
        .ifa_flags = IFA_F_NODAD,
        .ifa_index = LOOPBACK_INDEX,
    };
    AUTO_BUFFER struct buffer message =
        begin_message(RTM_NEWADDR, NLM_F_CREATE, &address, sizeof(address));

    put_attribute(&message, IFA_LOCAL, own);
    return submit(fd, &message, "adding the guest's address", err);
}

static int add_route(int fd, uint8_t family, struct bytes own, struct error *err)
{
    struct rtmsg route = {
        .rtm_family = family,
        .rtm_table = OUTBOUND_TABLE,
        .rtm_protocol = RTPROT_BOOT,
        .rtm_scope = RT_SCOPE_HOST,
        .rtm_type = RTN_LOCAL,
    };
    AUTO_BUFFER struct buffer message =
        begin_message(RTM_NEWROUTE, NLM_F_CREATE, &route, sizeof(route));

    put_number(&message, RTA_OIF, LOOPBACK_INDEX);
    put_attribute(&message, RTA_PREFSRC, own);
    return submit(fd, &message, "adding the outbound route", err);
}

static int add_rule(int fd, uint8_t family, struct error *err)
{
    const uint8_t protocol = IPPROTO_TCP;
    struct fib_rule_hdr rule = {.family = family, .table = OUTBOUND_TABLE, .action = FR_ACT_TO_TBL};
    AUTO_BUFFER struct buffer message =
        begin_message(RTM_NEWRULE, NLM_F_CREATE, &rule, sizeof(rule));

    put_number(&message, FRA_PRIORITY, RULE_PRIORITY);
    put_attribute(&message, FRA_IP_PROTO, (struct bytes){&protocol, sizeof(protocol)});
    return submit(fd, &message, "adding the outbound rule", err);
}

static int add_family(int fd, uint8_t family, const char *own_text, struct error *err)
{
    uint8_t address[sizeof(struct in6_addr)];
    struct bytes own = {address, family == AF_INET ? sizeof(struct in_addr) : sizeof(address)};

    inet_pton(family, own_text, address);
    if (add_address(fd, family, own, err) < 0 || add_route(fd, family, own, err) < 0 ||
        add_rule(fd, family, err) < 0)
        return error_wrap(err, "%s", own_text);
    return 0;
}

int outbound_add_routes(struct error *err)
{
    AUTO_FD int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE);

    if (fd < 0)
        return error_errno(err, "opening a netlink socket");
    if (raise_loopback(fd, err) < 0 || add_family(fd, AF_INET, OUTBOUND_OWN_IPV4, err) < 0)
        return -1;
    return add_family(fd, AF_INET6, OUTBOUND_OWN_IPV6, err);
}
