/*
 * Hostile saved state. The input is tried as a record, and as edits to a sound record, each an
 * offset of two bytes and a new byte. A set that accepts one is then run, with work in its queues.
 */
#include <string.h>
#include <unistd.h>

#include "vmm/fake_drivers.h"

enum {
    EDIT_SIZE = 3
};

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static struct fake_guest *original;
static struct buffer sound;

static void save_original(void)
{
    original = fake_guest_boot((struct fake_options){0});
    for (size_t slot = 0; slot < DEVICE_COUNT; slot++)
        fake_start(original, slot);
    fake_vsock_start(original, 4);
    close(fake_vsock_open(original, MIB).fd);
    devices_pause(original->devices);
    fake_block_offer(original, DEVICE_DISK, VIRTIO_BLK_T_IN, 0, FAKE_BLOCK);
    fake_offer(original, DEVICE_RNG, 0, &(struct fake_buffer){FAKE_BLOCK_DATA, 8, true}, 1);
    devices_save(original->devices, &sound);
}

static void try_record(struct bytes record, struct bytes rings)
{
    AUTO_GUEST struct fake_guest *guest = fake_guest_make((struct fake_options){0});
    struct error err;

    if (devices_restore(guest->devices, record, &err) < 0)
        return;
    memcpy(guest->ram, rings.data, rings.size);
    devices_resume(guest->devices);
    int fd = fake_vsock_dial(guest, 7);
    devices_poll(guest->devices);
    close(fd);
    devices_poll(guest->devices);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static uint8_t rings[FAKE_VSOCK_AREA];
    AUTO_BUFFER struct buffer edited = {0};

    if (sound.size == 0) {
        save_original();
        memcpy(rings, original->ram, sizeof(rings));
        fake_guest_free(&original);
    }
    buffer_append(&edited, sound.data, sound.size);
    for (size_t at = 0; at + EDIT_SIZE <= size; at += EDIT_SIZE)
        edited.data[(data[at] | data[at + 1] << CHAR_BIT) % edited.size] = data[at + 2];
    try_record((struct bytes){data, size}, (struct bytes){rings, sizeof(rings)});
    try_record(buffer_bytes(&edited), (struct bytes){rings, sizeof(rings)});
    return 0;
}
