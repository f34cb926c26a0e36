/*
 * The daemon's side of one pull or push, which the broker carries out (broker/registry/protocol.h).
 * The login goes to the broker and is kept nowhere.
 */
#pragma once

#include "broker/registry/protocol.h"
#include "daemon/daemon.h"
#include "store/transfer.h"

/* A zeroed one watches nothing. */
struct registry_watch {
    /* Called a few times a second. `total` is 0 while it is not known. */
    int (*on_progress)(void *context, uint64_t done, uint64_t total, struct error *err);
    void *context;
    int cancel_fd; /* the work ends when this socket's peer closes */
};

/* A blob, as a manifest lists it. Its strings are borrowed from that. */
struct descriptor {
    const char *media_type; /* "" if it has none */
    const char *digest;
    uint64_t size;
};

struct registry_session {
    struct daemon *daemon;
    struct reference reference;
    struct buffer logins;
    struct stream link;

    struct registry_watch watch;
    uint64_t done;
    uint64_t total;
    int64_t next_report_ms;

    /* Of a pull. The digest is of the manifest as the registry has it, which may not be OCI's. */
    char digest[REFERENCE_DIGEST_SIZE];
    json_object *manifest;
    struct bytes unread;
    bool is_in_blob;
};

#define NO_REGISTRY_SESSION ((struct registry_session){.link = STREAM_CLOSED})
#define AUTO_REGISTRY_SESSION AUTO(registry_end)

/* Checks the reference, the login (which may be NULL) and the operator's policy, without waiting.
 */
int registry_begin(struct registry_session *session, struct daemon *daemon, enum registry_use use,
                   const char *reference, json_object *auth, struct error *err);
void registry_end(struct registry_session *session);

/* Adds to `done`, and tells the watcher if that is due. */
int registry_count(struct registry_session *session, uint64_t size, struct error *err);

/* ---- Pulling */

int registry_read_manifest(struct registry_session *session, struct error *err);

/* `object` may be NULL. */
int registry_parse_descriptor(json_object *object, struct descriptor *descriptor,
                              struct error *err);

/* Appends an image's config, in OCI's form and so perhaps not with its listed digest. */
int registry_read_config(struct registry_session *session, struct buffer *text, struct error *err);

/* Then registry_read(), a transfer_read, gives the blob. Its end comes only if its digest is right.
 */
int registry_open_blob(struct registry_session *session, const struct descriptor *blob,
                       struct error *err);
ssize_t registry_read(void *session, void *data, size_t size, struct error *err);

/* ---- Pushing */

/* Called for each blob that the registry lacks, to pass it to registry_write(), a transfer_write.
 */
typedef int registry_supply(void *context, const char *digest, struct error *err);

int registry_push(struct registry_session *session, struct bytes manifest, registry_supply *supply,
                  void *context, struct error *err);
int registry_write(void *session, const void *data, size_t size, struct error *err);

/* "sha256:" and the digest of these bytes. */
void registry_digest_of(struct bytes content, char digest[REFERENCE_DIGEST_SIZE]);
