/* Saving a machine as a manifest and layers, and starting one from them. */
#pragma once

#include "vmm/microvm.h"

/* The descriptors that the machine keeps are taken. */
struct save_target {
    int manifest_fd;
    struct id memory_id;
    int memory_writer;
    int *memory_reader;
    struct id top_id;
    int *top_writer;
    int *top_reader;
    bool stay_paused;
    bool rehearse; /* the next save is to hold the working set of what the guest does until then */
};

/* It pauses the machine for as long as it must. After a failure it is as it was, unless it has
 * stopped. */
int microvm_save(struct microvm *machine, const struct save_target *target, int64_t *pause_ns,
                 struct error *err);

/* Must follow each save, whatever its outcome. It frees memory, which nobody needs to wait for. */
void microvm_finish_save(struct microvm *machine);

/* The manifest is hostile. After a failure the machine is of no use. */
int microvm_restore(struct microvm *machine, const struct microvm_source *source,
                    struct error *err);
