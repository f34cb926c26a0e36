/* The last stage of jail_enter(): the seccomp filter. */
#pragma once

#include "jail/enter.h"

int jail_filter_install(const struct jail_policy *policy, struct error *err);
