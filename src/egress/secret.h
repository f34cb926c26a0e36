/* A secret as it is bound to one host: the header that carries it. The struct borrows its strings.
 */
#pragma once

#include "base/buffer.h"
#include "egress/host.h"

enum {
    EGRESS_MAX_SECRET = 8 * KIB
};

/*
 *     neither `header` nor `user`    Authorization: Bearer VALUE
 *     `user`                         Authorization: Basic base64(USER:VALUE)
 *     `header`                       HEADER: VALUE, or with `prefix`, HEADER: PREFIX VALUE
 */
struct egress_secret {
    const char *name;
    const char *value;
    const char *host; /* an exact "HOST[:PORT]"; no port means every port */
    const char *header;
    const char *prefix;
    const char *user;
};

/* Whether it can be sent. The error is ERROR_INVALID, and never quotes the value. */
int egress_secret_check(const struct egress_secret *secret, struct error *err);

/* A record (base/wire.h). A decoded secret has been checked, and points into the record. */
void egress_secret_encode(const struct egress_secret *secret, struct buffer *record);
int egress_secret_decode(struct egress_secret *secret, struct bytes record, struct error *err);

bool egress_secret_is_for(const struct egress_secret *secret, const struct egress_target *target);

/* Appends the header's value, and returns its name. */
const char *egress_secret_header(const struct egress_secret *secret, struct buffer *value);
const char *egress_secret_header_name(const struct egress_secret *secret);
