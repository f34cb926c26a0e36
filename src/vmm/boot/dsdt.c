#include "vmm/boot/dsdt.h"

#include <string.h>

#include "vmm/devices/devices.h"
#include "vmm/layout.h"

enum opcode {
    OP_NAME = 0x08,
    OP_BYTE = 0x0a,
    OP_DWORD = 0x0c,
    OP_STRING = 0x0d,
    OP_SCOPE = 0x10,
    OP_BUFFER = 0x11,
    OP_PACKAGE = 0x12,
    OP_METHOD = 0x14,
    OP_EXTENDED = 0x5b,
    OP_DEVICE = 0x82, /* after OP_EXTENDED */
    OP_NOTIFY = 0x86,
};

/* Section 6.4. */
enum resource {
    RESOURCE_PORTS = 0x47,
    RESOURCE_END = 0x79,
    RESOURCE_MEMORY = 0x86,
    RESOURCE_INTERRUPT = 0x89,
};

enum {
    NAME_SIZE = 4,
    TWO_BYTE_LENGTH = 1 << 6,
    DECODES_16_BITS = 1,
    READ_WRITE = 1,
    EDGE_TRIGGERED_CONSUMER = 3,
    NOTIFY_CHANGED = 0x80,
};

#define EMIT(aml, ...)                                                                             \
    buffer_append(aml, (uint8_t[]){__VA_ARGS__}, sizeof((uint8_t[]){__VA_ARGS__}))
#define WORD(value) (uint8_t)(value), (uint8_t)((value) >> 8)
#define DWORD(value) WORD(value), WORD((value) >> 16)

/* A block's length always takes two bytes here, which is enough for 4 KiB. */
static size_t begin_block(struct buffer *aml, enum opcode opcode)
{
    EMIT(aml, opcode, 0, 0);
    return aml->size - 2;
}

static void end_block(struct buffer *aml, size_t begun)
{
    size_t length = aml->size - begun;

    aml->data[begun] = TWO_BYTE_LENGTH | (length & 0xf);
    aml->data[begun + 1] = (uint8_t)(length >> 4);
}

static void emit_name(struct buffer *aml, const char name[NAME_SIZE])
{
    buffer_append(aml, name, NAME_SIZE);
}

/* The object that is emitted next gets this name. */
static void define(struct buffer *aml, const char *name)
{
    EMIT(aml, OP_NAME);
    emit_name(aml, name);
}

static void define_string(struct buffer *aml, const char *name, const char *text)
{
    define(aml, name);
    EMIT(aml, OP_STRING);
    buffer_append(aml, text, strlen(text) + 1);
}

static void define_pair(struct buffer *aml, const char *name, uint32_t first, uint32_t second)
{
    define(aml, name);
    size_t package = begin_block(aml, OP_PACKAGE);
    EMIT(aml, 2, OP_DWORD, DWORD(first), OP_DWORD, DWORD(second));
    end_block(aml, package);
}

/* The device has the resources in `others`, and an interrupt. */
static void define_resources(struct buffer *aml, struct bytes others, uint32_t irq)
{
    const uint8_t rest[] = {
        RESOURCE_INTERRUPT, WORD(6), EDGE_TRIGGERED_CONSUMER, 1, DWORD(irq), RESOURCE_END, 0,
    };

    define(aml, "_CRS");
    size_t template = begin_block(aml, OP_BUFFER);
    EMIT(aml, OP_BYTE, others.size + sizeof(rest));
    buffer_append(aml, others.data, others.size);
    buffer_append(aml, rest, sizeof(rest));
    end_block(aml, template);
}

static size_t begin_device(struct buffer *aml, const char *name, const char *hardware_id)
{
    EMIT(aml, OP_EXTENDED);
    size_t device = begin_block(aml, OP_DEVICE);
    emit_name(aml, name);
    define_string(aml, "_HID", hardware_id);
    return device;
}

static void define_serial_port(struct buffer *aml)
{
    const uint8_t ports[] = {
        RESOURCE_PORTS,    DECODES_16_BITS, WORD(SERIAL_PORT_BASE), WORD(SERIAL_PORT_BASE), 1,
        SERIAL_PORT_COUNT,
    };
    size_t device = begin_device(aml, "COM1", "PNP0501");

    define_resources(aml, (struct bytes){ports, sizeof(ports)}, SERIAL_IRQ);
    end_block(aml, device);
}

static void define_virtio_device(struct buffer *aml, enum device_slot slot)
{
    const uint64_t address = DEVICES_MMIO_BASE + (uint64_t)slot * DEVICE_WINDOW_SIZE;
    const uint8_t window[] = {
        RESOURCE_MEMORY, WORD(9), READ_WRITE, DWORD(address), DWORD(DEVICE_WINDOW_SIZE),
    };
    size_t device = begin_device(aml, (char[]){'V', 'I', 'O', (char)('0' + slot)}, "LNRO0005");

    define(aml, "_UID");
    EMIT(aml, OP_BYTE, slot);
    define_resources(aml, (struct bytes){window, sizeof(window)}, DEVICES_FIRST_IRQ + slot);
    end_block(aml, device);
}

/* An interrupt of the generic event device (5.6.9) makes the guest read its generation id again. */
static void define_generation_id(struct buffer *aml)
{
    size_t device = begin_device(aml, "VGEN", "HUTC0001");
    define_string(aml, "_CID", "VM_GEN_COUNTER");
    define_pair(aml, "ADDR", LAYOUT_GENERATION_ID, 0);
    end_block(aml, device);

    device = begin_device(aml, "GED_", "ACPI0013");
    define_resources(aml, (struct bytes){0}, GENERATION_IRQ);
    size_t method = begin_block(aml, OP_METHOD);
    emit_name(aml, "_EVT");
    EMIT(aml, 1 /* argument */, OP_NOTIFY);
    emit_name(aml, "VGEN");
    EMIT(aml, OP_BYTE, NOTIFY_CHANGED);
    end_block(aml, method);
    end_block(aml, device);
}

void dsdt_append_definitions(struct buffer *aml)
{
    define_pair(aml, "_S5_", SLEEP_TYPE_OFF, 0);

    size_t bus = begin_block(aml, OP_SCOPE);
    emit_name(aml, "_SB_");
    define_serial_port(aml);
    for (enum device_slot slot = 0; slot < DEVICE_COUNT; slot++)
        define_virtio_device(aml, slot);
    define_generation_id(aml);
    end_block(aml, bus);
}
