#include "vmm/kvm/state.h"

#include <errno.h>
#include <stdlib.h>

/*
 * How far a host's TSC rate may be from the guest's, in parts per million, if the host cannot scale
 * it. A guest keeps time by an invariant TSC. Without one it has kvmclock, and only its timers are
 * off; that is so in an emulated host, whose rate is measured anew, and roughly, at each boot.
 */
enum {
    MILLION = 1000000,
    INVARIANT_TSC_TOLERANCE = 1000,
    KVMCLOCK_TOLERANCE = 250000,
};

enum {
    FAR_OFF_MS = 60 * 1000
};

/* Reading the run state can deliver a pending INIT, so it is first. Any read can change events. */
static int capture_vcpu(struct vcpu_state *state, int fd, uint64_t *tsc, struct error *err)
{
    if (KVM_CALL(fd, KVM_GET_MP_STATE, &state->mp_state, err) < 0 ||
        KVM_CALL(fd, KVM_GET_REGS, &state->regs, err) < 0 ||
        KVM_CALL(fd, KVM_GET_SREGS, &state->sregs, err) < 0 ||
        KVM_CALL(fd, KVM_GET_XSAVE, state->xsave, err) < 0 ||
        KVM_CALL(fd, KVM_GET_XCRS, &state->xcrs, err) < 0 ||
        KVM_CALL(fd, KVM_GET_DEBUGREGS, &state->debugregs, err) < 0 ||
        KVM_CALL(fd, KVM_GET_LAPIC, &state->lapic, err) < 0 ||
        msrs_read(fd, &state->msrs, tsc, err) < 0)
        return -1;
    return KVM_CALL(fd, KVM_GET_VCPU_EVENTS, &state->events, err);
}

int vm_state_capture(struct vm_state *state, const struct vm *vm, const struct vcpus *vcpus,
                     struct error *err)
{
    struct kvm_irqchip chip = {.chip_id = KVM_IRQCHIP_IOAPIC};
    struct kvm_clock_data clock = {0};
    int tsc_khz = KVM_CALL(vcpus->each[0].fd, KVM_GET_TSC_KHZ, 0, err);

    if (tsc_khz < 0)
        return -1;
    for (unsigned i = 0; i < vcpus->count; i++) {
        uint64_t tsc = 0;

        if (capture_vcpu(&state->vcpus[i], vcpus->each[i].fd, &tsc, err) < 0)
            return error_wrap(err, "saving vCPU %u", i);
        state->tsc = MAX(state->tsc, tsc);
    }
    if (KVM_CALL(vm->fd, KVM_GET_CLOCK, &clock, err) < 0 ||
        KVM_CALL(vm->fd, KVM_GET_IRQCHIP, &chip, err) < 0)
        return -1;
    state->cpuid = vm->cpuid;
    state->tsc_khz = (uint64_t)tsc_khz;
    state->clock_ns = clock.clock;
    state->ioapic = chip.chip.ioapic;
    state->vcpu_count = vcpus->count;
    return 0;
}

static int match_tsc_rate(const struct vm *vm, int fd, int64_t wanted_khz, struct error *err)
{
    int64_t tolerance =
        cpuid_has_invariant_tsc(&vm->cpuid) ? INVARIANT_TSC_TOLERANCE : KVMCLOCK_TOLERANCE;
    int64_t host_khz = KVM_CALL(fd, KVM_GET_TSC_KHZ, 0, err);

    if (host_khz < 0)
        return -1;
    if (vm->scales_tsc && host_khz != wanted_khz)
        return KVM_CALL(fd, KVM_SET_TSC_KHZ, wanted_khz, err);
    if (labs(host_khz - wanted_khz) * MILLION > host_khz * tolerance)
        return error_set(err, ERROR_INCOMPATIBLE,
                         "it needs a TSC of %ld kHz, and this CPU cannot scale its own of %ld kHz",
                         wanted_khz, host_khz);
    return 0;
}

/*
 * KVM takes a TSC that is within a second of the last one written to mean "join that counter", and
 * ignores the value. That keeps the vCPUs in step. But before Linux 6.7 making a vCPU counts as a
 * write, and a guest that was saved soon after its boot would see its time jump, even backwards. So
 * the first write is of a value that is far from the real one.
 */
static int load_tsc(const struct vm_state *state, const struct vm *vm, const struct vcpus *vcpus,
                    struct error *err)
{
    for (unsigned i = 0; i < vcpus->count; i++)
        if (match_tsc_rate(vm, vcpus->each[i].fd, (int64_t)state->tsc_khz, err) < 0)
            return -1;
    if (msrs_write_tsc(vcpus->each[0].fd, state->tsc + state->tsc_khz * FAR_OFF_MS, err) < 0)
        return -1;
    for (unsigned i = 0; i < vcpus->count; i++)
        if (msrs_write_tsc(vcpus->each[i].fd, state->tsc, err) < 0)
            return -1;
    return 0;
}

/* KVM answers state that this host cannot run with EINVAL. */
static int blame_state(struct error *err)
{
    if (errno == EINVAL)
        err->code = ERROR_INCOMPATIBLE;
    return -1;
}

/* The special registers hold the APIC's base, and setting the general ones clears events. */
static int load_vcpu(const struct vcpu_state *state, int fd, uint64_t tsc, struct error *err)
{
    if (KVM_CALL(fd, KVM_SET_MP_STATE, &state->mp_state, err) < 0 ||
        KVM_CALL(fd, KVM_SET_REGS, &state->regs, err) < 0 ||
        KVM_CALL(fd, KVM_SET_SREGS, &state->sregs, err) < 0 ||
        KVM_CALL(fd, KVM_SET_XSAVE, state->xsave, err) < 0 ||
        (state->xcrs.nr_xcrs > 0 && KVM_CALL(fd, KVM_SET_XCRS, &state->xcrs, err) < 0) ||
        KVM_CALL(fd, KVM_SET_DEBUGREGS, &state->debugregs, err) < 0 ||
        KVM_CALL(fd, KVM_SET_LAPIC, &state->lapic, err) < 0 ||
        msrs_write(fd, &state->msrs, tsc, err) < 0)
        return -1;
    return KVM_CALL(fd, KVM_SET_VCPU_EVENTS, &state->events, err);
}

int vm_state_load(const struct vm_state *state, struct vm *vm, struct vcpus *vcpus,
                  struct error *err)
{
    const struct kvm_irqchip chip = {.chip_id = KVM_IRQCHIP_IOAPIC, .chip.ioapic = state->ioapic};
    const struct kvm_clock_data clock = {.clock = state->clock_ns}; /* no flags: no leap */

    if (cpuid_narrow(&vm->cpuid, &state->cpuid, err) < 0 || vcpus_identify(vcpus, vm, err) < 0)
        return -1;
    if (load_tsc(state, vm, vcpus, err) < 0)
        return blame_state(err);
    for (unsigned i = 0; i < vcpus->count; i++) {
        if (load_vcpu(&state->vcpus[i], vcpus->each[i].fd, state->tsc, err) < 0) {
            blame_state(err);
            return error_wrap(err, "loading vCPU %u", i);
        }
    }
    if (KVM_CALL(vm->fd, KVM_SET_CLOCK, &clock, err) < 0)
        return -1;
    return KVM_CALL(vm->fd, KVM_SET_IRQCHIP, &chip, err);
}
