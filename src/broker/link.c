#include "broker/link.h"

#include "base/fd.h"
#include "base/splice.h"
#include "base/text.h"
#include "broker/operator.h"
#include "broker/registry/serve.h"

#define AUTO_STREAM AUTO(stream_close)

enum {
    LONGEST_REQUEST = 64 * MIB, /* a question holds a command's input, escaped */
    LONGEST_ANSWER = 4 * BROKER_MAX_CAS,
    FRAME_TIMEOUT_MS = 4 * BROKER_DIAL_TIMEOUT_MS,
};

/* Both sides are always the same program, so these numbers may change. */
enum message {
    MESSAGE_DIAL = 1,
    MESSAGE_READ_CAS,
    MESSAGE_REGISTRY,
    MESSAGE_ANSWER,
    MESSAGE_FIND_ACCOUNT,
    MESSAGE_JUDGE,
    MESSAGE_AUDIT,
};

enum tag {
    TAG_POLICY = 1,
    TAG_HOST,
    TAG_PORT,
    TAG_BY_OPERATOR,
    TAG_ERROR_CODE,
    TAG_ERROR_MESSAGE,
    TAG_RULE,
    TAG_ADDRESS,
    TAG_ORIGIN,
    TAG_SYSTEM_CAS,
    TAG_EXTRA_CAS,
    TAG_OWNER,
    TAG_ACCOUNT,
};

static int serve_dial(const struct config *config, struct bytes request, struct buffer *answer,
                      struct error *err)
{
    struct dial dial = {
        .policy = wire_bytes(request, TAG_POLICY),
        .by_operator = wire_u64(request, TAG_BY_OPERATOR, false),
        .owner = (owner_id)wire_u64(request, TAG_OWNER, 0),
    };

    dial.ceiling = users_config_quota(&config->users, dial.owner, dial.by_operator).ceiling;
    if (egress_target_set(&dial.target, wire_string(request, TAG_HOST),
                          wire_u64(request, TAG_PORT, 0), err) < 0)
        return -1;

    int fd = broker_dial(&config->network, &dial, err);
    wire_put_string(answer, TAG_RULE, dial.rule);
    wire_put_u64(answer, TAG_ORIGIN, dial.origin);
    if (fd >= 0 && dial.has_address)
        wire_put(answer, TAG_ADDRESS, &dial.address, sizeof(dial.address));
    return fd;
}

static int serve_cas(const struct network_config *config, struct buffer *answer, struct error *err)
{
    AUTO(broker_free_cas) struct cas cas = {0};

    if (broker_read_cas(config, &cas, err) < 0)
        return -1;
    wire_put(answer, TAG_SYSTEM_CAS, cas.system.data, cas.system.size);
    wire_put(answer, TAG_EXTRA_CAS, cas.extra.data, cas.extra.size);
    return 0;
}

static int serve_account(struct bytes request, struct buffer *answer, struct error *err)
{
    const char *text = wire_string(request, TAG_ACCOUNT);
    owner_id owner;

    if (broker_find_account(text ? text : "", &owner, err) < 0)
        return -1;
    wire_put_u64(answer, TAG_OWNER, (uint64_t)owner);
    return 0;
}

void broker_serve(const struct config *config, int fd)
{
    AUTO_STREAM struct stream link = stream_from_fd(fd);
    AUTO_STREAM struct stream outside = STREAM_CLOSED;
    AUTO_BUFFER struct buffer answer = {0};
    struct wire_field request;
    struct error err;
    int result;

    link.deadline = clock_deadline(FRAME_TIMEOUT_MS);
    if (stream_read_frame(&link, LONGEST_REQUEST, &request, &err) < 0)
        return;
    switch (request.tag) {
    case MESSAGE_DIAL:
        result = outside.fd = serve_dial(config, request.value, &answer, &err);
        break;
    case MESSAGE_REGISTRY:
        registry_serve(config, &link);
        return;
    case MESSAGE_READ_CAS:
        result = serve_cas(&config->network, &answer, &err);
        break;
    case MESSAGE_FIND_ACCOUNT:
        result = serve_account(request.value, &answer, &err);
        break;
    case MESSAGE_JUDGE:
        result = broker_judge(&config->users.policy, request.value, &err);
        break;
    case MESSAGE_AUDIT:
        result = broker_audit(&config->users.audit, request.value, &err);
        break;
    default:
        result = error_set(&err, ERROR_INVALID, "the broker has no request %u", request.tag);
    }
    if (result < 0) {
        wire_put_u64(&answer, TAG_ERROR_CODE, err.code);
        wire_put_string(&answer, TAG_ERROR_MESSAGE, err.message);
    }
    if (stream_write_frame(&link, MESSAGE_ANSWER, buffer_bytes(&answer), &err) == 0 &&
        outside.fd >= 0)
        splice_streams(&link, &outside);
}

/* Reads no more than it must, since the socket is then handed on. */
static int read_exactly(struct stream *link, struct buffer *out, size_t size, struct error *err)
{
    for (out->size = 0; out->size < size;) {
        size_t missing = size - out->size;
        ssize_t count = stream_read(link, buffer_reserve(out, missing), missing, err);

        if (count <= 0)
            return count < 0 ? -1 : error_set(err, ERROR_CLOSED, "the connection was closed");
        out->size += (size_t)count;
    }
    return 0;
}

static int ask(struct stream *link, enum message type, struct bytes request, struct buffer *answer,
               struct error *err)
{
    uint16_t tag;
    uint32_t size;

    link->deadline = clock_deadline(FRAME_TIMEOUT_MS);
    if (stream_write_frame(link, type, request, err) < 0 ||
        read_exactly(link, answer, WIRE_HEADER_SIZE, err) < 0)
        return error_wrap(err, "asking the broker");
    wire_decode_header(answer->data, &tag, &size);
    if (read_exactly(link, answer, MIN(size, LONGEST_ANSWER), err) < 0)
        return error_wrap(err, "asking the broker");

    struct bytes record = buffer_bytes(answer);
    const char *failure = wire_string(record, TAG_ERROR_MESSAGE);
    if (!failure)
        return 0;
    return error_set(err, error_code_from_number(wire_u64(record, TAG_ERROR_CODE, 0)), "%s",
                     failure);
}

int broker_link_dial(int fd, struct dial *dial, struct error *err)
{
    AUTO_STREAM struct stream link = stream_from_fd(fd);
    AUTO_BUFFER struct buffer request = {0};
    AUTO_BUFFER struct buffer answer = {0};

    wire_put(&request, TAG_POLICY, dial->policy.data, dial->policy.size);
    wire_put_string(&request, TAG_HOST, dial->target.host.text);
    wire_put_u64(&request, TAG_PORT, dial->target.port);
    wire_put_u64(&request, TAG_BY_OPERATOR, dial->by_operator);
    wire_put_u64(&request, TAG_OWNER, (uint64_t)dial->owner);

    int result = ask(&link, MESSAGE_DIAL, buffer_bytes(&request), &answer, err);
    struct bytes record = buffer_bytes(&answer);
    TEXT_COPY(dial->rule, wire_string(record, TAG_RULE));
    dial->origin = (enum egress_origin)wire_u64(record, TAG_ORIGIN, 0);
    dial->has_address = wire_copy(record, TAG_ADDRESS, &dial->address, sizeof(dial->address));
    return result < 0 ? -1 : fd_take(&link.fd);
}

int broker_link_reach_registry(int fd, struct error *err)
{
    AUTO_STREAM struct stream link = stream_from_fd(fd);

    if (stream_write_frame(&link, MESSAGE_REGISTRY, (struct bytes){0}, err) < 0)
        return error_wrap(err, "asking the broker");
    return fd_take(&link.fd);
}

int broker_link_read_cas(int fd, struct cas *cas, struct error *err)
{
    AUTO_STREAM struct stream link = stream_from_fd(fd);
    AUTO_BUFFER struct buffer answer = {0};

    if (ask(&link, MESSAGE_READ_CAS, (struct bytes){0}, &answer, err) < 0)
        return -1;

    struct bytes system = wire_bytes(buffer_bytes(&answer), TAG_SYSTEM_CAS);
    struct bytes extra = wire_bytes(buffer_bytes(&answer), TAG_EXTRA_CAS);
    buffer_append(&cas->system, system.data, system.size);
    buffer_append(&cas->extra, extra.data, extra.size);
    return 0;
}

int broker_link_find_account(int fd, const char *text, owner_id *owner, struct error *err)
{
    AUTO_STREAM struct stream link = stream_from_fd(fd);
    AUTO_BUFFER struct buffer request = {0};
    AUTO_BUFFER struct buffer answer = {0};

    wire_put_string(&request, TAG_ACCOUNT, text);
    if (ask(&link, MESSAGE_FIND_ACCOUNT, buffer_bytes(&request), &answer, err) < 0)
        return -1;
    *owner = (owner_id)wire_u64(buffer_bytes(&answer), TAG_OWNER, UINT32_MAX);
    return 0;
}

static int hand_over(int fd, enum message type, struct bytes text, struct error *err)
{
    AUTO_STREAM struct stream link = stream_from_fd(fd);
    AUTO_BUFFER struct buffer answer = {0};

    return ask(&link, type, text, &answer, err);
}

int broker_link_judge(int fd, struct bytes question, struct error *err)
{
    return hand_over(fd, MESSAGE_JUDGE, question, err);
}

int broker_link_audit(int fd, struct bytes lines, struct error *err)
{
    return hand_over(fd, MESSAGE_AUDIT, lines, err);
}
