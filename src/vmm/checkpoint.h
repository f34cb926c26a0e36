/* Saving a machine as a manifest and layers, and starting one from them. */
#pragma once

#include "vmm/machine.h"

/* The descriptors that the machine keeps are taken. */
struct save_target {
    int manifest_fd;
    struct id memory_id;
    int memory_writer;
    int *memory_reader;
    struct id top_id;
    int *top_writer;
    int *top_reader;
};

/* The machine must be paused. After a failure it is as it was, unless it has stopped. */
int machine_save(struct machine *machine, const struct save_target *target, struct error *err);

/* The manifest is hostile. After a failure the machine is of no use. */
int machine_restore(struct machine *machine, const struct machine_source *source,
                    struct error *err);
