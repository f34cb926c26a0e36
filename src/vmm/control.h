/* Serves the daemon's requests (hutch/vmm_protocol.h) for a machine. */
#pragma once

#include "vmm/microvm.h"

/* Returns when the VMM should exit: -1 if the guest stopped or never started, with the reason. */
int control_serve(struct microvm *machine, int listener, struct error *err);
