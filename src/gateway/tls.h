/* TLS sessions for the two legs of a connection that is terminated here. Both speak only HTTP/1.1.
 */
#pragma once

#include <openssl/types.h>

#include "egress/host.h"

/* Does all that needs the filesystem. Call it before entering the jail. */
int tls_prepare(struct error *err);

/* A server's session, as `host`. It may wait for the daemon to issue a certificate. */
SSL *tls_session_for_guest(const struct egress_host *host, struct error *err);

/* A client's session, whose handshake fails unless the roots vouch for the server as `host`. */
SSL *tls_session_for_server(const struct egress_host *host, struct error *err);
