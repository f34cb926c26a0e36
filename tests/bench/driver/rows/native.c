/* The host's side alone: hutch-vmm without a daemon, on a guest that does next to nothing. */
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "../child.h"
#include "base/alloc.h"
#include "base/fd.h"
#include "base/unix.h"
#include "format/console.h"
#include "hutch/vmm_protocol.h"
#include "jail/spawn.h"
#include "rows.h"
#include "vmm/layout.h"
#include "vmm/snapshot/record.h"

enum {
    GUEST_MIB = 512,
    SPACING_MS = 100, /* outlasts the grace periods that making or closing a VM begins */
    GUEST_TIMEOUT_MS = 30 * 1000,
};

struct vmm {
    int pidfd;
    int control;
    int console;
};

#define NO_VMM ((struct vmm){-1, -1, -1})

/* Files in the bench's folder, which have no name and so go when they are closed. */
struct files {
    int kvm;
    int image;
    int top;
    int manifest;
    int memory;
};

static void vmm_end(struct vmm *vmm)
{
    if (vmm->pidfd >= 0)
        child_finish(&vmm->pidfd, clock_now_ms());
    fd_close(&vmm->control);
    fd_close(&vmm->console);
}

static void files_close(struct files *files)
{
    fd_close(&files->kvm);
    fd_close(&files->image);
    fd_close(&files->top);
    fd_close(&files->manifest);
    fd_close(&files->memory);
}

static int new_file(const struct bench *bench)
{
    return open(bench->folder, O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
}

static int files_open(const struct bench *bench, struct files *files, struct error *err)
{
    *files = (struct files){open("/dev/kvm", O_RDWR | O_CLOEXEC), new_file(bench), new_file(bench),
                            memfd_create("manifest", MFD_CLOEXEC), new_file(bench)};
    if (files->memory < 0 || ftruncate(files->image, LAYER_PAGE_SIZE) < 0)
        return error_errno(err, "making files in %s", bench->folder);
    return 0;
}

static int expect(struct vmm *vmm, enum vmm_message type, struct error *err)
{
    AUTO(packet_close) struct packet answer = {0};

    if (packet_receive(vmm->control, &answer, clock_deadline(GUEST_TIMEOUT_MS), err) < 0)
        return error_wrap(err, "waiting for the VMM");

    const char *message = wire_string(answer.value, VMM_FIELD_MESSAGE);
    if (answer.type != type || (message && !strstr(message, "powered off")))
        return error_set(err, ERROR_CRASHED, "the VMM says: %s", message);
    return 0;
}

/* A VMM passes over the fields that a request does not take. */
static int ask(struct vmm *vmm, enum vmm_message type, const int *fds, size_t count,
               struct error *err)
{
    AUTO_BUFFER struct buffer value = {0};

    wire_put_u64(&value, VMM_FIELD_CPUS, 1);
    wire_put_u64(&value, VMM_FIELD_MEMORY_MIB, GUEST_MIB);
    wire_put_u64(&value, VMM_FIELD_DISK_MIB, SHAPE_MIN_DISK_MIB);
    wire_put_u64(&value, VMM_FIELD_IMAGE_DAX, true);
    wire_put_string(&value, VMM_FIELD_MEMORY_LAYER, id_new().text);
    wire_put_string(&value, VMM_FIELD_TOP_LAYER, id_new().text);
    if (packet_send(vmm->control, type, buffer_bytes(&value), fds, count, NO_DEADLINE, err) < 0)
        return -1;
    return expect(vmm, VMM_DONE, err);
}

/* Returns when it is what the daemon keeps as a spare. */
static int vmm_start(const struct bench *bench, struct vmm *vmm, int kvm, struct error *err)
{
    AUTO_FREE char *path = alloc_printf("%s/vmm.sock", bench->folder);
    AUTO_FD int listener = unix_listen(path, SOCK_SEQPACKET, err);
    pid_t pid;

    if (listener < 0 || (vmm->control = unix_connect(path, SOCK_SEQPACKET, err)) < 0)
        return -1;
    vmm->console = new_file(bench);

    const int fds[] = {listener, kvm, vmm->console};
    const struct jail_request request = {bench->vmm_path, ARGV("hutch-vmm"), fds,
                                         ARRAY_SIZE(fds), .stderr_fd = -1,   .namespaces = true};
    vmm->pidfd = jail_spawn(&request, &pid, err);
    return vmm->pidfd < 0 ? -1 : ask(vmm, VMM_STATUS, NULL, 0, err);
}

static int boot(const struct bench *bench, struct vmm *vmm, const struct files *files,
                struct error *err)
{
    AUTO_FD int kernel = open(bench->native_guest_path, O_RDONLY | O_CLOEXEC);
    AUTO_FD int initrd = new_file(bench);
    AUTO_BUFFER struct buffer console = {0};
    const uint32_t mib = (uint32_t)bench->size;
    const int fds[] = {files->image, files->top, files->top, files->manifest, kernel, initrd};

    if (kernel < 0)
        return error_errno(err, "opening %s", bench->native_guest_path);
    if (fd_write_all(initrd, &mib, sizeof(mib), err) < 0 ||
        ask(vmm, VMM_BOOT, fds, ARRAY_SIZE(fds), err) < 0)
        return -1;
    for (int64_t deadline = clock_deadline(GUEST_TIMEOUT_MS); console.size == 0;) {
        if (wait_for_fd(vmm->control, POLLIN, clock_deadline(1)))
            return expect(vmm, VMM_DONE, err);
        if (clock_now_ms() > deadline)
            return error_set(err, ERROR_TIMEOUT, "the test guest did not start");
        if (console_read(vmm->console, &console, err) < 0)
            return -1;
    }
    return 0;
}

static int time_save(const struct bench *bench, const struct files *files, struct error *err)
{
    AUTO(vmm_end) struct vmm vmm = NO_VMM;
    AUTO_FD int top = new_file(bench);
    const int fds[VMM_SAVE_DESCRIPTORS] = {files->manifest, files->memory, files->memory, top, top};

    if (vmm_start(bench, &vmm, files->kvm, err) < 0 || boot(bench, &vmm, files, err) < 0)
        return -1;

    struct meter meter = meter_start();
    if (ask(&vmm, VMM_SAVE, fds, ARRAY_SIZE(fds), err) < 0)
        return -1;
    meter_stop(&meter, "save", clock_now_ns());
    return 0;
}

static int time_restore(const struct bench *bench, const struct files *files, struct error *err)
{
    AUTO(vmm_end) struct vmm vmm = NO_VMM;
    const int fds[] = {files->image, files->top, files->top, files->manifest, files->memory};
    int64_t started_ns = clock_now_ns();

    if (vmm_start(bench, &vmm, files->kvm, err) < 0)
        return -1;
    meter_record_ns("spawn", clock_now_ns() - started_ns);
    wait_ms(SPACING_MS);

    struct meter meter = meter_start();
    if (ask(&vmm, VMM_RESTORE, fds, ARRAY_SIZE(fds), err) < 0 || expect(&vmm, VMM_STOPPED, err) < 0)
        return -1;
    meter_stop(&meter, "restore", clock_now_ns());
    return 0;
}

/* ---- The same restore by the fewest calls, with no jail, devices, threads or checks. */

struct bare {
    int vm;
    int vcpu;
    uint8_t *memory;
    struct kvm_run *run;
};

static void bare_free(struct bare *bare)
{
    munmap(bare->run, sizeof(*bare->run));
    fd_close(&bare->vcpu);
    fd_close(&bare->vm);
    munmap(bare->memory, GUEST_MIB * MIB);
}

static int bare_map(struct bare *bare, const struct extent_table *table, int layer,
                    struct error *err)
{
    bare->memory = mmap(NULL, GUEST_MIB * MIB, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (bare->memory == MAP_FAILED)
        return error_errno(err, "reserving the guest's memory");
    for (const struct extent *at = table->extents; at < table->extents + table->count; at++)
        if (mmap(bare->memory + (size_t)at->page * LAYER_PAGE_SIZE,
                 (size_t)at->count * LAYER_PAGE_SIZE, PROT_READ | PROT_WRITE,
                 MAP_PRIVATE | MAP_FIXED, layer, (off_t)at->offset * LAYER_PAGE_SIZE) == MAP_FAILED)
            return error_errno(err, "mapping the guest's memory");
    random_fill(bare->memory + LAYOUT_GENERATION_ID, GENERATION_ID_SIZE);

    const struct kvm_userspace_memory_region slot = {.memory_size = GUEST_MIB * MIB,
                                                     .userspace_addr = (uintptr_t)bare->memory};
    return KVM_CALL(bare->vm, KVM_SET_USER_MEMORY_REGION, &slot, err);
}

/* What a spare VMM has done before its clock starts, too. */
static int bare_prepare(struct bare *bare, int kvm, struct error *err)
{
    if ((bare->vm = KVM_CALL(kvm, KVM_CREATE_VM, 0, err)) < 0 ||
        KVM_CALL(bare->vm, KVM_CREATE_IRQCHIP, 0, err) < 0 ||
        (bare->vcpu = KVM_CALL(bare->vm, KVM_CREATE_VCPU, 0, err)) < 0)
        return -1;
    return 0;
}

static int bare_run(struct bare *bare, const struct vm_state *state, struct error *err)
{
    const struct vcpu_state *vcpu = &state->vcpus[0];

    if (KVM_CALL(bare->vcpu, KVM_SET_CPUID2, &state->cpuid, err) < 0 ||
        KVM_CALL(bare->vcpu, KVM_SET_REGS, &vcpu->regs, err) < 0 ||
        KVM_CALL(bare->vcpu, KVM_SET_SREGS, &vcpu->sregs, err) < 0 ||
        KVM_CALL(bare->vcpu, KVM_SET_XSAVE, vcpu->xsave, err) < 0 ||
        KVM_CALL(bare->vcpu, KVM_SET_LAPIC, &vcpu->lapic, err) < 0 ||
        KVM_CALL(bare->vcpu, KVM_SET_MSRS, &vcpu->msrs, err) < 0 ||
        KVM_CALL(bare->vcpu, KVM_SET_VCPU_EVENTS, &vcpu->events, err) < 0)
        return -1;
    bare->run = mmap(NULL, sizeof(*bare->run), PROT_READ, MAP_SHARED, bare->vcpu, 0);
    if (bare->run == MAP_FAILED)
        return error_errno(err, "mapping the vCPU");
    if (KVM_CALL(bare->vcpu, KVM_RUN, 0, err) < 0)
        return -1;
    if (bare->run->exit_reason != KVM_EXIT_IO || bare->run->io.port != PORT_SLEEP)
        return error_set(err, ERROR_CRASHED, "the bare guest stopped with KVM exit reason %u",
                         bare->run->exit_reason);
    return 0;
}

static int time_bare_restore(const struct files *files, struct error *err)
{
    AUTO(bare_free) struct bare bare = {-1, -1, MAP_FAILED, MAP_FAILED};
    AUTO_MANIFEST struct manifest manifest = {0};
    AUTO_FREE struct vm_state *state = NEW(struct vm_state);
    struct state_attachments attached;

    if (manifest_read(files->manifest, &manifest, err) < 0 ||
        state_record_decode(buffer_bytes(&manifest.state), 1, state, &attached, err) < 0 ||
        bare_prepare(&bare, files->kvm, err) < 0)
        return -1;
    wait_ms(SPACING_MS);

    struct meter meter = meter_start();
    if (bare_map(&bare, &manifest.memory, files->memory, err) < 0 ||
        bare_run(&bare, state, err) < 0)
        return -1;
    meter_stop(&meter, "ioctls", clock_now_ns());
    return 0;
}

int row_native(const struct bench *bench, struct error *err)
{
    for (size_t round = 0; round < bench->samples; round++) {
        AUTO(files_close) struct files files;

        if (files_open(bench, &files, err) < 0 || time_save(bench, &files, err) < 0 ||
            record_plain_write("write", bench->folder, bench->size * MIB, err) < 0 ||
            time_restore(bench, &files, err) < 0 || time_bare_restore(&files, err) < 0)
            return -1;
    }
    return 0;
}
