/* The transport and the queues, kind and hostile, and the three small devices. */
#include <linux/virtio_ids.h>
#include <linux/virtio_pmem.h>
#include <string.h>

#include "base/wire.h"
#include "vmm/fake_guest.h"

enum {
    BUFFER = FAKE_DISK_AREA,
    REPORTING_QUEUE = 2,
};

static const struct fake_buffer SMALL = {BUFFER, 16, true};

static struct fake_guest *boot_with(enum device_slot slot)
{
    struct fake_guest *guest = fake_guest_boot((struct fake_options){.image_dax = true});

    fake_start(guest, slot);
    fake_settle(guest);
    return guest;
}

static void assert_rng_works(struct fake_guest *guest)
{
    static const uint8_t zeros[16];

    memset(guest->ram + BUFFER, 0, SMALL.size);
    fake_offer(guest, DEVICE_RNG, 0, &SMALL, 1);
    assert_int_equal(fake_await(guest, DEVICE_RNG, 0).len, SMALL.size);
    assert_memory_not_equal(guest->ram + BUFFER, zeros, SMALL.size);
}

/* The device has stopped, finished nothing and said so, and a reset mends it. */
static void assert_rng_broke(struct fake_guest *guest)
{
    struct vring_used_elem used;

    fake_settle(guest);
    assert_true(fake_is_broken(guest, DEVICE_RNG));
    assert_true(fake_get(guest, DEVICE_RNG, VIRTIO_MMIO_INTERRUPT_STATUS) & VIRTIO_MMIO_INT_CONFIG);
    assert_false(fake_collect(guest, DEVICE_RNG, 0, &used));
    fake_start(guest, DEVICE_RNG);
    assert_rng_works(guest);
}

static void addresses_translate_only_within_one_region(void **state)
{
    uint8_t ram[64], rom[64];
    const struct guest_memory memory = {{{64, 64, ram, false}, {128, 64, rom, true}}, 2};

    (void)state;
    assert_ptr_equal(guest_memory_at(&memory, 64, 64, GUEST_WRITE), ram);
    assert_ptr_equal(guest_memory_at(&memory, 191, 1, GUEST_READ), rom + 63);
    assert_null(guest_memory_at(&memory, 63, 1, GUEST_READ));
    assert_null(guest_memory_at(&memory, 127, 2, GUEST_READ));
    assert_null(guest_memory_at(&memory, 192, 0, GUEST_READ));
    assert_null(guest_memory_at(&memory, 128, 1, GUEST_WRITE));
    assert_null(guest_memory_at(&memory, 65, UINT64_MAX, GUEST_READ));
    assert_null(guest_memory_at(&memory, UINT64_MAX, 66, GUEST_READ));
}

static void each_window_names_its_device_in_the_mappable_page(void **state)
{
    const uint32_t ids[] = {VIRTIO_ID_BLOCK, VIRTIO_ID_PMEM, VIRTIO_ID_VSOCK, VIRTIO_ID_RNG,
                            VIRTIO_ID_BALLOON};
    AUTO_GUEST struct fake_guest *guest = boot_with(DEVICE_RNG);
    const uint32_t *pages = devices_registers(guest->devices);
    uint64_t value;

    (void)state;
    for (size_t slot = 0; slot < DEVICE_COUNT; slot++) {
        assert_int_equal(fake_get(guest, slot, VIRTIO_MMIO_MAGIC_VALUE), 0x74726976);
        assert_int_equal(fake_get(guest, slot, VIRTIO_MMIO_VERSION), 2);
        assert_int_equal(fake_get(guest, slot, VIRTIO_MMIO_DEVICE_ID), ids[slot]);
        assert_int_equal(pages[(slot * DEVICE_WINDOW_SIZE + VIRTIO_MMIO_DEVICE_ID) / 4], ids[slot]);
    }
    assert_false(devices_mmio_read(guest->devices, DEVICES_MMIO_BASE - 1, &value, 4));
    assert_false(
        devices_mmio_read(guest->devices, DEVICES_MMIO_BASE + DEVICES_MMIO_SIZE - 4, &value, 8));
}

static void features_that_were_not_offered_are_refused(void **state)
{
    const uint64_t bad[] = {FAKE_FEATURES | 1 << VIRTIO_RING_F_INDIRECT_DESC, 0};
    AUTO_GUEST struct fake_guest *guest = fake_guest_boot((struct fake_options){0});

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(bad); i++) {
        fake_negotiate(guest, DEVICE_RNG, bad[i]);
        fake_set(guest, DEVICE_RNG, VIRTIO_MMIO_STATUS, VIRTIO_CONFIG_S_DRIVER_OK);
        assert_int_equal(fake_get(guest, DEVICE_RNG, VIRTIO_MMIO_STATUS),
                         VIRTIO_CONFIG_S_ACKNOWLEDGE | VIRTIO_CONFIG_S_DRIVER);
    }
}

static void an_unsound_layout_never_becomes_ready(void **state)
{
    const uint32_t writes[][2] = {
        {VIRTIO_MMIO_QUEUE_NUM, 0},
        {VIRTIO_MMIO_QUEUE_NUM, 6},
        {VIRTIO_MMIO_QUEUE_NUM, 1 << 16},
        {VIRTIO_MMIO_QUEUE_DESC_LOW, 8},
        {VIRTIO_MMIO_QUEUE_DESC_HIGH, UINT32_MAX},
        {VIRTIO_MMIO_QUEUE_AVAIL_LOW, 1},
        {VIRTIO_MMIO_QUEUE_AVAIL_LOW, FAKE_RAM_SIZE - 20}, /* only used_event is outside */
        {VIRTIO_MMIO_QUEUE_USED_LOW, FAKE_RAM_SIZE - 68},  /* only avail_event is */
        {VIRTIO_MMIO_QUEUE_USED_HIGH, FAKE_IMAGE_ADDRESS >> 32},
    };
    AUTO_GUEST struct fake_guest *guest = boot_with(DEVICE_RNG);

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(writes); i++) {
        fake_negotiate(guest, DEVICE_RNG, FAKE_FEATURES);
        fake_lay_out_queue(guest, DEVICE_RNG, 0);
        fake_set(guest, DEVICE_RNG, writes[i][0], writes[i][1]);
        fake_set(guest, DEVICE_RNG, VIRTIO_MMIO_QUEUE_READY, 1);
        assert_int_equal(fake_get(guest, DEVICE_RNG, VIRTIO_MMIO_QUEUE_READY), 0);
        assert_rng_broke(guest);
    }
}

static void a_live_queue_cannot_be_moved_or_resized(void **state)
{
    AUTO_GUEST struct fake_guest *guest = boot_with(DEVICE_RNG);

    (void)state;
    fake_set(guest, DEVICE_RNG, VIRTIO_MMIO_QUEUE_SEL, 0);
    fake_set(guest, DEVICE_RNG, VIRTIO_MMIO_QUEUE_NUM, 0);
    fake_set(guest, DEVICE_RNG, VIRTIO_MMIO_QUEUE_USED_LOW, FAKE_RAM_SIZE - 4);
    fake_set(guest, DEVICE_RNG, VIRTIO_MMIO_QUEUE_READY, 1);
    fake_set(guest, DEVICE_RNG, VIRTIO_MMIO_QUEUE_SEL, UINT32_MAX);
    fake_set(guest, DEVICE_RNG, VIRTIO_MMIO_QUEUE_READY, 0);
    assert_rng_works(guest);
}

static void a_bad_descriptor_breaks_only_its_device_until_reset(void **state)
{
    const uint16_t write = VRING_DESC_F_WRITE, more = VRING_DESC_F_WRITE | VRING_DESC_F_NEXT;
    const struct vring_desc chains[][2] = {
        {{BUFFER, 16, more, 0}},
        {{BUFFER, 16, more, 8}},
        {{BUFFER, 0, write, 0}},
        {{BUFFER, UINT32_MAX, write, 0}},
        {{FAKE_RAM_SIZE - 8, 9, write, 0}},
        {{UINT64_MAX - 7, 16, write, 0}},
        {{FAKE_IMAGE_ADDRESS, 16, write, 0}},
        {{DEVICES_MMIO_BASE, 16, write, 0}},
        {{BUFFER, 16, VRING_DESC_F_INDIRECT, 0}},
        {{BUFFER, 16, more, 1}, {BUFFER, 16, 0, 0}},
    };
    AUTO_GUEST struct fake_guest *guest = boot_with(DEVICE_RNG);

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(chains); i++) {
        fake_start(guest, DEVICE_RNG);
        memcpy(fake_ring(guest, DEVICE_RNG, 0).desc, chains[i], sizeof(chains[i]));
        fake_offer_head(guest, DEVICE_RNG, 0, 0);
        assert_rng_broke(guest);
        assert_false(fake_is_broken(guest, DEVICE_DISK));
    }
}

static void a_bad_head_or_a_leaping_index_breaks_the_device(void **state)
{
    AUTO_GUEST struct fake_guest *guest = boot_with(DEVICE_RNG);
    struct vring ring = fake_ring(guest, DEVICE_RNG, 0);

    (void)state;
    fake_offer_head(guest, DEVICE_RNG, 0, ring.num);
    assert_rng_broke(guest);
    ring.avail->idx += ring.num + 1;
    fake_set(guest, DEVICE_RNG, VIRTIO_MMIO_QUEUE_NOTIFY, 0);
    assert_rng_broke(guest);
}

static void a_batch_costs_one_notification_and_one_interrupt_as_indices_wrap(void **state)
{
    AUTO_GUEST struct fake_guest *guest = boot_with(DEVICE_BALLOON);
    const unsigned batch = fake_ring(guest, DEVICE_BALLOON, 0).num;

    (void)state;
    for (unsigned round = 1; round * batch < 70000; round++) {
        for (unsigned i = 0; i < batch; i++)
            fake_offer(guest, DEVICE_BALLOON, 0, &SMALL, 1);
        for (unsigned i = 0; i < batch; i++)
            assert_int_equal(fake_await(guest, DEVICE_BALLOON, 0).id, i);
        assert_int_equal(guest->driver.notifications, round);
        assert_int_equal(fake_interrupts(guest, DEVICE_BALLOON), round);
    }
}

static void a_driver_without_event_indices_can_turn_interrupts_off(void **state)
{
    AUTO_GUEST struct fake_guest *guest = fake_guest_boot((struct fake_options){0});

    (void)state;
    fake_negotiate(guest, DEVICE_RNG, UINT64_C(1) << VIRTIO_F_VERSION_1);
    fake_lay_out_queue(guest, DEVICE_RNG, 0);
    fake_set(guest, DEVICE_RNG, VIRTIO_MMIO_QUEUE_READY, 1);
    fake_set(guest, DEVICE_RNG, VIRTIO_MMIO_STATUS, VIRTIO_CONFIG_S_DRIVER_OK);
    assert_rng_works(guest);
    fake_ring(guest, DEVICE_RNG, 0).avail->flags = VRING_AVAIL_F_NO_INTERRUPT;
    fake_set(guest, DEVICE_RNG, VIRTIO_MMIO_QUEUE_NOTIFY, 0);
    assert_rng_works(guest);
    assert_int_equal(fake_interrupts(guest, DEVICE_RNG), 1);
}

static void work_offered_in_a_pause_waits_for_the_resume(void **state)
{
    AUTO_GUEST struct fake_guest *guest = boot_with(DEVICE_RNG);
    struct vring_used_elem used;

    (void)state;
    devices_pause(guest->devices);
    fake_offer(guest, DEVICE_RNG, 0, &SMALL, 1);
    fake_settle(guest);
    assert_false(fake_collect(guest, DEVICE_RNG, 0, &used));
    devices_resume(guest->devices);
    assert_int_equal(fake_await(guest, DEVICE_RNG, 0).len, SMALL.size);
}

static void a_restore_repeats_only_an_interrupt_that_was_not_handled(void **state)
{
    AUTO_GUEST struct fake_guest *guest = boot_with(DEVICE_RNG);

    (void)state;
    fake_offer(guest, DEVICE_RNG, 0, &SMALL, 1);
    fake_settle(guest);
    AUTO_GUEST struct fake_guest *behind = fake_guest_fork(guest);
    fake_await(guest, DEVICE_RNG, 0);
    AUTO_GUEST struct fake_guest *level = fake_guest_fork(guest);

    fake_settle(behind);
    fake_settle(level);
    assert_int_equal(fake_interrupts(behind, DEVICE_RNG), 1);
    assert_int_equal(fake_interrupts(level, DEVICE_RNG), 0);
    assert_rng_works(level);
}

static int restore_into_new(struct bytes record, bool image_dax, struct error *err)
{
    AUTO_GUEST struct fake_guest *guest =
        fake_guest_make((struct fake_options){.image_dax = image_dax});

    return devices_restore(guest->devices, record, err);
}

static void state_that_is_cut_short_altered_or_foreign_is_refused(void **state)
{
    enum {
        VERSION = 1,
        FIRST_SLOT = 16,
        FIRST_QUEUE = 16,
        USED_RING = 4
    };
    AUTO_GUEST struct fake_guest *guest = boot_with(DEVICE_RNG);
    AUTO_BUFFER struct buffer saved = {0};
    struct error err;

    (void)state;
    devices_pause(guest->devices);
    devices_save(guest->devices, &saved);
    fake_guest_free(&guest);
    struct bytes record = buffer_bytes(&saved);
    assert_ok(restore_into_new(record, true, &err), &err);
    for (size_t size = 0; size < record.size; size++) {
        assert_int_equal(restore_into_new((struct bytes){record.data, size}, true, &err), -1);
        assert_error(&err, ERROR_CORRUPT, "damaged");
    }
    assert_int_equal(restore_into_new(record, false, &err), -1);
    assert_error(&err, ERROR_CORRUPT, "image device");

    struct bytes queue = wire_bytes(wire_bytes(record, FIRST_SLOT + DEVICE_RNG), FIRST_QUEUE);
    memcpy((void *)wire_bytes(queue, USED_RING).data, &(uint64_t){FAKE_IMAGE_ADDRESS}, 8);
    assert_int_equal(restore_into_new(record, true, &err), -1);
    assert_error(&err, ERROR_CORRUPT, "entropy device");

    memcpy((void *)wire_bytes(record, VERSION).data, &(uint64_t){2}, 8);
    assert_int_equal(restore_into_new(record, true, &err), -1);
    assert_error(&err, ERROR_INCOMPATIBLE, "newer");
}

static void entropy_requests_are_capped(void **state)
{
    AUTO_GUEST struct fake_guest *guest = boot_with(DEVICE_RNG);

    (void)state;
    fake_offer(guest, DEVICE_RNG, 0, &(struct fake_buffer){BUFFER, MIB, true}, 1);
    assert_int_equal(fake_await(guest, DEVICE_RNG, 0).len, 4 * KIB);
}

static void pmem_gives_its_place_and_answers_a_flush(void **state)
{
    AUTO_GUEST struct fake_guest *guest = boot_with(DEVICE_IMAGE);
    const struct fake_buffer flush[] = {{BUFFER, 4, false}, {BUFFER + 4, 4, true}};
    struct virtio_pmem_config config;

    (void)state;
    fake_set(guest, DEVICE_IMAGE, VIRTIO_MMIO_CONFIG, 1234);
    devices_mmio_read(guest->devices,
                      devices_window(guest->devices, DEVICE_IMAGE).address + VIRTIO_MMIO_CONFIG,
                      &config, sizeof(config));
    assert_int_equal(config.start, FAKE_IMAGE_ADDRESS);
    assert_int_equal(config.size, FAKE_IMAGE_SIZE);

    memset(guest->ram + BUFFER + 4, '?', 4);
    fake_offer(guest, DEVICE_IMAGE, 0, flush, 2);
    assert_int_equal(fake_await(guest, DEVICE_IMAGE, 0).len, 4);
    assert_memory_equal(guest->ram + BUFFER + 4, "\0\0\0\0", 4);
    fake_offer(guest, DEVICE_IMAGE, 0, flush, 1);
    fake_settle(guest);
    assert_true(fake_is_broken(guest, DEVICE_IMAGE));
}

static void the_balloon_releases_only_whole_reported_pages(void **state)
{
    AUTO_GUEST struct fake_guest *guest = boot_with(DEVICE_BALLOON);
    const struct fake_buffer report[] = {
        {FAKE_IMAGE_ADDRESS, 4 * KIB, false},
        {BUFFER, MIB, true},
        {BUFFER + 1, 4 * KIB, true},
        {BUFFER, 100, true},
    };

    (void)state;
    for (unsigned queue = 0; queue <= REPORTING_QUEUE; queue++) {
        fake_offer(guest, DEVICE_BALLOON, queue, report, ARRAY_SIZE(report));
        fake_await(guest, DEVICE_BALLOON, queue);
    }
    assert_int_equal(guest->released_size, MIB);
    assert_ptr_equal(guest->last_released.data, guest->ram + BUFFER);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(addresses_translate_only_within_one_region),
        cmocka_unit_test(each_window_names_its_device_in_the_mappable_page),
        cmocka_unit_test(features_that_were_not_offered_are_refused),
        cmocka_unit_test(an_unsound_layout_never_becomes_ready),
        cmocka_unit_test(a_live_queue_cannot_be_moved_or_resized),
        cmocka_unit_test(a_bad_descriptor_breaks_only_its_device_until_reset),
        cmocka_unit_test(a_bad_head_or_a_leaping_index_breaks_the_device),
        cmocka_unit_test(a_batch_costs_one_notification_and_one_interrupt_as_indices_wrap),
        cmocka_unit_test(a_driver_without_event_indices_can_turn_interrupts_off),
        cmocka_unit_test(work_offered_in_a_pause_waits_for_the_resume),
        cmocka_unit_test(a_restore_repeats_only_an_interrupt_that_was_not_handled),
        cmocka_unit_test(state_that_is_cut_short_altered_or_foreign_is_refused),
        cmocka_unit_test(entropy_requests_are_capped),
        cmocka_unit_test(pmem_gives_its_place_and_answers_a_flush),
        cmocka_unit_test(the_balloon_releases_only_whole_reported_pages),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
