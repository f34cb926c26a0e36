/*
 * Serving a connection as HTTP/1.1, one request after another, each judged by the policy of its
 * moment. Bodies stream both ways at once. Redirects are not followed, and the server's leg serves
 * this one connection alone. A refusal is a reply in plain text, and ends the connection.
 */
#pragma once

#include "gateway/connection.h"

/* If the guest's leg is TLS, so will the server's be, from the first request that is allowed. */
void exchange_serve(struct connection *connection);
