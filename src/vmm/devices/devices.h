/*
 * All of a machine's devices: a serial port, and five virtio-mmio devices at fixed addresses. They
 * know nothing of KVM, so that they can be tested and fuzzed natively.
 *
 * The order of use is create, start, attach, restore (unless booting), resume. All that needs the
 * kernel's help to set up exists after the first two, before anyone knows which guest will run.
 *
 * Threads: the set has two, one for vsock and one for all else, so that a slow disk never delays a
 * stream. Each device has a lock, which is held whenever it works. Any thread may call the access
 * functions and devices_flush_console() at any time; the rest are for one controlling thread.
 * An idle set has no timer running and uses no CPU.
 */
#pragma once

#include "format/stack.h"
#include "vmm/devices/guest_memory.h"

/* List them to the guest in this order, so that the writable disk is its first. */
enum device_slot {
    DEVICE_DISK,
    DEVICE_IMAGE, /* pmem, or a read-only block device */
    DEVICE_VSOCK,
    DEVICE_RNG,
    DEVICE_BALLOON,
    DEVICE_COUNT,
};

#define DEVICES_MMIO_BASE UINT64_C(0xd0000000)

/* All interrupts are edge-triggered and active high. */
enum {
    DEVICE_WINDOW_SIZE = 4096,
    DEVICES_MMIO_SIZE = DEVICE_COUNT * DEVICE_WINDOW_SIZE,
    DEVICES_FIRST_IRQ = 16, /* past the PIC's lines, so that only the IOAPIC hears them */

    SERIAL_PORT_BASE = 0x3f8,
    SERIAL_PORT_COUNT = 8,
    SERIAL_IRQ = 4,
};

/* The last three members let a machine spare the guest its exits to this process. */
struct device_window {
    uint64_t address;
    uint32_t irq;
    uint64_t acknowledge_address; /* a 4-byte write here has no effect, and may be dropped */
    uint64_t notify_address;      /* a 4-byte write of any value here only signals `notify_fd` */
    int notify_fd;                /* an eventfd, which the set owns */
};

/* Called from any thread, with a device's lock held. While paused, only an access can call one. */
struct device_hooks {
    void *context;
    void (*interrupt)(void *context, uint32_t irq); /* one edge */
    /* The guest has no use for these whole pages of RAM, and does not care what they hold next. */
    void (*release_memory)(void *context, void *host, size_t size);
};

/* A new, empty file for the disk's writes (format/top_layer.h). */
struct disk_top {
    struct id id;
    int writer;
    int reader;
};

struct devices_config {
    struct guest_memory memory;

    int image_fd;        /* borrowed for the life of the set; unused with `image_dax` */
    uint64_t image_size; /* with `image_dax`, that of the mapping: a multiple of 2 MiB */
    bool image_dax;
    uint64_t image_address; /* with `image_dax` */

    uint32_t disk_mib;
    struct stack *disk_stack; /* taken, and left empty */
    struct disk_top disk_top; /* its descriptors are taken */
};

struct devices;

/* The new set is paused. It borrows `console_fd`, an empty file (format/console.h). */
struct devices *devices_create(const struct device_hooks *hooks, int console_fd, struct error *err);

/* Starts the threads. Without them, work is done only in devices_poll(). */
int devices_start(struct devices *devices, struct error *err);

/* Does the work that is ready, in place of the threads. False if there was none. */
bool devices_poll(struct devices *devices);

/* Gives the set its guest, once. */
void devices_attach(struct devices *devices, const struct devices_config *config);

void devices_destroy(struct devices *devices);

struct device_window devices_window(const struct devices *devices, enum device_slot slot);

/*
 * DEVICES_MMIO_SIZE page-aligned bytes that always hold what a read at DEVICES_MMIO_BASE would
 * give. Reading a register has no effect, so a machine may map these into the guest, read-only.
 */
void *devices_registers(const struct devices *devices);

/* A vCPU's accesses. False if no device is there. */
bool devices_mmio_read(struct devices *devices, uint64_t address, void *data, size_t size);
bool devices_mmio_write(struct devices *devices, uint64_t address, const void *data, size_t size);
bool devices_port_read(struct devices *devices, uint16_t port, uint8_t *value);
bool devices_port_write(struct devices *devices, uint16_t port, uint8_t value);

/* Console output reaches its file within moments; this is for a VMM that is about to exit. */
void devices_flush_console(struct devices *devices);

/*
 * Call with the vCPUs stopped. On return no request is half done, and nothing touches guest memory
 * or interrupts until devices_resume(), which looks at every queue. Both may be repeated.
 */
void devices_pause(struct devices *devices);
void devices_resume(struct devices *devices);

/* Appends the state of a paused set as a record (base/wire.h). It changes nothing. */
void devices_save(struct devices *devices, struct buffer *record);

/*
 * Accepts a hostile record, or fails with ERROR_CORRUPT. It neither touches guest memory nor
 * interrupts; devices_resume() does, so load the interrupt controllers before that.
 */
int devices_restore(struct devices *devices, struct bytes record, struct error *err);

/*
 * Sealing the disk takes two steps within one pause. The first sets `manifest->disk` and adds the
 * layers that it uses. It may fail, and the second may be left out, with no harm done. The second
 * closes the old top's writer and takes the descriptors of `next`.
 */
int devices_describe_disk(struct devices *devices, struct manifest *manifest, struct error *err);
void devices_seal_disk(struct devices *devices, const struct disk_top *next);

/* Bytes of the disk that hold data, in all layers. */
uint64_t devices_disk_used(struct devices *devices);

/*
 * Takes `fd`, a stream socket, and joins it to a new connection to `port` in the guest. That waits
 * while the set is paused or the guest has no driver yet. A refusal closes the socket.
 */
void devices_connect(struct devices *devices, int fd, uint32_t port);

/*
 * Takes the egress channel (hutch/egress_protocol.h), at any time, in place of the one before. With
 * one, the set also calls socketpair() for stream sockets, and poll().
 */
void devices_set_egress(struct devices *devices, int channel);

/*
 * The system calls (SYS_*) that the set makes after devices_start() and before devices_destroy(),
 * besides those of malloc() and of the hooks.
 */
extern const int devices_system_calls[];
extern const size_t devices_system_call_count;
