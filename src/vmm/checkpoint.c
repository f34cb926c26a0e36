#include "vmm/checkpoint.h"

#include "base/alloc.h"
#include "base/clock.h"
#include "base/fd.h"
#include "vmm/layout.h"
#include "vmm/snapshot/record.h"
#include "vmm/snapshot/working_set.h"

static int record_working_set(struct microvm *machine, struct error *err)
{
    AUTO(working_set_free) struct working_set set = {0};

    if (working_set_collect(&set, &machine->memory, &machine->ram.pagemap,
                            machine->rehearsal_is_watched, err) < 0)
        return -1;
    working_set_end_rehearsal(&machine->memory, machine->ram.watcher);
    machine->rehearsal_is_watched = false;
    machine->working_set.size = 0;
    working_set_encode(&set, &machine->working_set);
    return 0;
}

static void map_working_set(struct microvm *machine, struct bytes record)
{
    AUTO(working_set_free) struct working_set set = {0};

    working_set_decode(&set, record);
    working_set_map(&set, &machine->memory, machine->vcpus.each[0].fd);
    working_set_encode(&set, &machine->working_set);
}

/* The guest's kernel answers this by reseeding its random generator. */
static void begin_generation(struct microvm *machine)
{
    random_fill(machine->ram.base + LAYOUT_GENERATION_ID, GENERATION_ID_SIZE);
    vm_interrupt(&machine->vm, GENERATION_IRQ);
}

static int describe_state(struct microvm *machine, struct manifest *manifest, struct error *err)
{
    AUTO_FREE struct vm_state *state = NEW(struct vm_state);
    AUTO_BUFFER struct buffer devices = {0};

    devices_save(machine->devices, &devices);
    if (vm_state_capture(state, &machine->vm, &machine->vcpus, err) < 0)
        return -1;
    state_record_encode(
        state,
        &(struct state_attachments){buffer_bytes(&devices), buffer_bytes(&machine->working_set)},
        &manifest->state);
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
static int save_paused(struct microvm *machine, const struct save_target *target, struct error *err)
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
    if ((machine->rehearsing && record_working_set(machine, err) < 0) ||
        describe_state(machine, &manifest, err) < 0 ||
        devices_describe_disk(machine->devices, &manifest, err) < 0 ||
        ram_write_layer(&machine->ram, &target->memory_id, target->memory_writer,
                        machine->rehearsing, &plan, &manifest, err) < 0 ||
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
    machine->rehearsing = target->rehearse;
    if (machine->rehearsing) {
        machine->rehearsal_is_watched =
            working_set_begin_rehearsal(&machine->memory, machine->ram.watcher);
        begin_generation(machine);
    }
    return 0;
}

int microvm_save(struct microvm *machine, const struct save_target *target, int64_t *pause_ns,
                 struct error *err)
{
    bool was_running = !machine->paused;
    /* Nobody waits for a guest that is to stay paused, and a rehearsal needs the watcher itself. */
    bool copies_early =
        was_running && !target->stay_paused && !target->rehearse && !machine->rehearsing;
    int result = copies_early ? ram_begin_early_copy(&machine->ram, target->memory_writer, err) : 0;

    if (result == 0) {
        int64_t start = clock_now_ns();

        microvm_pause(machine);
        result = save_paused(machine, target, err);
        *pause_ns = clock_now_ns() - start;
    }
    if (was_running && !atomic_load(&machine->stopping) && (result < 0 || !target->stay_paused))
        microvm_resume(machine);
    return result;
}

void microvm_finish_save(struct microvm *machine)
{
    ram_end_early_copy(&machine->ram);
}

int microvm_restore(struct microvm *machine, const struct microvm_source *source, struct error *err)
{
    const struct manifest *manifest = source->manifest;
    AUTO_FREE struct vm_state *state = NEW(struct vm_state);
    struct state_attachments attached;

    if (state_record_decode(buffer_bytes(&manifest->state), manifest->shape.cpus, state, &attached,
                            err) < 0 ||
        microvm_assemble(machine, source, err) < 0 ||
        ram_load(&machine->ram, manifest, source->layer_fds, err) < 0 ||
        vm_state_load(state, &machine->vm, &machine->vcpus, err) < 0 ||
        devices_restore(machine->devices, attached.devices, err) < 0)
        return error_wrap(err, "restoring the checkpoint");

    map_working_set(machine, attached.working_set);
    begin_generation(machine);
    microvm_resume(machine);
    return 0;
}
