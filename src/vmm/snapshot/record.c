#include "vmm/snapshot/record.h"

#include <asm/processor-flags.h>
#include <inttypes.h>
#include <string.h>

#include "base/wire.h"

enum state_tag {
    TAG_VERSION = 1,
    TAG_CPUID = 2,
    TAG_TSC_KHZ = 3,
    TAG_TSC = 4,
    TAG_CLOCK_NS = 5,
    TAG_IOAPIC = 6,
    TAG_VCPU = 7,
    TAG_DEVICES = 8,
    TAG_WORKING_SET = 9,
};

enum {
    VCPU_TAG_MSRS = 9,
    EFER_SVME = 1 << 12,
    MAX_TSC_KHZ = 100 * 1000 * 1000,
};

/* These are structures of the kernel's ABI, so their layout is fixed. */
#define VCPU_PART(tag, member)                                                                     \
    {                                                                                              \
        tag, #member, offsetof(struct vcpu_state, member),                                         \
            sizeof(((struct vcpu_state *)0)->member)                                               \
    }

static const struct vcpu_part {
    uint16_t tag;
    const char *name;
    size_t offset;
    size_t size;
} VCPU_PARTS[] = {
    VCPU_PART(1, mp_state), VCPU_PART(2, regs),      VCPU_PART(3, sregs), VCPU_PART(4, xsave),
    VCPU_PART(5, xcrs),     VCPU_PART(6, debugregs), VCPU_PART(7, lapic), VCPU_PART(8, events),
};

static void encode_vcpu(const struct vcpu_state *vcpu, struct buffer *record)
{
    size_t begun = wire_begin(record, TAG_VCPU);

    for (const struct vcpu_part *part = VCPU_PARTS; part < VCPU_PARTS + ARRAY_SIZE(VCPU_PARTS);
         part++)
        wire_put(record, part->tag, (const char *)vcpu + part->offset, part->size);
    wire_put(record, VCPU_TAG_MSRS, vcpu->msrs.entries,
             vcpu->msrs.count * sizeof(vcpu->msrs.entries[0]));
    wire_end(record, begun);
}

void state_record_encode(const struct vm_state *state, const struct state_attachments *attached,
                         struct buffer *record)
{
    wire_put_u64(record, TAG_VERSION, STATE_RECORD_VERSION);
    wire_put(record, TAG_CPUID, state->cpuid.entries,
             state->cpuid.count * sizeof(state->cpuid.entries[0]));
    wire_put_u64(record, TAG_TSC_KHZ, state->tsc_khz);
    wire_put_u64(record, TAG_TSC, state->tsc);
    wire_put_u64(record, TAG_CLOCK_NS, state->clock_ns);
    wire_put(record, TAG_IOAPIC, &state->ioapic, sizeof(state->ioapic));
    for (unsigned i = 0; i < state->vcpu_count; i++)
        encode_vcpu(&state->vcpus[i], record);
    wire_put(record, TAG_WORKING_SET, attached->working_set.data, attached->working_set.size);
    wire_put(record, TAG_DEVICES, attached->devices.data, attached->devices.size);
}

static int damaged(struct error *err, const char *part)
{
    return error_set(err, ERROR_CORRUPT, "the machine's state has a missing or malformed %s", part);
}

#define COPY_ENTRIES(list, value)                                                                  \
    copy_entries((list)->entries, &(list)->count, sizeof((list)->entries[0]),                      \
                 ARRAY_SIZE((list)->entries), value)

static bool copy_entries(void *entries, uint32_t *count, size_t size, size_t capacity,
                         struct bytes value)
{
    if (value.size == 0 || value.size % size != 0 || value.size / size > capacity)
        return false;
    memcpy(entries, value.data, value.size);
    *count = (uint32_t)(value.size / size);
    return true;
}

/* KVM holds a guest to its CPUID, but not always a VMM that loads one. */
static int check_vcpu(const struct vcpu_state *vcpu, struct error *err)
{
    for (size_t i = 0; i < vcpu->msrs.count; i++)
        if (!msr_is_allowed(vcpu->msrs.entries[i].index))
            return error_set(err, ERROR_CORRUPT,
                             "the machine's state sets MSR %#x, which it may not",
                             vcpu->msrs.entries[i].index);
    if (vcpu->sregs.cr4 & X86_CR4_VMXE || vcpu->sregs.efer & EFER_SVME)
        return error_set(err, ERROR_CORRUPT, "the machine's state turns nested virtualisation on");
    if (vcpu->events.smi.smm || vcpu->events.smi.pending)
        return error_set(err, ERROR_CORRUPT, "the machine's state is in system management mode");
    return vcpu->mp_state.mp_state > KVM_MP_STATE_SIPI_RECEIVED ? damaged(err, "run state") : 0;
}

static int decode_vcpu(struct bytes record, struct vcpu_state *vcpu, struct error *err)
{
    for (const struct vcpu_part *part = VCPU_PARTS; part < VCPU_PARTS + ARRAY_SIZE(VCPU_PARTS);
         part++)
        if (!wire_copy(record, part->tag, (char *)vcpu + part->offset, part->size))
            return damaged(err, part->name);
    if (!COPY_ENTRIES(&vcpu->msrs, wire_bytes(record, VCPU_TAG_MSRS)))
        return damaged(err, "list of MSRs");
    return check_vcpu(vcpu, err);
}

static int decode_vcpus(struct bytes record, unsigned cpus, struct vm_state *state,
                        struct error *err)
{
    for (struct wire_field field; wire_next(&record, &field);) {
        if (field.tag != TAG_VCPU)
            continue;
        if (state->vcpu_count == SHAPE_MAX_CPUS)
            return damaged(err, "list of vCPUs");
        if (decode_vcpu(field.value, &state->vcpus[state->vcpu_count++], err) < 0)
            return -1;
    }
    return state->vcpu_count == cpus ? 0 : damaged(err, "list of vCPUs");
}

int state_record_decode(struct bytes record, unsigned cpus, struct vm_state *state,
                        struct state_attachments *attached, struct error *err)
{
    uint64_t version = wire_u64(record, TAG_VERSION, 0);

    if (version > STATE_RECORD_VERSION)
        return error_set(err, ERROR_INCOMPATIBLE,
                         "the machine's state has version %" PRIu64 "; upgrade Hutch", version);
    if (version == 0 || !wire_is_valid(record))
        return damaged(err, "record");
    if (!COPY_ENTRIES(&state->cpuid, wire_bytes(record, TAG_CPUID)))
        return damaged(err, "CPUID");

    state->tsc_khz = wire_u64(record, TAG_TSC_KHZ, 0);
    if (state->tsc_khz == 0 || state->tsc_khz > MAX_TSC_KHZ ||
        !wire_copy(record, TAG_TSC, &state->tsc, sizeof(state->tsc)) ||
        !wire_copy(record, TAG_CLOCK_NS, &state->clock_ns, sizeof(state->clock_ns)))
        return damaged(err, "clock");
    if (!wire_copy(record, TAG_IOAPIC, &state->ioapic, sizeof(state->ioapic)))
        return damaged(err, "IOAPIC");
    attached->working_set = wire_bytes(record, TAG_WORKING_SET);
    if (!wire_find(record, TAG_DEVICES, &attached->devices))
        return damaged(err, "record of devices");
    return decode_vcpus(record, cpus, state, err);
}
