/* journald's native protocol: an entry is one datagram of named fields. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

#define JOURNAL_SOCKET "/run/systemd/journal/socket"

/* `name` has capitals, digits and "_". The value may hold any bytes. */
void journal_put(struct buffer *entry, const char *name, struct bytes value);

/* Never waits: it fails if the journal is behind. */
int journal_send(const char *socket_path, struct bytes entry, struct error *err);

/* Whether systemd has connected standard error to the journal. */
bool journal_has_stderr(void);
