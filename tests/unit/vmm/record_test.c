#include "testing.h"

#include <asm/processor-flags.h>

#include "base/alloc.h"
#include "base/wire.h"
#include "vmm/sample_state.h"
#include "vmm/snapshot/record.h"

enum {
    CPUS = 2,
    MSR_FEATURE_CONTROL = 0x3a,
    EFER_SVME = 1 << 12,
};

static int decode(struct bytes record, unsigned cpus, struct error *err)
{
    AUTO_FREE struct vm_state *decoded = NEW(struct vm_state);
    struct state_attachments attached;

    return state_record_decode(record, cpus, decoded, &attached, err);
}

static void state_comes_back_as_it_was(void **state)
{
    AUTO_FREE struct vm_state *original = sample_state_new(SHAPE_MAX_CPUS);
    AUTO_FREE struct vm_state *decoded = NEW(struct vm_state);
    AUTO_BUFFER struct buffer record = {0};
    struct state_attachments attached;
    struct error err;

    (void)state;
    state_record_encode(
        original, &(struct state_attachments){bytes_of_string("devices"), bytes_of_string("pages")},
        &record);
    wire_put_string(&record, UINT16_MAX, "a field of a later Hutch");
    assert_ok(state_record_decode(buffer_bytes(&record), SHAPE_MAX_CPUS, decoded, &attached, &err),
              &err);
    assert_memory_equal(decoded, original, sizeof(*original));
    assert_true(bytes_equal(attached.devices, bytes_of_string("devices")));
    assert_true(bytes_equal(attached.working_set, bytes_of_string("pages")));
}

#define ASSERT_REFUSED(change, text)                                                               \
    do {                                                                                           \
        AUTO_FREE struct vm_state *sample = sample_state_new(CPUS);                                \
        AUTO_BUFFER struct buffer record = {0};                                                    \
        struct error err;                                                                          \
        (change);                                                                                  \
        state_record_encode(sample, &(struct state_attachments){0}, &record);                      \
        assert_int_equal(decode(buffer_bytes(&record), CPUS, &err), -1);                           \
        assert_error(&err, ERROR_CORRUPT, text);                                                   \
    } while (0)

static void state_that_no_guest_could_have_had_is_refused(void **state)
{
    (void)state;
    ASSERT_REFUSED(sample->vcpus[1].msrs.entries[0].index = MSR_FEATURE_CONTROL, "MSR 0x3a");
    ASSERT_REFUSED(sample->vcpus[1].sregs.cr4 = X86_CR4_VMXE, "nested");
    ASSERT_REFUSED(sample->vcpus[0].sregs.efer = EFER_SVME, "nested");
    ASSERT_REFUSED(sample->vcpus[0].events.smi.smm = 1, "system management mode");
    ASSERT_REFUSED(sample->vcpus[0].mp_state.mp_state = KVM_MP_STATE_AP_RESET_HOLD, "run state");
    ASSERT_REFUSED(sample->vcpu_count = 1, "list of vCPUs");
    ASSERT_REFUSED(sample->tsc_khz = UINT64_MAX, "clock");
    ASSERT_REFUSED(sample->cpuid.count = 0, "CPUID");
}

static void more_vcpus_than_there_is_room_for_are_refused(void **state)
{
    AUTO_FREE struct vm_state *sample = sample_state_new(SHAPE_MAX_CPUS);
    AUTO_BUFFER struct buffer record = {0};
    struct error err;

    (void)state;
    state_record_encode(sample, &(struct state_attachments){0}, &record);
    state_record_encode(sample, &(struct state_attachments){0}, &record);
    assert_int_equal(decode(buffer_bytes(&record), 2 * SHAPE_MAX_CPUS, &err), -1);
    assert_error(&err, ERROR_CORRUPT, "list of vCPUs");
}

static void a_record_cut_short_anywhere_is_refused(void **state)
{
    AUTO_FREE struct vm_state *sample = sample_state_new(1);
    AUTO_BUFFER struct buffer record = {0};
    struct error err;

    (void)state;
    state_record_encode(sample, &(struct state_attachments){0}, &record);
    for (size_t size = 0; size < record.size; size++) {
        assert_int_equal(decode((struct bytes){record.data, size}, 1, &err), -1);
        assert_int_equal(err.code, ERROR_CORRUPT);
    }
}

static void a_newer_version_asks_for_an_upgrade(void **state)
{
    AUTO_BUFFER struct buffer record = {0};
    struct error err;

    (void)state;
    wire_put_u64(&record, 1, STATE_RECORD_VERSION + 1);
    assert_int_equal(decode(buffer_bytes(&record), 1, &err), -1);
    assert_error(&err, ERROR_INCOMPATIBLE, "upgrade Hutch");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(state_comes_back_as_it_was),
        cmocka_unit_test(state_that_no_guest_could_have_had_is_refused),
        cmocka_unit_test(more_vcpus_than_there_is_room_for_are_refused),
        cmocka_unit_test(a_record_cut_short_anywhere_is_refused),
        cmocka_unit_test(a_newer_version_asks_for_an_upgrade),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
