/* The model-specific registers that go into a checkpoint. No others come out of one. */
#pragma once

#include <linux/kvm.h>
#include <stdbool.h>

#include "base/error.h"

enum {
    MSRS_MAX = 32
};

/* Laid out as a struct kvm_msrs. */
struct msr_list {
    uint32_t count;
    uint32_t padding;
    struct kvm_msr_entry entries[MSRS_MAX];
};

bool msr_is_allowed(uint32_t index);

/* Sets what firmware would have set. */
int msrs_set_for_boot(int vcpu_fd, struct error *err);

/* The TSC is kept apart, since all vCPUs must be given the same one. */
int msrs_read(int vcpu_fd, struct msr_list *list, uint64_t *tsc, struct error *err);
int msrs_write_tsc(int vcpu_fd, uint64_t tsc, struct error *err);

/*
 * Comes after the TSC, which was set to `tsc`, and after the local APIC: KVM drops a deadline
 * unless the timer is in that mode.
 */
int msrs_write(int vcpu_fd, const struct msr_list *list, uint64_t tsc, struct error *err);
