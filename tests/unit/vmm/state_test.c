/* A machine's state on its way into this host's KVM and out again. No guest runs. */
#include "testing.h"

#include <fcntl.h>

#include "base/clock.h"
#include "base/fd.h"
#include "vmm/kvm/state.h"

enum {
    CPUS = 2,
    DAY_S = 24 * 60 * 60,
};

static struct vm vm;
static struct vcpus vcpus;

static void make_machine(void)
{
    AUTO_FD int kvm = open("/dev/kvm", O_RDWR | O_CLOEXEC);
    struct error err;

    if (kvm < 0 || vm_create(&vm, kvm, &err) < 0) {
        print_message("%s\n", kvm < 0 ? "/dev/kvm cannot be opened" : err.message);
        skip();
    }
    vcpus_init(&vcpus, &(struct vcpu_hooks){0});
    assert_ok(vm_add_interrupt_controllers(&vm, &err), &err);
    assert_ok(vcpus_grow(&vcpus, &vm, CPUS, &err), &err);
    assert_ok(vcpus_identify(&vcpus, &vm, &err), &err);
}

static uint64_t tsc_of(unsigned index)
{
    struct msr_list unused;
    uint64_t tsc;
    struct error err;

    assert_ok(msrs_read(vcpus.each[index].fd, &unused, &tsc, &err), &err);
    return tsc;
}

/* Before Linux 6.7, making a vCPU does what the first load does here. */
static void a_tsc_is_restored_even_if_it_is_close_to_the_one_that_kvm_has(void **state)
{
    static struct vm_state saved;
    struct error err;

    (void)state;
    make_machine();
    assert_ok(vm_state_capture(&saved, &vm, &vcpus, &err), &err);
    saved.tsc += saved.tsc_khz * MS_PER_S * DAY_S;
    assert_ok(vm_state_load(&saved, &vm, &vcpus, &err), &err);
    if (tsc_of(0) < saved.tsc) {
        print_message("this KVM gives guests the host's TSC, and cannot set it\n");
        skip();
    }

    saved.tsc += saved.tsc_khz * MS_PER_S * 3 / 4;
    assert_ok(vm_state_load(&saved, &vm, &vcpus, &err), &err);
    for (unsigned i = 0; i < CPUS; i++)
        assert_true(tsc_of(i) >= saved.tsc);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_tsc_is_restored_even_if_it_is_close_to_the_one_that_kvm_has),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
