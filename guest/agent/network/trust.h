/*
 * Makes the workload trust the CA with which the gateway terminates TLS.
 *
 * The certificate is added to the system's real trust stores, so that apt, sudo and running
 * programs find it, and update-ca-certificates goes on working. Runtimes that bring their own roots
 * are pointed there by variables. Any thread may call these.
 */
#pragma once

#include "agent/exchange.h"

exchange_handler serve_trust;

/* Takes out of the stores whatever this or an earlier boot put there. */
int trust_withdraw(struct error *err);

/* NAME=VALUE for each, up to a NULL; there are none before a certificate. They are never freed. */
char *const *trust_variables(void);

/* Whether the present certificate is all by which the file at `path` differs from the image's. */
bool trust_explains_change(const char *path);
