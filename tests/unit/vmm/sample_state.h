/* A machine's state that decodes, for tests and fuzzers to damage. */
#pragma once

#include "vmm/kvm/state.h"

/* The caller frees it. */
struct vm_state *sample_state_new(unsigned cpus);
