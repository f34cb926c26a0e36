#include "vmm/sample_state.h"

#include <asm/kvm_para.h>

#include "base/alloc.h"
#include "testing.h"

struct vm_state *sample_state_new(unsigned cpus)
{
    static const uint32_t leaves[] = {0, 1, 7, 0xd, 0x80000001};
    struct vm_state *state = NEW(struct vm_state);

    for (size_t i = 0; i < ARRAY_SIZE(leaves); i++)
        state->cpuid.entries[state->cpuid.count++] =
            (struct kvm_cpuid_entry2){.function = leaves[i], .eax = 7, .ecx = 1};
    state->tsc_khz = 3000000;
    state->tsc = test_random();
    state->clock_ns = test_random();
    test_random_fill(&state->ioapic, sizeof(state->ioapic));
    for (; state->vcpu_count < cpus; state->vcpu_count++) {
        struct vcpu_state *vcpu = &state->vcpus[state->vcpu_count];

        test_random_fill(&vcpu->regs,
                         offsetof(struct vcpu_state, msrs) - offsetof(struct vcpu_state, regs));
        vcpu->mp_state.mp_state = KVM_MP_STATE_HALTED;
        vcpu->sregs.cr4 = vcpu->sregs.efer = 0;
        vcpu->events.smi.smm = vcpu->events.smi.pending = 0;
        vcpu->msrs = (struct msr_list){1, 0, {{MSR_KVM_SYSTEM_TIME_NEW, 0, test_random()}}};
    }
    return state;
}
