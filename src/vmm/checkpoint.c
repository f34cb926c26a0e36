#include "vmm/checkpoint.h"

#include "base/alloc.h"
#include "base/fd.h"
#include "vmm/layout.h"
#include "vmm/snapshot/record.h"

static int describe_state(struct microvm *machine, struct manifest *manifest, struct error *err)
{
    AUTO_FREE struct vm_state *state = NEW(struct vm_state);
    AUTO_BUFFER struct buffer devices = {0};

    devices_save(machine->devices, &devices);
    if (vm_state_capture(state, &machine->vm, &machine->vcpus, err) < 0)
        return -1;
    state_record_encode(state, buffer_bytes(&devices), &manifest->state);
    cpuid_brand(&machine->vm.cpuid, manifest->cpu);
    return 0;
}

static int write_manifest(const struct manifest *manifest, int fd, struct error *err)
{
    AUTO_BUFFER struct buffer encoded = {0};

    manifest_encode(manifest, &encoded);
    if (fd_pwrite_all(fd, encoded.data, encoded.size, 0, err) < 0)
        return error_wrap(err, "writing the manifest");
    return 0;
}

/* All that can fail for want of room comes before the machine changes over to the new layers. */
int microvm_save(struct microvm *machine, const struct save_target *target, struct error *err)
{
    AUTO(memory_plan_free) struct memory_plan plan = {0};
    AUTO(manifest_free)
    struct manifest manifest = {
        .shape = machine->shape,
        .image_size = machine->image_size,
        .image_dax = machine->image_dax,
    };

    if (atomic_load(&machine->stopping))
        return error_set(err, ERROR_CRASHED, "the guest has stopped");
    if (describe_state(machine, &manifest, err) < 0 ||
        devices_describe_disk(machine->devices, &manifest, err) < 0 ||
        ram_write_layer(&machine->ram, &target->memory_id, target->memory_writer, &plan, &manifest,
                        err) < 0 ||
        write_manifest(&manifest, target->manifest_fd, err) < 0)
        return -1;

    if (ram_adopt_layer(&machine->ram, &target->memory_id, fd_take(target->memory_reader), &plan,
                        err) < 0) {
        microvm_stop(machine, "%s", err->message);
        return -1;
    }
    devices_seal_disk(machine->devices,
                      &(struct disk_top){target->top_id, fd_take(target->top_writer),
                                         fd_take(target->top_reader)});
    return 0;
}

int microvm_restore(struct microvm *machine, const struct microvm_source *source, struct error *err)
{
    const struct manifest *manifest = source->manifest;
    AUTO_FREE struct vm_state *state = NEW(struct vm_state);
    struct bytes devices;

    if (state_record_decode(buffer_bytes(&manifest->state), manifest->shape.cpus, state, &devices,
                            err) < 0 ||
        microvm_assemble(machine, source, err) < 0 ||
        ram_load(&machine->ram, manifest, source->layer_fds, err) < 0 ||
        vm_state_load(state, &machine->vm, &machine->vcpus, err) < 0 ||
        devices_restore(machine->devices, devices, err) < 0)
        return error_wrap(err, "restoring the checkpoint");

    random_fill(machine->ram.base + LAYOUT_GENERATION_ID, GENERATION_ID_SIZE);
    vm_interrupt(&machine->vm, GENERATION_IRQ);
    microvm_resume(machine);
    return 0;
}
