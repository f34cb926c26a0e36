/*
 * The broker at the far end of a stream, for a daemon in an emulated host. That host has no network
 * card, and its link carries no descriptors, so each request has a stream of its own: one frame
 * each way, and after a dial the connection's bytes. The serving side trusts nothing.
 */
#pragma once

#include "broker/broker.h"
#include "config/config.h"

/* Answers the one request on `fd`, which it takes over, and returns when the connection ends. */
void broker_serve(const struct config *config, int fd);

/* Like their namesakes in broker.h and operator.h. They take over `fd`, whose far end is served. */
int broker_link_dial(int fd, struct dial *dial, struct error *err);
int broker_link_read_cas(int fd, struct cas *cas, struct error *err);
int broker_link_find_account(int fd, const char *text, owner_id *owner, struct error *err);
int broker_link_judge(int fd, struct bytes question, struct error *err);
int broker_link_audit(int fd, struct bytes lines, struct error *err);

/* Takes over `fd` likewise, and returns it ready for a pull or a push (registry/protocol.h). */
int broker_link_reach_registry(int fd, struct error *err);
