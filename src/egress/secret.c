#include "egress/secret.h"

#include <string.h>

#include "base/alloc.h"
#include "base/text.h"
#include "base/wire.h"
#include "egress/header.h"
#include "http/syntax.h"

/* These numbers cross process boundaries. */
enum secret_tag {
    TAG_NAME = 1,
    TAG_VALUE = 2,
    TAG_HOST = 3,
    TAG_HEADER = 4,
    TAG_PREFIX = 5,
    TAG_USER = 6,
};

enum {
    MAX_PART = 256
};

static bool is_header_text(const char *text, size_t limit)
{
    size_t length = text ? strlen(text) : 0;

    return length > 0 && length <= limit && http_is_field_value(text) && !strchr(" \t", text[0]) &&
           !strchr(" \t", text[length - 1]);
}

static int check_form(const struct egress_secret *secret, struct error *err)
{
    if (secret->header &&
        (!is_header_text(secret->header, MAX_PART) || !http_is_token(secret->header)))
        return error_set(err, ERROR_INVALID, "a secret's header is a name such as X-Api-Key");
    if (secret->header && egress_header_is_framing(secret->header))
        return error_set(err, ERROR_INVALID, "the header %s cannot carry a secret", secret->header);
    if (secret->prefix && (secret->user || !is_header_text(secret->prefix, MAX_PART)))
        return error_set(err, ERROR_INVALID,
                         "a secret's prefix is a word such as Token, and cannot go with a user");
    if (secret->user && (!is_header_text(secret->user, MAX_PART) || strchr(secret->user, ':')))
        return error_set(err, ERROR_INVALID, "a secret's user is one line of text, with no colon");
    return 0;
}

int egress_secret_check(const struct egress_secret *secret, struct error *err)
{
    struct egress_target target;

    if (!is_header_text(secret->name, MAX_PART))
        return error_set(err, ERROR_INVALID, "a secret needs a name of at most %d bytes", MAX_PART);
    if (!is_header_text(secret->value, EGRESS_MAX_SECRET))
        return error_set(err, ERROR_INVALID,
                         "a secret's value is one line of 1 to %d bytes, with no space at its ends",
                         EGRESS_MAX_SECRET);
    if (egress_target_parse(&target, secret->host, err) < 0)
        return error_wrap(err, "a secret is bound to exact hosts");
    return check_form(secret, err);
}

void egress_secret_encode(const struct egress_secret *secret, struct buffer *record)
{
    wire_put_string(record, TAG_NAME, secret->name);
    wire_put_string(record, TAG_VALUE, secret->value);
    wire_put_string(record, TAG_HOST, secret->host);
    wire_put_string(record, TAG_HEADER, secret->header);
    wire_put_string(record, TAG_PREFIX, secret->prefix);
    wire_put_string(record, TAG_USER, secret->user);
}

int egress_secret_decode(struct egress_secret *secret, struct bytes record, struct error *err)
{
    *secret = (struct egress_secret){
        .name = wire_string(record, TAG_NAME),
        .value = wire_string(record, TAG_VALUE),
        .host = wire_string(record, TAG_HOST),
        .header = wire_string(record, TAG_HEADER),
        .prefix = wire_string(record, TAG_PREFIX),
        .user = wire_string(record, TAG_USER),
    };
    return egress_secret_check(secret, err);
}

bool egress_secret_is_for(const struct egress_secret *secret, const struct egress_target *target)
{
    struct egress_target bound;
    struct error err;

    return egress_target_parse(&bound, secret->host, &err) == 0 &&
           egress_host_equal(&bound.host, &target->host) &&
           (bound.port == 0 || bound.port == target->port);
}

const char *egress_secret_header(const struct egress_secret *secret, struct buffer *value)
{
    const char *prefix = secret->prefix ? secret->prefix : secret->header ? NULL : "Bearer";

    if (secret->user) {
        AUTO_FREE char *pair = alloc_printf("%s:%s", secret->user, secret->value);

        buffer_printf(value, "Basic ");
        text_append_base64(value, bytes_of_string(pair));
    } else {
        buffer_printf(value, "%s%s%s", prefix ? prefix : "", prefix ? " " : "", secret->value);
    }
    return egress_secret_header_name(secret);
}

const char *egress_secret_header_name(const struct egress_secret *secret)
{
    return secret->header ? secret->header : "Authorization";
}
