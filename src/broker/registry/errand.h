/* What a pull and a push share, inside the broker. */
#pragma once

#include "broker/registry/protocol.h"
#include "broker/registry/tunnel.h"

struct registry_errand {
    struct stream *link;
    struct reference reference;
    bool is_insecure;
    struct buffer logins;
    struct buffer manifest; /* of a push */
    struct tunnel tunnel;
};

int registry_serve_pull(struct registry_errand *errand, struct error *err);
int registry_serve_push(struct registry_errand *errand, struct error *err);
