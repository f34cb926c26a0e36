/* The server's side of SOCKS5 (RFC 1928), for CONNECT with a password (RFC 1929). */
#pragma once

#include "base/stream.h"
#include "egress/host.h"

int socks_read_request(struct stream *client, const char *password, struct egress_target *target,
                       struct error *err);
int socks_answer(struct stream *client, bool connected, struct error *err);
