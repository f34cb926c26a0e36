/* All that KVM holds for a machine, and its way out of KVM and back in. The vCPUs must be paused.
 */
#pragma once

#include "vmm/kvm/msrs.h"
#include "vmm/kvm/vcpus.h"

enum {
    /*
     * An XSAVE area is larger, and needs KVM_GET_XSAVE2, only for a process that has asked the
     * kernel for AMX. This one never does, and exec forgets that its parent did.
     */
    XSAVE_SIZE = 4096
};

struct vcpu_state {
    struct kvm_mp_state mp_state;
    struct kvm_regs regs;
    struct kvm_sregs sregs;
    uint8_t xsave[XSAVE_SIZE];
    struct kvm_xcrs xcrs;
    struct kvm_debugregs debugregs;
    struct kvm_lapic_state lapic;
    struct kvm_vcpu_events events;
    struct msr_list msrs;
};

/* The PICs are left out: Linux masks them at the local APIC, and never programs them. */
struct vm_state {
    struct cpuid_table cpuid;
    uint64_t tsc_khz;
    uint64_t tsc;
    uint64_t clock_ns;
    struct kvm_ioapic_state ioapic;
    unsigned vcpu_count;
    struct vcpu_state vcpus[SHAPE_MAX_CPUS];
};

/* Stop the devices first: a request that finishes raises an interrupt. */
int vm_state_capture(struct vm_state *state, const struct vm *vm, const struct vcpus *vcpus,
                     struct error *err);

/*
 * Loads vCPUs that have never run, once guest memory is in place. The guest's clocks go on from
 * where they were. State that this host cannot run is ERROR_INCOMPATIBLE.
 */
int vm_state_load(const struct vm_state *state, struct vm *vm, struct vcpus *vcpus,
                  struct error *err);
