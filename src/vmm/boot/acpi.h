/* The ACPI tables of a hardware-reduced machine (ACPI 6.5, 4.1 and 5.2). */
#pragma once

#include "base/buffer.h"

/* Fills an empty buffer with tables that belong at LAYOUT_ACPI_TABLES. The RSDP is first. */
void acpi_build_tables(struct buffer *tables, unsigned cpus);
