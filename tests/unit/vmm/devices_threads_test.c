/* The device set with its own threads, a vCPU's thread and a controlling one, all at once. */
#include <linux/serial_reg.h>
#include <pthread.h>
#include <string.h>
#include <unistd.h>

#include "base/wait.h"
#include "vmm/devices/lock.h"
#include "vmm/fake_drivers.h"

enum {
    ROUNDS = 1000,
    PATIENCE_MS = 30000,
};

struct meddler {
    struct fake_guest *guest;
    pthread_t thread;
    atomic_bool stop;
};

static void meddler_start(struct meddler *meddler, void *(*function)(void *))
{
    assert_int_equal(pthread_create(&meddler->thread, NULL, function, meddler), 0);
}

static void meddler_stop(struct meddler *meddler)
{
    meddler->stop = true;
    pthread_join(meddler->thread, NULL);
}

static void *control(void *argument)
{
    struct meddler *meddler = argument;
    struct devices *devices = meddler->guest->devices;

    for (; !meddler->stop; wait_ms(1)) {
        AUTO_BUFFER struct buffer record = {0};

        devices_pause(devices);
        devices_save(devices, &record);
        devices_disk_used(devices);
        devices_flush_console(devices);
        devices_resume(devices);
    }
    return NULL;
}

static void exchange(struct fake_guest *guest, const struct fake_stream *stream, uint32_t round)
{
    static uint8_t block[FAKE_BLOCK];
    uint32_t echo = 0;

    assert_int_equal(write(stream->fd, &round, sizeof(round)), sizeof(round));
    struct fake_packet packet = fake_vsock_expect(guest, VIRTIO_VSOCK_OP_RW);
    fake_vsock_send(guest, stream, VIRTIO_VSOCK_OP_RW, packet.header.len, packet.data);
    assert_true(wait_for_fd(stream->fd, POLLIN, clock_deadline(PATIENCE_MS)));
    assert_int_equal(read(stream->fd, &echo, sizeof(echo)), sizeof(echo));
    assert_int_equal(echo, round);

    test_random_fill(block, sizeof(block));
    fake_disk_write(guest, round, block, 1);
    assert_memory_equal(fake_disk_read(guest, round, 1), block, sizeof(block));
    devices_port_write(guest->devices, SERIAL_PORT_BASE + UART_TX, '.');
}

/* The first half runs undisturbed, since each resume would make up for a lost notification. */
static void no_notification_or_interrupt_is_lost_with_or_without_pauses(void **state)
{
    AUTO_GUEST struct fake_guest *guest = fake_guest_boot((struct fake_options){.threads = true});
    struct meddler controller = {.guest = guest};

    (void)state;
    fake_start(guest, DEVICE_DISK);
    fake_vsock_start(guest, 4);
    struct fake_stream stream = fake_vsock_open(guest, MIB);
    for (uint32_t round = 0; round < ROUNDS; round++)
        exchange(guest, &stream, round);
    meddler_start(&controller, control);
    for (uint32_t round = 0; round < ROUNDS; round++)
        exchange(guest, &stream, round);
    meddler_stop(&controller);
    close(stream.fd);
}

static void *dial_and_hang_up(void *argument)
{
    struct meddler *meddler = argument;

    for (; !meddler->stop; wait_ms(1)) {
        int fd = fake_vsock_dial(meddler->guest, 7);

        fake_get(meddler->guest, DEVICE_VSOCK, VIRTIO_MMIO_STATUS);
        close(fd);
    }
    return NULL;
}

/* After a reset the driver takes its rings back at once, which would race with any late work. */
static void a_reset_waits_for_work_in_progress(void **state)
{
    AUTO_GUEST struct fake_guest *guest = fake_guest_boot((struct fake_options){.threads = true});
    struct meddler dialler = {.guest = guest};
    static const uint8_t data[4 * FAKE_BLOCK] = "intact";

    (void)state;
    meddler_start(&dialler, dial_and_hang_up);
    for (uint32_t round = 0; round < ROUNDS; round++) {
        fake_start(guest, DEVICE_DISK);
        fake_block_offer(guest, DEVICE_DISK, VIRTIO_BLK_T_IN, 0, 64 * KIB);
        fake_vsock_start(guest, 4);
    }
    meddler_stop(&dialler);
    fake_start(guest, DEVICE_DISK);
    fake_disk_write(guest, 0, data, 4);
    assert_memory_equal(fake_disk_read(guest, 0, 4), data, sizeof(data));
    assert_false(fake_is_broken(guest, DEVICE_VSOCK));
}

static struct fair_lock contested;

static void *take_turn(void *had_turn)
{
    LOCKED(&contested);
    *(bool *)had_turn = true;
    return NULL;
}

static void a_waiter_gets_the_lock_before_its_holder_does_again(void **state)
{
    bool had_turn = false;
    pthread_t waiter;

    (void)state;
    contested = FAIR_LOCK_FREE;
    struct fair_lock *held = fair_lock_take(&contested);
    assert_int_equal(pthread_create(&waiter, NULL, take_turn, &had_turn), 0);
    for (; pthread_mutex_trylock(&contested.next) == 0; wait_ms(1))
        pthread_mutex_unlock(&contested.next);
    fair_lock_release(&held);

    LOCKED(&contested);
    assert_true(had_turn);
    pthread_join(waiter, NULL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(no_notification_or_interrupt_is_lost_with_or_without_pauses),
        cmocka_unit_test(a_reset_waits_for_work_in_progress),
        cmocka_unit_test(a_waiter_gets_the_lock_before_its_holder_does_again),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
