#include "broker/registry/socks.h"

#include <string.h>

enum {
    SOCKS_VERSION = 5,
    METHOD_PASSWORD = 2,
    PASSWORD_VERSION = 1,
    COMMAND_CONNECT = 1,
    ADDRESS_IPV4 = 1,
    ADDRESS_NAME = 3,
    ADDRESS_IPV6 = 4,
    REPLY_SUCCEEDED = 0,
    REPLY_FAILED = 1,
    TEXT_SIZE = UINT8_MAX + 1,
};

static int take(struct stream *client, void *data, size_t size, struct error *err)
{
    if (stream_fill_to(client, size, err) < 0)
        return -1;
    if (size > 0)
        memcpy(data, stream_buffered(client).data, size);
    stream_consume(client, size);
    return 0;
}

/* Takes a byte, and that many more. */
static int take_text(struct stream *client, char text[TEXT_SIZE], struct error *err)
{
    uint8_t length = 0;

    if (take(client, &length, 1, err) < 0)
        return -1;
    text[length] = '\0';
    return take(client, text, length, err);
}

/* A client that did not offer a password hangs up when it is asked for one. */
static int check_password(struct stream *client, const char *password, struct error *err)
{
    char text[TEXT_SIZE];
    uint8_t version;

    if (take(client, &version, 1, err) < 0 || take_text(client, text, err) < 0 ||
        stream_write(client, (uint8_t[]){SOCKS_VERSION, METHOD_PASSWORD}, 2, err) < 0 ||
        take(client, &version, 1, err) < 0 || take_text(client, text, err) < 0 ||
        take_text(client, text, err) < 0)
        return -1;
    if (strcmp(text, password) != 0)
        return error_set(err, ERROR_DENIED, "the password is wrong");
    return stream_write(client, (uint8_t[]){PASSWORD_VERSION, REPLY_SUCCEEDED}, 2, err);
}

static int take_host(struct stream *client, uint8_t type, char host[TEXT_SIZE], struct error *err)
{
    struct in6_addr address;

    if (type == ADDRESS_NAME)
        return take_text(client, host, err);
    if (type != ADDRESS_IPV4 && type != ADDRESS_IPV6)
        return error_set(err, ERROR_INVALID, "the type of address is unknown");
    if (take(client, &address, type == ADDRESS_IPV4 ? sizeof(struct in_addr) : sizeof(address),
             err) < 0)
        return -1;
    inet_ntop(type == ADDRESS_IPV4 ? AF_INET : AF_INET6, &address, host, TEXT_SIZE);
    return 0;
}

int socks_read_request(struct stream *client, const char *password, struct egress_target *target,
                       struct error *err)
{
    struct {
        uint8_t version, command, reserved, address_type;
    } head = {0};
    char host[TEXT_SIZE];
    uint16_t port = 0;

    if (check_password(client, password, err) < 0 || take(client, &head, sizeof(head), err) < 0 ||
        take_host(client, head.address_type, host, err) < 0 ||
        take(client, &port, sizeof(port), err) < 0)
        return -1;
    if (head.version != SOCKS_VERSION || head.command != COMMAND_CONNECT)
        return error_set(err, ERROR_INVALID, "only CONNECT is served");
    return egress_target_set(target, host, ntohs(port), err);
}

/* It ends with the address that was bound, which clients do without. */
int socks_answer(struct stream *client, bool connected, struct error *err)
{
    const uint8_t reply[4 + sizeof(struct in_addr) + sizeof(uint16_t)] = {
        SOCKS_VERSION, connected ? REPLY_SUCCEEDED : REPLY_FAILED, 0, ADDRESS_IPV4};

    return stream_write(client, reply, sizeof(reply), err);
}
