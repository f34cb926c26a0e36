/*
 * hutch-vmm itself, jailed, on this host's KVM. The guest is a few 32-bit instructions, which even
 * a KVM that cannot run Linux manages. The system tests have the real guests.
 */
#include "testing.h"

#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/unix.h"
#include "format/console.h"
#include "format/manifest.h"
#include "hutch/vmm_protocol.h"
#include "jail/spawn.h"
#include "vmm/layout.h"
#include "vmm/snapshot/record.h"
#include "vmm/snapshot/working_set.h"
#include "vmm/tiny_kernel.h"

enum {
    TIMEOUT_MS = 60000,
    IMAGE_SIZE = 3 * 4096,
};

/* Waits to be restored, and then powers off if it has kept both its register and its memory. */
static const uint8_t GUEST[] = {
    0x8b, 0x1d, 0x00, 0xf0, 0x0e, 0x00, /*    mov 0xef000, %ebx     the generation id */
    0x89, 0x1d, 0x00, 0x00, 0x30, 0x00, /*    mov %ebx, 0x300000 */
    0x66, 0xba, 0xf8, 0x03,             /*    mov $0x3f8, %dx */
    0xb0, '!',  0xee,                   /*    mov $'!', %al; out %al, %dx */
    0x3b, 0x1d, 0x00, 0xf0, 0x0e, 0x00, /* 1: cmp 0xef000, %ebx */
    0x74, 0xf8,                         /*    je 1b */
    0x66, 0xba, 0x00, 0x06,             /*    mov $0x600, %dx       power off */
    0x3b, 0x1d, 0x00, 0x00, 0x30, 0x00, /*    cmp 0x300000, %ebx */
    0x74, 0x01,                         /*    je 2f */
    0x42,                               /*    inc %edx              reset instead */
    0xb0, 0x34, 0xee,                   /* 2: mov $0x34, %al; out %al, %dx */
};

static struct vmm {
    pid_t pid;
    int control;
    int console;
    char *socket_path;
    struct packet answer;
} vmms[2], *const parent = &vmms[0], *const child = &vmms[1];

static struct manifest saved;
static int memory_layer = -1;
static bool rehearse;

static void skip_unless_usable(int kvm)
{
    static struct vm vm;
    struct error err;

    if (kvm < 0 || vm_create(&vm, kvm, &err) < 0) {
        print_message("%s\n", kvm < 0 ? "/dev/kvm cannot be opened" : err.message);
        skip();
    }
    close(vm.fd);
}

static void start(struct vmm *vmm)
{
    const char *build = getenv("HUTCH_BUILD");
    AUTO_FD int kvm = open("/dev/kvm", O_RDWR | O_CLOEXEC);
    struct error err;

    skip_unless_usable(kvm);
    AUTO_FREE char *program = alloc_printf("%s/libexec/hutch/hutch-vmm", build ? build : "build");
    vmm->socket_path = alloc_printf("%s/%s", test_folder(), id_new().text);
    AUTO_FD int listener = unix_listen(vmm->socket_path, SOCK_SEQPACKET, &err);
    assert_ok(listener, &err);
    assert_ok(vmm->control = unix_connect(vmm->socket_path, SOCK_SEQPACKET, &err), &err);
    vmm->console = memory_file_of(NULL, 0);

    const struct jail_request request = {program, (const char *[]){"hutch-vmm", NULL},
                                         (int[]){listener, kvm, vmm->console}, 3, .stderr_fd = -1};
    AUTO_FD int pidfd = jail_spawn(&request, &vmm->pid, &err);
    assert_ok(pidfd, &err);
}

static int wait_for_exit(struct vmm *vmm)
{
    int status;

    assert_int_equal(waitpid(vmm->pid, &status, 0), vmm->pid);
    vmm->pid = 0;
    return status;
}

static int end_all(void **state)
{
    (void)state;
    for (struct vmm *vmm = vmms; vmm < vmms + ARRAY_SIZE(vmms); vmm++) {
        if (vmm->pid > 0 && kill(vmm->pid, SIGKILL) == 0)
            wait_for_exit(vmm);
        if (vmm->socket_path) {
            fd_close(&vmm->control);
            fd_close(&vmm->console);
            free(TAKE(vmm->socket_path));
        }
    }
    manifest_free(&saved);
    saved = (struct manifest){0};
    fd_close(&memory_layer);
    return 0;
}

static uint16_t receive(struct vmm *vmm)
{
    struct error err;

    assert_ok(packet_receive(vmm->control, &vmm->answer, clock_deadline(TIMEOUT_MS), &err), &err);
    return vmm->answer.type;
}

/* Closes the descriptors. Every request names two new layers, whether it needs them or not. */
static uint16_t ask(struct vmm *vmm, enum vmm_message type, int *fds, size_t count)
{
    AUTO_BUFFER struct buffer value = {0};
    struct error err;

    wire_put_u64(&value, VMM_FIELD_CPUS, 2);
    wire_put_u64(&value, VMM_FIELD_MEMORY_MIB, SHAPE_MIN_MEMORY_MIB);
    wire_put_u64(&value, VMM_FIELD_DISK_MIB, SHAPE_MIN_DISK_MIB);
    wire_put_u64(&value, VMM_FIELD_IMAGE_DAX, true);
    wire_put_u64(&value, VMM_FIELD_REHEARSE, rehearse);
    wire_put_string(&value, VMM_FIELD_MEMORY_LAYER, id_new().text);
    wire_put_string(&value, VMM_FIELD_TOP_LAYER, id_new().text);
    assert_ok(packet_send(vmm->control, type, buffer_bytes(&value), fds, count, NO_DEADLINE, &err),
              &err);
    while (count > 0)
        fd_close(&fds[--count]);
    return receive(vmm);
}

static void assert_said(const struct vmm *vmm, uint16_t type, enum error_code code,
                        const char *text)
{
    struct error err;

    assert_int_equal(vmm->answer.type, type);
    error_set(&err, error_code_from_number(wire_u64(vmm->answer.value, VMM_FIELD_CODE, 0)), "%s",
              wire_string(vmm->answer.value, VMM_FIELD_MESSAGE));
    assert_error(&err, code, text);
}

static uint64_t status_of(struct vmm *vmm, enum vmm_field field)
{
    assert_int_equal(ask(vmm, VMM_STATUS, NULL, 0), VMM_DONE);
    return wire_u64(vmm->answer.value, field, UINT64_MAX);
}

static int new_image(void)
{
    return memory_file_of((uint8_t[IMAGE_SIZE]){0}, IMAGE_SIZE);
}

static void boot_parent(void)
{
    const struct tiny_kernel kernel = tiny_kernel_of((struct bytes){GUEST, sizeof(GUEST)});
    AUTO_BUFFER struct buffer console = {0};
    struct error err;

    start(parent);
    int top = memory_file_of(NULL, 0);
    int fds[] = {new_image(),
                 top,
                 dup(top),
                 memory_file_of(NULL, 0),
                 memory_file_of(&kernel, sizeof(kernel)),
                 memory_file_of("initrd", 6)};
    assert_int_equal(ask(parent, VMM_BOOT, fds, ARRAY_SIZE(fds)), VMM_DONE);

    for (int64_t deadline = clock_deadline(TIMEOUT_MS); console.size == 0;) {
        if (wait_for_fd(parent->control, POLLIN, clock_deadline(1)) &&
            receive(parent) == VMM_STOPPED &&
            strstr(wire_string(parent->answer.value, VMM_FIELD_MESSAGE), "KVM")) {
            print_message("%s\n", wire_string(parent->answer.value, VMM_FIELD_MESSAGE));
            buffer_free(&console);
            skip();
        }
        assert_true(clock_now_ms() < deadline);
        assert_ok(console_read(parent->console, &console, &err), &err);
    }
    assert_string_equal(buffer_string(&console), "!");
}

/* One of the descriptors may be made to refuse writes. */
static uint16_t save_parent(enum vmm_save_descriptor unwritable)
{
    AUTO_FD int manifest = memory_file_of(NULL, 0);
    int top = memory_file_of(NULL, 0);
    struct error err;

    manifest_free(&saved);
    fd_close(&memory_layer);
    memory_layer = memory_file_of(NULL, 0);
    int fds[] = {dup(manifest), dup(memory_layer), dup(memory_layer), top, dup(top)};
    if (unwritable < VMM_SAVE_DESCRIPTORS) {
        close(fds[unwritable]);
        fds[unwritable] = open("/dev/full", O_WRONLY | O_CLOEXEC);
    }
    if (ask(parent, VMM_SAVE, fds, ARRAY_SIZE(fds)) == VMM_DONE)
        assert_ok(manifest_read(manifest, &saved, &err), &err);
    rehearse = false;
    return parent->answer.type;
}

static uint16_t restore_child(void)
{
    AUTO_BUFFER struct buffer encoded = {0};
    int top = memory_file_of(NULL, 0);

    start(child);
    assert_false(status_of(child, VMM_FIELD_STARTED)); /* which makes it a spare */
    manifest_encode(&saved, &encoded);
    int fds[] = {new_image(), top, dup(top), memory_file_of(encoded.data, encoded.size),
                 dup(memory_layer)};
    return ask(child, VMM_RESTORE, fds, ARRAY_SIZE(fds));
}

static void assert_child_goes_on(void)
{
    assert_int_equal(restore_child(), VMM_DONE);
    receive(child);
    assert_said(child, VMM_STOPPED, ERROR_CRASHED, "the guest powered off");
    assert_int_equal(wait_for_exit(child), W_EXITCODE(EXIT_FAILURE, 0));
}

static void a_fork_has_the_parents_registers_and_memory_and_a_new_generation_id(void **state)
{
    (void)state;
    boot_parent();
    assert_int_equal(save_parent(VMM_SAVE_DESCRIPTORS), VMM_DONE);
    assert_int_equal(status_of(parent, VMM_FIELD_MEMORY_USED), 0);
    assert_child_goes_on();
    assert_false(status_of(parent, VMM_FIELD_PAUSED));
}

static void a_failed_save_leaves_the_guest_running_and_the_next_one_whole(void **state)
{
    (void)state;
    boot_parent();
    assert_int_equal(save_parent(VMM_SAVE_MEMORY_WRITER), VMM_FAILED);
    save_parent(VMM_SAVE_MANIFEST);
    assert_said(parent, VMM_FAILED, ERROR_DISK_FULL, "writing the manifest");
    assert_false(status_of(parent, VMM_FIELD_PAUSED));
    assert_int_equal(save_parent(VMM_SAVE_DESCRIPTORS), VMM_DONE);
    assert_child_goes_on();
}

static void a_paused_guest_stays_paused_through_a_save_and_a_new_connection(void **state)
{
    struct error err;

    (void)state;
    boot_parent();
    assert_int_equal(ask(parent, VMM_PAUSE, NULL, 0), VMM_DONE);
    assert_int_equal(ask(parent, VMM_PAUSE, NULL, 0), VMM_DONE);
    assert_int_equal(save_parent(VMM_SAVE_DESCRIPTORS), VMM_DONE);
    fd_close(&parent->control);
    assert_ok(parent->control = unix_connect(parent->socket_path, SOCK_SEQPACKET, &err), &err);
    assert_true(status_of(parent, VMM_FIELD_PAUSED));
    assert_int_equal(ask(parent, VMM_RESUME, NULL, 0), VMM_DONE);
    assert_false(status_of(parent, VMM_FIELD_PAUSED));
}

/* The guest stays paused, so all that the rehearsal touches is its new generation id. */
static void the_save_after_a_rehearsal_is_flat_and_has_a_working_set(void **state)
{
    static struct vm_state machine;
    AUTO(working_set_free) struct working_set set = {0};
    struct state_attachments attached;
    struct error err;

    (void)state;
    boot_parent();
    assert_int_equal(ask(parent, VMM_PAUSE, NULL, 0), VMM_DONE);
    rehearse = true;
    assert_int_equal(save_parent(VMM_SAVE_DESCRIPTORS), VMM_DONE);
    assert_int_equal(save_parent(VMM_SAVE_DESCRIPTORS), VMM_DONE);
    assert_int_equal(saved.layer_count, 1);

    assert_ok(state_record_decode(buffer_bytes(&saved.state), 2, &machine, &attached, &err), &err);
    working_set_decode(&set, attached.working_set);
    assert_int_equal(set.written.count, 1);
    assert_int_equal(set.written.extents[0].page, LAYOUT_GENERATION_ID / GUEST_PAGE_SIZE);
    assert_child_goes_on();
}

static void a_checkpoint_from_another_vendor_is_incompatible(void **state)
{
    static struct vm_state machine;
    AUTO_BUFFER struct buffer original = {0};
    struct state_attachments attached;
    struct error err;

    (void)state;
    boot_parent();
    assert_int_equal(save_parent(VMM_SAVE_DESCRIPTORS), VMM_DONE);
    original = saved.state;
    saved.state = (struct buffer){0};
    assert_ok(state_record_decode(buffer_bytes(&original), 2, &machine, &attached, &err), &err);
    memcpy(&machine.cpuid.entries[0].ebx, "Else", 4);
    state_record_encode(&machine, &attached, &saved.state);

    restore_child();
    assert_said(child, VMM_FAILED, ERROR_INCOMPATIBLE, "it needs a CPU from Else");
    assert_int_equal(wait_for_exit(child), W_EXITCODE(EXIT_FAILURE, 0));
}

static void requests_out_of_place_are_refused_and_harm_nothing(void **state)
{
    (void)state;
    boot_parent();
    ask(parent, VMM_RESTORE, NULL, 0);
    assert_said(parent, VMM_FAILED, ERROR_CONFLICT, "already got a guest");
    ask(parent, VMM_SAVE, NULL, 0);
    assert_said(parent, VMM_FAILED, ERROR_INVALID, "has 0 descriptors, and needs 5");
    ask(parent, VMM_STOPPED, NULL, 0);
    assert_said(parent, VMM_FAILED, ERROR_INVALID, "knows no request");
    assert_false(status_of(parent, VMM_FIELD_PAUSED));
}

static void a_vmm_with_no_guest_ends_with_its_connection(void **state)
{
    (void)state;
    start(parent);
    ask(parent, VMM_PAUSE, NULL, 0);
    assert_said(parent, VMM_FAILED, ERROR_CONFLICT, "has no guest");
    assert_false(status_of(parent, VMM_FIELD_STARTED));
    fd_close(&parent->control);
    assert_int_equal(wait_for_exit(parent), 0);
}

#define TEST(name) cmocka_unit_test_teardown(name, end_all)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_fork_has_the_parents_registers_and_memory_and_a_new_generation_id),
        TEST(a_failed_save_leaves_the_guest_running_and_the_next_one_whole),
        TEST(a_paused_guest_stays_paused_through_a_save_and_a_new_connection),
        TEST(the_save_after_a_rehearsal_is_flat_and_has_a_working_set),
        TEST(a_checkpoint_from_another_vendor_is_incompatible),
        TEST(requests_out_of_place_are_refused_and_harm_nothing),
        TEST(a_vmm_with_no_guest_ends_with_its_connection),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
