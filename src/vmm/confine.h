/* Puts the VMM in its jail, with the system calls that it needs from then on. */
#pragma once

#include "base/error.h"

int vmm_confine(struct error *err);
