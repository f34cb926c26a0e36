/*
 * Reads a machine's state, and fits its CPUID to a host's. Chance would never make a whole record,
 * so the input is tried both as one and as changes to a good one.
 */
#include "base/alloc.h"
#include "vmm/sample_state.h"
#include "vmm/snapshot/record.h"
#include "vmm/snapshot/working_set.h"

static struct vm_state *sample;

static void read_working_set(struct bytes record)
{
    AUTO(working_set_free) struct working_set set = {0};
    uint64_t written = 0;

    working_set_decode(&set, record);
    for (size_t i = 0; i < set.written.count; i++)
        written += set.written.extents[i].count;
    if (written > WORKING_SET_MAX_WRITTEN)
        abort();
}

static void read_state(struct bytes record)
{
    AUTO_FREE struct vm_state *state = NEW(struct vm_state);
    struct cpuid_table host = sample->cpuid;
    struct state_attachments attached;
    struct error err;

    if (state_record_decode(record, 1, state, &attached, &err) < 0 ||
        cpuid_narrow(&host, &state->cpuid, &err) < 0) {
        if (err.code != ERROR_CORRUPT && err.code != ERROR_INCOMPATIBLE)
            abort();
        return;
    }
    for (size_t i = 0; i < state->vcpus[0].msrs.count; i++)
        if (!msr_is_allowed(state->vcpus[0].msrs.entries[i].index))
            abort();
    if (attached.devices.data + attached.devices.size > record.data + record.size ||
        host.count > sample->cpuid.count)
        abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_BUFFER struct buffer record = {0};

    if (!sample) {
        sample = sample_state_new(1);
        cpuid_filter(&sample->cpuid);
    }
    read_state((struct bytes){data, size});
    read_working_set((struct bytes){data, size});

    state_record_encode(sample, &(struct state_attachments){.devices = bytes_of_string("devices")},
                        &record);
    for (size_t i = 0; i + 3 <= size; i += 3)
        record.data[(size_t)(data[i] << 8 | data[i + 1]) % record.size] = data[i + 2];
    read_state(buffer_bytes(&record));
    return 0;
}
