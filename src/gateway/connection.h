/* One of the guest's connections: its state, its one event, and its fate under a new policy. */
#pragma once

#include "egress/policy.h"
#include "gateway/leg.h"
#include "gateway/mask.h"
#include "http/reader.h"
#include "hutch/gateway_protocol.h"

struct connection {
    struct leg guest, server;
    struct egress_target target;
    int64_t started_ms;

    bool has_address; /* not through a proxy */
    struct egress_address address;
    enum egress_origin origin;

    bool is_admitted;                /* the policy allowed it, and it counts against the limit */
    bool is_opaque;                  /* its bytes pass unread, so no HTTP rule can hold on it */
    const struct http_head *request; /* the one that is under way, if any */
    char *rule;                      /* the one that allowed it */
    struct buffer secrets;           /* a record: the names of those that its last request had */

    struct mask *mask; /* of the reply that is under way; it learns of new secrets */

    bool is_reported;
    LIST_ENTRY(connection) link;
};

/* Takes over the guest's stream. Freeing reports an admitted connection, unless that has been done.
 */
struct connection *connection_new(int guest_fd);
void connection_free(struct connection *connection);

/* Takes over the server's stream. */
void connection_attach(struct connection *connection, int server_fd);

/* By the present policy. */
struct egress_verdict connection_judge(const struct connection *connection);
void connection_set_rule(struct connection *connection, const char *rule);

/* Reports its end, and waits until the daemon can know. Only the first report counts. */
void connection_report(struct connection *connection, enum gateway_verdict verdict,
                       const char *rule, const char *reason);

/* Reports and cuts each connection that the present settings do not allow. It does not wait. */
void connections_review(void);
void connections_cut(void);

size_t connections_admitted(void);
