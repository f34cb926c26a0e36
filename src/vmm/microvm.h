/*
 * The one machine of a VMM: KVM, memory and devices put together. It lasts as long as the process.
 * One thread calls these functions; the vCPUs and the devices have their own.
 */
#pragma once

#include <stdatomic.h>

#include "vmm/boot/pvh.h"
#include "vmm/devices/devices.h"
#include "vmm/snapshot/ram.h"

struct microvm {
    struct vm vm;
    struct vcpus vcpus;
    struct ram ram;
    struct devices *devices;
    struct guest_memory memory;

    struct shape shape;
    uint64_t image_size;
    bool image_dax;
    bool started;
    bool paused;

    struct buffer working_set; /* as a record; it is handed down from checkpoint to checkpoint */
    bool rehearsing;
    bool rehearsal_is_watched;

    int ignored_fd; /* an eventfd for writes that need no answer; nobody reads it */

    atomic_bool stopping;
    int stopped_fd; /* an eventfd, which is readable once `stop_reason` is complete */
    char stop_reason[160];
};

/* What a boot and a restore both start from. The descriptors that are used are taken. */
struct microvm_source {
    const struct manifest *manifest;
    int *layer_fds;
    int *image_fd;
    struct id top_id;
    int *top_writer;
    int *top_reader;
};

/* Does all that a jail forbids. */
int microvm_create(struct microvm *machine, int kvm_fd, int console_fd, struct error *err);

/*
 * Adds the parts that every guest has, which spares a boot or restore the work. Call it only if
 * that is still some milliseconds off (kvm/vm.h says why). It may be repeated.
 */
int microvm_prepare(struct microvm *machine, struct error *err);

/* Gives the machine the manifest's shape, image and disk, and zeroed memory. It stays paused. */
int microvm_assemble(struct microvm *machine, const struct microvm_source *source,
                     struct error *err);

int microvm_boot(struct microvm *machine, const struct microvm_source *source,
                 const struct boot_source *boot, struct error *err);

/* Both may be repeated. */
void microvm_pause(struct microvm *machine);
void microvm_resume(struct microvm *machine);

/* From any thread: the guest has stopped for good. The first reason is kept. */
void microvm_stop(struct microvm *machine, const char *format, ...) PRINTF_LIKE(2, 3);
