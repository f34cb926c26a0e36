#include "vmm/control.h"

#include <errno.h>
#include <malloc.h>
#include <sys/socket.h>

#include "base/fd.h"
#include "base/unix.h"
#include "hutch/vmm_protocol.h"
#include "vmm/checkpoint.h"

enum {
    BOOT_FD_KERNEL = VMM_START_DESCRIPTORS,
    BOOT_FD_INITRD,
    BOOT_DESCRIPTORS,

    /* A daemon that reads no answers loses its connection. */
    SEND_TIMEOUT_MS = 5000,
};

struct control {
    struct microvm *machine;
    int connection;
    struct packet request;
    struct buffer answer;
};

/* A number that is too large stays so, for the check on its range. */
static uint32_t read_u32(const struct packet *request, enum vmm_field field)
{
    return (uint32_t)MIN(wire_u64(request->value, field, 0), UINT32_MAX);
}

static int read_id(const struct packet *request, enum vmm_field field, struct id *id,
                   struct error *err)
{
    if (!id_parse(wire_string(request->value, field), id))
        return error_set(err, ERROR_INVALID, "the request has no valid id for a new layer");
    return 0;
}

static int expect_descriptors(const struct packet *request, size_t count, struct error *err)
{
    if (request->fd_count != count)
        return error_set(err, ERROR_INVALID, "the request has %zu descriptors, and needs %zu",
                         request->fd_count, count);
    return 0;
}

/* Reads what a boot and a restore have in common. An empty file is an empty manifest. */
static int read_source(struct packet *request, size_t first_layer, struct manifest *manifest,
                       struct microvm_source *source, struct error *err)
{
    uint64_t size;

    *source = (struct microvm_source){
        .manifest = manifest,
        .layer_fds = &request->fds[first_layer],
        .image_fd = &request->fds[VMM_START_IMAGE],
        .top_writer = &request->fds[VMM_START_TOP_WRITER],
        .top_reader = &request->fds[VMM_START_TOP_READER],
    };
    if (request->fd_count < first_layer)
        return expect_descriptors(request, first_layer, err);
    if (read_id(request, VMM_FIELD_TOP_LAYER, &source->top_id, err) < 0 ||
        fd_size(request->fds[VMM_START_MANIFEST], &size, err) < 0 ||
        (size > 0 && manifest_read(request->fds[VMM_START_MANIFEST], manifest, err) < 0) ||
        expect_descriptors(request, first_layer + manifest->layer_count, err) < 0)
        return -1;
    return manifest_check_layers(manifest, source->layer_fds, err);
}

static int serve_boot(struct control *control, struct error *err)
{
    struct packet *request = &control->request;
    AUTO(manifest_free) struct manifest manifest = {0};
    struct microvm_source source;
    const char *command_line = wire_string(request->value, VMM_FIELD_COMMAND_LINE);
    const struct shape shape = {
        .cpus = read_u32(request, VMM_FIELD_CPUS),
        .memory_mib = read_u32(request, VMM_FIELD_MEMORY_MIB),
        .disk_mib = read_u32(request, VMM_FIELD_DISK_MIB),
    };

    if (shape_check(&shape, err) < 0 ||
        cpuid_apply_model(&control->machine->vm.cpuid, read_u32(request, VMM_FIELD_CPU_MODEL),
                          err) < 0 ||
        read_source(request, BOOT_DESCRIPTORS, &manifest, &source, err) < 0 ||
        fd_size(*source.image_fd, &manifest.image_size, err) < 0)
        return -1;
    if (shape.disk_mib < manifest.shape.disk_mib)
        return error_set(err, ERROR_INVALID, "a disk of %u MiB cannot shrink to %u MiB",
                         manifest.shape.disk_mib, shape.disk_mib);
    manifest.shape = shape;
    manifest.image_dax = read_u32(request, VMM_FIELD_IMAGE_DAX);

    const struct boot_source boot = {request->fds[BOOT_FD_KERNEL], request->fds[BOOT_FD_INITRD],
                                     command_line ? command_line : ""};
    return microvm_boot(control->machine, &source, &boot, err);
}

static int serve_restore(struct control *control, struct error *err)
{
    AUTO(manifest_free) struct manifest manifest = {0};
    struct microvm_source source;
    uint64_t image_size;

    if (read_source(&control->request, VMM_START_DESCRIPTORS, &manifest, &source, err) < 0 ||
        shape_check(&manifest.shape, err) < 0 || fd_size(*source.image_fd, &image_size, err) < 0)
        return -1;
    if (image_size != manifest.image_size)
        return error_set(err, ERROR_CORRUPT, "the image is not the one that the checkpoint had");
    return microvm_restore(control->machine, &source, err);
}

static int serve_save(struct control *control, struct error *err)
{
    struct packet *request = &control->request;
    struct save_target target = {
        .manifest_fd = request->fds[VMM_SAVE_MANIFEST],
        .memory_writer = request->fds[VMM_SAVE_MEMORY_WRITER],
        .memory_reader = &request->fds[VMM_SAVE_MEMORY_READER],
        .top_writer = &request->fds[VMM_SAVE_TOP_WRITER],
        .top_reader = &request->fds[VMM_SAVE_TOP_READER],
        .stay_paused = read_u32(request, VMM_FIELD_PAUSED),
        .rehearse = read_u32(request, VMM_FIELD_REHEARSE),
    };

    if (expect_descriptors(request, VMM_SAVE_DESCRIPTORS, err) < 0 ||
        read_id(request, VMM_FIELD_MEMORY_LAYER, &target.memory_id, err) < 0 ||
        read_id(request, VMM_FIELD_TOP_LAYER, &target.top_id, err) < 0)
        return -1;

    int64_t pause_ns = 0;
    int result = microvm_save(control->machine, &target, &pause_ns, err);
    wire_put_u64(&control->answer, VMM_FIELD_PAUSE_NS, (uint64_t)pause_ns);
    return result;
}

static int serve_status(struct control *control, struct error *err)
{
    struct microvm *machine = control->machine;
    uint64_t memory_used;

    wire_put_u64(&control->answer, VMM_FIELD_VERSION, VMM_PROTOCOL_VERSION);
    wire_put_u64(&control->answer, VMM_FIELD_STARTED, machine->started);
    wire_put_u64(&control->answer, VMM_FIELD_PAUSED, machine->started && machine->paused);
    if (!machine->started)
        return microvm_prepare(machine, err);
    if (ram_private_size(&machine->ram, &memory_used, err) < 0)
        return -1;
    wire_put_u64(&control->answer, VMM_FIELD_MEMORY_USED, memory_used);
    wire_put_u64(&control->answer, VMM_FIELD_DISK_USED, devices_disk_used(machine->devices));
    return 0;
}

static bool starts_guest(uint16_t type)
{
    return type == VMM_BOOT || type == VMM_RESTORE;
}

static int dispatch(struct control *control, struct error *err)
{
    uint16_t type = control->request.type;

    if (type == VMM_STATUS)
        return serve_status(control, err);
    if (starts_guest(type) == control->machine->started)
        return error_set(err, ERROR_CONFLICT, "the VMM has %s guest",
                         control->machine->started ? "already got a" : "no");
    switch (type) {
    case VMM_BOOT:
        return serve_boot(control, err);
    case VMM_RESTORE:
        return serve_restore(control, err);
    case VMM_SAVE:
        return serve_save(control, err);
    case VMM_PAUSE:
        microvm_pause(control->machine);
        return 0;
    case VMM_RESUME:
        microvm_resume(control->machine);
        return 0;
    default:
        return error_set(err, ERROR_INVALID, "the VMM knows no request %u", type);
    }
}

static void send_answer(struct control *control, enum vmm_message type)
{
    struct error ignored;

    if (control->connection >= 0 &&
        packet_send(control->connection, type, buffer_bytes(&control->answer), NULL, 0,
                    clock_deadline(SEND_TIMEOUT_MS), &ignored) < 0)
        fd_close(&control->connection);
    control->answer.size = 0;
}

static void send_error(struct control *control, enum vmm_message type, const struct error *err)
{
    control->answer.size = 0;
    wire_put_u64(&control->answer, VMM_FIELD_CODE, err->code);
    wire_put_string(&control->answer, VMM_FIELD_MESSAGE, err->message);
    send_answer(control, type);
}

/* These requests each hand a socket over, and are not answered. */
static void take_socket(struct control *control)
{
    struct packet *request = &control->request;

    if (request->fd_count == 1 && request->type == VMM_EGRESS)
        devices_set_egress(control->machine->devices, fd_take(&request->fds[0]));
    else if (request->fd_count == 1)
        devices_connect(control->machine->devices, fd_take(&request->fds[0]),
                        read_u32(request, VMM_FIELD_PORT));
    packet_close(request);
}

/* Fails only if the VMM cannot go on. */
static int serve_request(struct control *control, struct error *err)
{
    struct packet *request = &control->request;
    bool had_guest = control->machine->started;

    if (packet_receive(control->connection, request, 0, err) < 0) {
        if (err->code == ERROR_INVALID)
            send_error(control, VMM_FAILED, err);
        else if (err->code != ERROR_TIMEOUT)
            fd_close(&control->connection);
        return 0;
    }
    if (request->type == VMM_CONNECT || request->type == VMM_EGRESS) {
        take_socket(control);
        return 0;
    }

    int result = dispatch(control, err);
    packet_close(request); /* before the answer, which says that no writer is left */
    if (result < 0)
        send_error(control, VMM_FAILED, err);
    else
        send_answer(control, VMM_DONE);
    if (request->type == VMM_SAVE)
        microvm_finish_save(control->machine);
    if (starts_guest(request->type) || request->type == VMM_SAVE)
        malloc_trim(0);
    return starts_guest(request->type) && !had_guest ? result : 0;
}

static void accept_connection(struct control *control, int listener)
{
    int connection = accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);

    if (connection < 0)
        return;
    fd_close(&control->connection);
    control->connection = connection;
}

static int report_stop(struct control *control, struct error *err)
{
    devices_flush_console(control->machine->devices);
    error_set(err, ERROR_CRASHED, "%s", control->machine->stop_reason);
    send_error(control, VMM_STOPPED, err);
    return -1;
}

int control_serve(struct microvm *machine, int listener, struct error *err)
{
    static struct control control;

    control.machine = machine;
    control.connection = -1;
    for (;;) {
        enum {
            STOPPED,
            LISTENER,
            CONNECTION
        };
        struct pollfd fds[] = {
            [STOPPED] = {machine->stopped_fd, POLLIN, 0},
            [LISTENER] = {listener, POLLIN, 0},
            [CONNECTION] = {control.connection, POLLIN, 0},
        };

        if (poll(fds, ARRAY_SIZE(fds), -1) < 0 && errno != EINTR)
            return error_errno(err, "waiting for a request");
        if (fds[STOPPED].revents)
            return report_stop(&control, err);
        if (fds[LISTENER].revents) {
            accept_connection(&control, listener);
        } else if (fds[CONNECTION].revents) {
            if (serve_request(&control, err) < 0)
                return -1;
            if (control.connection < 0 && !machine->started)
                return 0;
        }
    }
}
