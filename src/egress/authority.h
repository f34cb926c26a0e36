/*
 * The certificate authority that guests trust. Only the daemon holds its key; a gateway gets a leaf
 * for each host whose TLS it must terminate. All text is PEM, and is appended to the caller's
 * buffer.
 */
#pragma once

#include <openssl/types.h>

#include "base/buffer.h"
#include "egress/host.h"

enum {
    EGRESS_LEAF_DAYS = 30
};

struct egress_authority;

/* Makes a new key and certificate, to be stored where only the daemon can read them. */
int egress_authority_generate(struct buffer *stored, struct error *err);

/* What egress_authority_generate() did not make is ERROR_CORRUPT. */
struct egress_authority *egress_authority_load(struct bytes stored, struct error *err);
void egress_authority_free(struct egress_authority *authority);

/* The certificate alone, for guests. It lasts as long as the authority. */
const char *egress_authority_certificate(const struct egress_authority *authority);

/* A certificate for this host alone, and a new key. Together they fit in a packet. */
int egress_authority_issue(const struct egress_authority *authority, const struct egress_host *host,
                           struct buffer *leaf, struct error *err);

/* Reads a certificate and the key that goes with it. Free both, even after a failure. */
bool egress_identity_read(struct bytes text, X509 **certificate, EVP_PKEY **key);
