/*
 * Carrying an admitted connection to its end, in the way that its host and first bytes call for:
 *
 *     host                    TLS           anything else
 *     with an HTTP rule       terminated    must be HTTP
 *     with a secret           terminated    passes, and gets no secret
 *     any other               passes        passes
 *
 * A TLS hello must name the host that the guest asked for. On port 80 of a name, what is not TLS
 * must be HTTP, so that its Host is held to the same.
 */
#pragma once

#include "gateway/connection.h"

void carry_connection(struct connection *connection);
