#include "vmm/kvm/msrs.h"

#include <asm/kvm_para.h>

#include "vmm/kvm/vm.h"

#define MSR_TSC 0x10U
#define MSR_SPEC_CTRL 0x48U
#define MSR_TSX_CTRL 0x122U
#define MSR_MISC_FEATURES_ENABLES 0x140U
#define MSR_SYSENTER_CS 0x174U
#define MSR_SYSENTER_ESP 0x175U
#define MSR_SYSENTER_EIP 0x176U
#define MSR_MISC_ENABLE 0x1a0U
#define MSR_PAT 0x277U
#define MSR_MTRR_DEF_TYPE 0x2ffU
#define MSR_TSC_DEADLINE 0x6e0U
#define MSR_STAR 0xc0000081U
#define MSR_LSTAR 0xc0000082U
#define MSR_CSTAR 0xc0000083U
#define MSR_SYSCALL_MASK 0xc0000084U
#define MSR_KERNEL_GS_BASE 0xc0000102U
#define MSR_TSC_AUX 0xc0000103U
#define MSR_AMD_HWCR 0xc0010015U
#define MSR_AMD_VIRT_SPEC_CTRL 0xc001011fU

enum {
    MISC_ENABLE_FAST_STRINGS = 1 << 0,
    MISC_ENABLE_NO_BRANCH_TRACE = 1 << 11,
    MISC_ENABLE_NO_EVENT_SAMPLING = 1 << 12,
    MTRR_ENABLE = 1 << 11,
    MTRR_WRITE_BACK = 6,
};

/*
 * All that a guest can set, given its CPUID, and that has an effect. EFER, the APIC's base and the
 * segment bases travel with the special registers. An optional one exists only on some CPUs and
 * starts as zero, so it is saved only when it is not.
 */
static const struct {
    uint32_t index;
    bool optional;
} ALLOWED[] = {
    {MSR_SYSENTER_CS, false},
    {MSR_SYSENTER_ESP, false},
    {MSR_SYSENTER_EIP, false},
    {MSR_STAR, false},
    {MSR_LSTAR, false},
    {MSR_CSTAR, false},
    {MSR_SYSCALL_MASK, false},
    {MSR_KERNEL_GS_BASE, false},
    {MSR_MISC_ENABLE, false},
    {MSR_PAT, false},
    {MSR_MTRR_DEF_TYPE, false},
    {MSR_KVM_SYSTEM_TIME_NEW, false},
    {MSR_TSC_DEADLINE, false},
    {MSR_KVM_PV_EOI_EN, true},
    {MSR_MISC_FEATURES_ENABLES, true},
    {MSR_AMD_HWCR, true},
    {MSR_TSC_AUX, true},
    {MSR_SPEC_CTRL, true},
    {MSR_AMD_VIRT_SPEC_CTRL, true},
    {MSR_TSX_CTRL, true},
};

_Static_assert(ARRAY_SIZE(ALLOWED) <= MSRS_MAX, "a list holds every allowed MSR");

static void append(struct msr_list *list, uint32_t index, uint64_t value)
{
    list->entries[list->count++] = (struct kvm_msr_entry){.index = index, .data = value};
}

bool msr_is_allowed(uint32_t index)
{
    for (size_t i = 0; i < ARRAY_SIZE(ALLOWED); i++)
        if (ALLOWED[i].index == index)
            return true;
    return false;
}

/* KVM stops at the first MSR that it refuses, and returns how many it did. */
static int write_all(int vcpu_fd, const struct msr_list *list, struct error *err)
{
    int done = KVM_CALL(vcpu_fd, KVM_SET_MSRS, list, err);

    if (done >= 0 && (uint32_t)done < list->count)
        return error_set(err, ERROR_INCOMPATIBLE, "this host refuses the value %#llx in MSR %#x",
                         list->entries[done].data, list->entries[done].index);
    return done < 0 ? -1 : 0;
}

int msrs_set_for_boot(int vcpu_fd, struct error *err)
{
    struct msr_list list = {0};

    append(&list, MSR_MISC_ENABLE,
           MISC_ENABLE_FAST_STRINGS | MISC_ENABLE_NO_BRANCH_TRACE | MISC_ENABLE_NO_EVENT_SAMPLING);
    /* Without this, Linux maps a DAX image as uncached. */
    append(&list, MSR_MTRR_DEF_TYPE, MTRR_ENABLE | MTRR_WRITE_BACK);
    return write_all(vcpu_fd, &list, err);
}

/* Reads the allowed MSRs from `first` on, up to one that KVM refuses. Returns how many it read. */
static int read_run(int vcpu_fd, size_t first, struct msr_list *list, struct error *err)
{
    struct msr_list run = {0};

    for (size_t i = first; i < ARRAY_SIZE(ALLOWED); i++)
        append(&run, ALLOWED[i].index, 0);

    int done = KVM_CALL(vcpu_fd, KVM_GET_MSRS, &run, err);
    for (int i = 0; i < done; i++)
        if (run.entries[i].data != 0 || !ALLOWED[first + (size_t)i].optional)
            append(list, run.entries[i].index, run.entries[i].data);
    return done;
}

int msrs_read(int vcpu_fd, struct msr_list *list, uint64_t *tsc, struct error *err)
{
    struct msr_list counter = {0};

    list->count = 0;
    for (size_t next = 0; next < ARRAY_SIZE(ALLOWED); next++) {
        int done = read_run(vcpu_fd, next, list, err);

        if (done < 0)
            return -1;
        next += (size_t)done;
        if (next < ARRAY_SIZE(ALLOWED) && !ALLOWED[next].optional)
            return error_set(err, ERROR_INTERNAL, "KVM does not give MSR %#x", ALLOWED[next].index);
    }
    append(&counter, MSR_TSC, 0);
    if (KVM_CALL(vcpu_fd, KVM_GET_MSRS, &counter, err) != 1)
        return error_set(err, ERROR_INTERNAL, "KVM does not give the TSC");
    *tsc = counter.entries[0].data;
    return 0;
}

int msrs_write_tsc(int vcpu_fd, uint64_t tsc, struct error *err)
{
    struct msr_list counter = {0};

    append(&counter, MSR_TSC, tsc);
    return write_all(vcpu_fd, &counter, err);
}

int msrs_write(int vcpu_fd, const struct msr_list *list, uint64_t tsc, struct error *err)
{
    struct msr_list rest = *list;

    /*
     * A deadline reads as zero from the moment it passes, although its interrupt may not be in the
     * APIC yet. One tick too many does no harm, and one too few stops that vCPU's timers.
     */
    for (size_t i = 0; i < rest.count; i++)
        if (rest.entries[i].index == MSR_TSC_DEADLINE && rest.entries[i].data == 0)
            rest.entries[i].data = tsc;
    return write_all(vcpu_fd, &rest, err);
}
