/* Devices whose drivers probe in the background, as the init of a guest or an emulated host meets
 * them. */
#pragma once

#include <stdint.h>

#include "base/error.h"

/* The kernel makes a device's node a moment before the device can be opened. This waits that out.
 */
int device_open(const char *path, int flags, int64_t deadline, struct error *err);
