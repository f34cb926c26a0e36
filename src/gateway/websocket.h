/* Masking secrets in what a WebSocket server sends (RFC 6455), with no extensions in use. */
#pragma once

#include "base/stream.h"
#include "gateway/mask.h"

/* Copies frames until `from` ends between two of them. No whole message is ever held back. */
int websocket_copy_masked(struct stream *from, struct stream *to, struct mask *mask,
                          struct error *err);
