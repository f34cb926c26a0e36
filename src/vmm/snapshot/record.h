/* A manifest's `state`: KVM's and the devices', as a record (base/wire.h). See docs/formats.md. */
#pragma once

#include "base/buffer.h"
#include "vmm/kvm/state.h"

enum {
    STATE_RECORD_VERSION = 1
};

/* Records of other modules, which are carried as they are. */
struct state_attachments {
    struct bytes devices;
    struct bytes working_set; /* may be empty */
};

void state_record_encode(const struct vm_state *state, const struct state_attachments *attached,
                         struct buffer *record);

/*
 * Accepts hostile bytes, into a zeroed `state`. On success the state has `cpus` vCPUs and uses
 * nothing that Hutch keeps from a guest; KVM checks the rest when it is loaded. Fails with
 * ERROR_CORRUPT, or ERROR_INCOMPATIBLE for a newer version.
 */
int state_record_decode(struct bytes record, unsigned cpus, struct vm_state *state,
                        struct state_attachments *attached, struct error *err);
