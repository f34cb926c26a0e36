#include "vmm/boot/acpi.h"

#include <string.h>

#include "vmm/boot/dsdt.h"
#include "vmm/layout.h"

#define PACKED __attribute__((packed))
#define OEM_ID                                                                                     \
    {                                                                                              \
        'H', 'U', 'T', 'C', 'H', ' '                                                               \
    }

enum {
    TABLE_ALIGNMENT = 16,
    RSDP_REVISION = 2,
    XSDT_REVISION = 1,
    FADT_REVISION = 6,
    MADT_REVISION = 5,
    DSDT_REVISION = 2,

    SPACE_PORTS = 1,
    ACCESS_BYTE = 1,

    BOOT_NO_VGA = 1 << 2,
    BOOT_NO_MSI = 1 << 3,
    BOOT_NO_RTC = 1 << 5,

    FADT_NO_POWER_BUTTON = 1 << 4,
    FADT_NO_SLEEP_BUTTON = 1 << 5,
    FADT_HAS_RESET_REGISTER = 1 << 10,
    FADT_HARDWARE_REDUCED = 1 << 20,

    MADT_LOCAL_APIC = 0,
    MADT_IOAPIC = 1,
    MADT_ENABLED = 1,
};

struct PACKED rsdp {
    char signature[8];
    uint8_t checksum; /* of the members before `length` */
    char oem_id[6];
    uint8_t revision;
    uint32_t rsdt;
    uint32_t length;
    uint64_t xsdt;
    uint8_t extended_checksum;
    uint8_t reserved[3];
};

struct PACKED header {
    char signature[4];
    uint32_t length;
    uint8_t revision;
    uint8_t checksum;
    char oem_id[6];
    char oem_table_id[8];
    uint32_t oem_revision;
    char creator_id[4];
    uint32_t creator_revision;
};

struct PACKED register_address {
    uint8_t space, bit_width, bit_offset, access_size;
    uint64_t address;
};

/* What follows the header. A hardware-reduced machine leaves most of it zero. */
struct PACKED fadt {
    uint8_t fixed_hardware[73];
    uint16_t boot_flags;
    uint8_t reserved;
    uint32_t flags;
    struct register_address reset;
    uint8_t reset_value;
    uint16_t arm_boot_flags;
    uint8_t minor_version;
    uint64_t facs;
    uint64_t dsdt;
    struct register_address fixed_registers[8];
    struct register_address sleep_control;
    struct register_address sleep_status;
    uint64_t hypervisor_id;
};

_Static_assert(sizeof(struct header) + sizeof(struct fadt) == 276, "the FADT of ACPI 6");

struct PACKED madt_local_apic {
    uint8_t type, length, processor, apic_id;
    uint32_t flags;
};

struct PACKED madt_ioapic {
    uint8_t type, length, id, reserved;
    uint32_t address, first_interrupt;
};

/* The byte that makes the sum zero. */
static uint8_t checksum(const void *data, size_t size)
{
    uint8_t sum = 0;

    for (size_t i = 0; i < size; i++)
        sum += ((const uint8_t *)data)[i];
    return (uint8_t)-sum;
}

/* Returns the table's address in the guest. */
static uint64_t add_table(struct buffer *tables, const char signature[4], uint8_t revision,
                          const void *body, size_t size)
{
    struct header header = {
        .length = (uint32_t)(sizeof(header) + size),
        .revision = revision,
        .oem_id = OEM_ID,
        .oem_table_id = {'S', 'A', 'N', 'D', 'B', 'O', 'X', ' '},
        .creator_id = {'H', 'U', 'T', 'C'},
    };
    size_t start = roundup(tables->size, TABLE_ALIGNMENT);

    memcpy(header.signature, signature, sizeof(header.signature));
    header.checksum = checksum(&header, sizeof(header)) + checksum(body, size);
    buffer_append(tables, (uint8_t[TABLE_ALIGNMENT]){0}, start - tables->size);
    buffer_append(tables, &header, sizeof(header));
    buffer_append(tables, body, size);
    return LAYOUT_ACPI_TABLES + start;
}

static uint64_t add_dsdt(struct buffer *tables)
{
    AUTO_BUFFER struct buffer body = {0};

    dsdt_append_definitions(&body);
    return add_table(tables, "DSDT", DSDT_REVISION, body.data, body.size);
}

static struct register_address port_register(uint16_t port)
{
    return (struct register_address){SPACE_PORTS, 8, 0, ACCESS_BYTE, port};
}

static uint64_t add_fadt(struct buffer *tables, uint64_t dsdt)
{
    const struct fadt body = {
        .boot_flags = BOOT_NO_VGA | BOOT_NO_MSI | BOOT_NO_RTC,
        .flags = FADT_HARDWARE_REDUCED | FADT_HAS_RESET_REGISTER | FADT_NO_POWER_BUTTON |
                 FADT_NO_SLEEP_BUTTON,
        .reset = port_register(PORT_RESET),
        .reset_value = RESET_COMMAND,
        .dsdt = dsdt,
        .sleep_control = port_register(PORT_SLEEP),
        .sleep_status = port_register(PORT_SLEEP),
    };

    return add_table(tables, "FACP", FADT_REVISION, &body, sizeof(body));
}

static uint64_t add_madt(struct buffer *tables, unsigned cpus)
{
    AUTO_BUFFER struct buffer body = {0};
    const uint32_t address_and_flags[] = {LAYOUT_LOCAL_APIC, 0};
    const struct madt_ioapic ioapic = {MADT_IOAPIC, sizeof(ioapic), .address = LAYOUT_IOAPIC};

    buffer_append(&body, address_and_flags, sizeof(address_and_flags));
    buffer_append(&body, &ioapic, sizeof(ioapic));
    for (unsigned i = 0; i < cpus; i++) {
        const struct madt_local_apic apic = {MADT_LOCAL_APIC, sizeof(apic), i, i, MADT_ENABLED};

        buffer_append(&body, &apic, sizeof(apic));
    }
    return add_table(tables, "APIC", MADT_REVISION, body.data, body.size);
}

void acpi_build_tables(struct buffer *tables, unsigned cpus)
{
    struct rsdp rsdp = {
        .signature = {'R', 'S', 'D', ' ', 'P', 'T', 'R', ' '},
        .oem_id = OEM_ID,
        .revision = RSDP_REVISION,
        .length = sizeof(rsdp),
    };
    uint64_t listed[2];

    buffer_append(tables, &rsdp, sizeof(rsdp));
    listed[0] = add_fadt(tables, add_dsdt(tables));
    listed[1] = add_madt(tables, cpus);
    rsdp.xsdt = add_table(tables, "XSDT", XSDT_REVISION, listed, sizeof(listed));
    rsdp.checksum = checksum(&rsdp, offsetof(struct rsdp, length));
    rsdp.extended_checksum = checksum(&rsdp, sizeof(rsdp));
    memcpy(tables->data, &rsdp, sizeof(rsdp));
}
