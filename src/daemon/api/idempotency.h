/*
 * Idempotency-Key: a request that is sent again gets the first successful reply, and does nothing
 * more. Keys belong to their user and are kept in the store. A failure leaves its key unused.
 */
#pragma once

#include "daemon/api/call.h"

/*
 * Waits for any request in flight with the same key. Returns 1 if it has then sent the remembered
 * reply, and 0 if the handler should run. A key that was used for another request is
 * ERROR_CONFLICT.
 */
int idempotency_claim(struct call *call, struct error *err);

/* Call it before the reply is sent, so that no client can have seen a reply that is forgotten. */
void idempotency_remember(struct call *call, int status, json_object *body);

/* Lets the next request with that key go on. It is safe without a claim. */
void idempotency_release(struct call *call);
