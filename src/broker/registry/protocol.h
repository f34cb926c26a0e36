/*
 * One pull or push, between the daemon and the broker: frames (base/wire.h) on a stream of its own.
 * Both sides are always the same program, so these numbers may change.
 *
 *     pull   daemon: OPEN                      broker: DONE with the manifest and its digest
 *            daemon: WANT a blob, any times    broker: DATA..., DONE
 *     push   daemon: PUSH                      broker: WANT each blob that the registry lacks
 *            daemon: DATA..., DONE for each    broker: DONE
 *
 * FAILED may take the place of any frame, and ends the conversation.
 */
#pragma once

#include "base/stream.h"

#define OCI_MANIFEST_TYPE "application/vnd.oci.image.manifest.v1+json"

enum {
    REGISTRY_MAX_MANIFEST = 4 * MIB,
    REGISTRY_MAX_FRAME = REGISTRY_MAX_MANIFEST + 256 * KIB,
};

enum registry_message {
    REGISTRY_OPEN = 1,    /* REFERENCE, LOGINS */
    REGISTRY_PUSH_OPEN,   /* the same, and MANIFEST */
    REGISTRY_WANT,        /* DIGEST, SIZE */
    REGISTRY_WANT_CONFIG, /* of an image, as OCI has it: Docker's is converted, and is no blob then
                           */
    REGISTRY_DATA,        /* bytes */
    REGISTRY_DONE,
    REGISTRY_FAILED, /* CODE, MESSAGE */
};

enum registry_field {
    REGISTRY_FIELD_REFERENCE = 1,
    REGISTRY_FIELD_LOGINS, /* the text of a containers-auth.json(5) */
    REGISTRY_FIELD_MANIFEST,
    REGISTRY_FIELD_DIGEST,
    REGISTRY_FIELD_SIZE,
    REGISTRY_FIELD_CODE,
    REGISTRY_FIELD_MESSAGE,
};

/* The frame is valid until the next read. FAILED becomes the error that it holds. */
int registry_receive(struct stream *link, struct wire_field *frame, struct error *err);
int registry_send_want(struct stream *link, const char *digest, uint64_t size, struct error *err);
void registry_send_failure(struct stream *link, const struct error *failure);
