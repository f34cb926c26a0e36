/* Where things are in a guest's physical address space. devices/devices.h places the devices. */
#pragma once

#include "base/macros.h"

enum {
    GUEST_PAGE_SIZE = 4096,

    LAYOUT_WARM_BOOT_FLAG = 0x472, /* in the BIOS data area */
    LAYOUT_START_INFO = 0x6000,
    LAYOUT_BASE_RAM_END = 0xa0000,
    LAYOUT_ACPI_TABLES = 0xe0000,
    LAYOUT_GENERATION_ID = 0xef000,
    LAYOUT_EXTENDED_RAM = 0x100000,

    GENERATION_ID_SIZE = 16,
    GENERATION_IRQ = 23,

    /* ACPI 6.5, 4.8.3.6 and 4.8.3.7. */
    PORT_SLEEP = 0x600,
    PORT_RESET = 0x601,
    SLEEP_TYPE_OFF = 5,
    SLEEP_COMMAND_OFF = 1 << 5 | SLEEP_TYPE_OFF << 2,
    RESET_COMMAND = 1,
};

/* RAM goes round the hole between these two. A DAX image starts at the first whole GiB past it. */
#define LAYOUT_HOLE_START (3 * GIB)
#define LAYOUT_HOLE_END (4 * GIB)

#define LAYOUT_IOAPIC UINT32_C(0xfec00000)
#define LAYOUT_LOCAL_APIC UINT32_C(0xfee00000)

/* KVM on Intel wants one page and three pages of its own, to run a vCPU without paging. */
#define LAYOUT_IDENTITY_MAP UINT32_C(0xfffbc000)
#define LAYOUT_TSS UINT32_C(0xfffbd000)
