/* The body of the DSDT: the AML (ACPI 6.5, chapter 20) that lists a machine's devices. */
#pragma once

#include "base/buffer.h"

void dsdt_append_definitions(struct buffer *aml);
