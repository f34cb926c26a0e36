/* Real mappings and a real page map, against a plain array. The tests play the guest. */
#include "testing.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "vmm/snapshot/ram.h"

enum {
    PAGE = LAYER_PAGE_SIZE,
    PAGES = 8192,
    MAX_CHECKPOINTS = 512,
    UNKNOWN = -1, /* in the model: freed, so any content will do */
};

static struct world {
    struct ram ram;
    int model[PAGES]; /* the number at each end of the page */
    struct manifest manifest;
    struct id ids[MAX_CHECKPOINTS];
    int layers[MAX_CHECKPOINTS];
    size_t count;
    size_t copied_in_pause;
    bool flat;
    void (*meanwhile)(void); /* if set, it runs between an early copy and the pause */
} world;

static void open_ram(struct ram *ram)
{
    struct error err;

    assert_ok(ram_open(ram, &err), &err);
    assert_ok(ram_reserve(ram, PAGES, &err), &err);
}

static int set_up(void **state)
{
    (void)state;
    memset(&world, 0, sizeof(world));
    open_ram(&world.ram);
    return 0;
}

static int set_up_without_scanning(void **state)
{
    set_up(state);
    world.ram.pagemap.scans = false;
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    ram_close(&world.ram);
    manifest_free(&world.manifest);
    while (world.count > 0)
        fd_close(&world.layers[--world.count]);
    return 0;
}

static int *numbers_of(const struct ram *ram, size_t page)
{
    return (int *)(ram->base + page * PAGE);
}

static void write_pages(size_t first, size_t count, int number)
{
    for (size_t page = first; page < MIN(first + count, PAGES); page++) {
        int *numbers = numbers_of(&world.ram, page);

        numbers[0] = numbers[PAGE / sizeof(int) - 1] = world.model[page] = number;
    }
}

static void free_pages(size_t first, size_t count)
{
    count = MIN(count, PAGES - first);
    ram_release(&world.ram, numbers_of(&world.ram, first), count * PAGE);
    for (size_t page = first; page < first + count; page++)
        world.model[page] = UNKNOWN;
}

static void assert_matches_model(const struct ram *ram)
{
    for (size_t page = 0; page < PAGES; page++) {
        const int *numbers = numbers_of(ram, page);
        int expected = world.model[page];

        if (expected != UNKNOWN &&
            (numbers[0] != expected || numbers[PAGE / sizeof(int) - 1] != expected))
            fail_msg("page %zu holds %d, not %d", page, numbers[0], expected);
    }
}

static void save(struct error *err)
{
    AUTO(memory_plan_free) struct memory_plan plan = {0};
    struct id id = world.ids[world.count] = id_new();
    int layer = world.layers[world.count++] = memfd_create("layer", MFD_CLOEXEC);

    manifest_free(&world.manifest);
    world.manifest = (struct manifest){0};
    if (world.meanwhile) {
        assert_ok(ram_begin_early_copy(&world.ram, layer, err), err);
        assert_true(world.ram.early.count > 0);
        world.meanwhile();
    }
    assert_ok(ram_write_layer(&world.ram, &id, layer, world.flat, &plan, &world.manifest, err),
              err);
    assert_ok(ram_adopt_layer(&world.ram, &id, dup(layer), &plan, err), err);
    ram_end_early_copy(&world.ram);
    for (size_t i = 0; i < plan.copies.count; i++)
        world.copied_in_pause += plan.copies.extents[i].count;
}

/* Returns how many pages it stored. */
static size_t checkpoint(void)
{
    struct stat status;
    struct error err;

    world.copied_in_pause = 0;
    save(&err);
    assert_true(world.manifest.memory.count <= RAM_MAX_EXTENTS);
    assert_int_equal(fstat(world.layers[world.count - 1], &status), 0);
    return (size_t)status.st_blocks * S_BLKSIZE / PAGE;
}

static void restore(struct ram *clone)
{
    int fds[MANIFEST_MAX_LAYERS];
    struct error err;

    for (size_t i = 0; i < world.manifest.layer_count; i++)
        for (size_t known = 0; known < world.count; known++)
            if (id_equal(&world.ids[known], &world.manifest.layers[i]))
                fds[i] = dup(world.layers[known]);
    open_ram(clone);
    assert_ok(manifest_check_layers(&world.manifest, fds, &err), &err);
    assert_ok(ram_load(clone, &world.manifest, fds, &err), &err);
}

static void assert_restores(void)
{
    AUTO(ram_close) struct ram clone;

    restore(&clone);
    assert_matches_model(&clone);
}

static size_t private_pages(void)
{
    struct error err;
    uint64_t size;

    assert_ok(ram_private_size(&world.ram, &size, &err), &err);
    return size / PAGE;
}

static void act_at_random(void)
{
    size_t first = test_random_below(PAGES);
    size_t count = 1 + test_random_below(test_random_below(20) ? 2 : 200);
    uint64_t action = test_random_below(10);

    if (action == 0)
        free_pages(first, count);
    else
        write_pages(first, count, action == 1 ? 0 : 1 + (int)test_random_below(1000000));
}

static void every_checkpoint_of_a_random_life_restores(void **state)
{
    (void)state;
    for (int round = 0; round < 40; round++) {
        for (uint64_t actions = test_random_below(round % 5 ? 60 : 2500); actions > 0; actions--)
            act_at_random();
        checkpoint();
        assert_int_equal(private_pages(), 0);
        assert_restores();
        if (round % 2)
            assert_matches_model(&world.ram);
        if (round % 7 == 0) {
            bool scans = world.ram.pagemap.scans;

            ram_close(&world.ram);
            restore(&world.ram);
            world.ram.pagemap.scans = scans;
        }
    }
}

static void skip_without_a_watcher(void)
{
    if (world.ram.watcher >= 0 && world.ram.pagemap.scans)
        return;
    print_message("this host has no asynchronous userfaultfd\n");
    skip();
}

static void act_much_at_random(void)
{
    for (uint64_t actions = test_random_below(600); actions > 0; actions--)
        act_at_random();
    assert_matches_model(&world.ram);
}

static void what_the_guest_does_during_an_early_copy_is_in_the_checkpoint(void **state)
{
    (void)state;
    skip_without_a_watcher();
    world.meanwhile = act_much_at_random;
    for (int round = 0; round < 15; round++) {
        act_much_at_random();
        write_pages(test_random_below(PAGES / 2), RAM_EARLY_COPY_SIZE / PAGE, round + 1);
        if (round % 4 == 0) { /* as if a checkpoint had failed here */
            AUTO_FD int abandoned = memfd_create("abandoned", MFD_CLOEXEC);
            struct error err;

            assert_ok(ram_begin_early_copy(&world.ram, abandoned, &err), &err);
            act_much_at_random();
            ram_end_early_copy(&world.ram);
            write_pages(0, RAM_EARLY_COPY_SIZE / PAGE, round + 2);
        }
        checkpoint();
        assert_int_equal(private_pages(), 0);
        assert_restores();
        assert_matches_model(&world.ram);
    }
}

static void write_a_little(void)
{
    write_pages(10, 3, 2);
    write_pages(20, 1, 0);
    assert_int_equal(getrandom(numbers_of(&world.ram, 30) + 1, 1, 0), 1);
}

static void after_an_early_copy_the_pause_copies_only_what_changed_again(void **state)
{
    (void)state;
    skip_without_a_watcher();
    write_pages(0, PAGES - 100, 1);
    write_pages(PAGES - 100, 100, 0);
    world.meanwhile = write_a_little;
    assert_int_equal(checkpoint(), PAGES - 100);
    assert_int_equal(world.copied_in_pause, 5);
    assert_restores();
}

static uint64_t bytes_written(void)
{
    AUTO_BUFFER struct buffer counters = {0};
    struct error err;

    assert_ok(file_read(AT_FDCWD, "/proc/self/io", PAGE, &counters, &err), &err);
    return strtoull(strstr(buffer_string(&counters), "wchar:") + strlen("wchar:"), NULL, 10);
}

static void a_checkpoint_writes_each_page_once(void **state)
{
    (void)state;
    write_pages(0, PAGES / 2, 1);

    uint64_t before = bytes_written();
    checkpoint();
    assert_int_equal((bytes_written() - before) / PAGE, PAGES / 2);
}

static void a_checkpoint_stores_what_changed_and_not_what_was_read(void **state)
{
    (void)state;
    write_pages(0, PAGES / 2, 1);
    assert_int_equal(checkpoint(), PAGES / 2);
    assert_matches_model(&world.ram);
    write_pages(100, 50, 2);
    assert_int_equal(checkpoint(), 50);
    assert_int_equal(checkpoint(), 0);
    assert_restores();
}

static void a_write_by_the_kernel_is_found_too(void **state)
{
    AUTO_FD int file = memfd_create("data", MFD_CLOEXEC);

    (void)state;
    write_pages(0, 10, 1);
    checkpoint();
    write_pages(20, 1, 2);
    assert_int_equal(pwrite(file, numbers_of(&world.ram, 20), PAGE, 0), PAGE);
    assert_int_equal(pread(file, numbers_of(&world.ram, 5), PAGE, 0), PAGE);
    world.model[5] = 2;
    assert_int_equal(checkpoint(), 2);
    assert_restores();
}

static void pages_of_zeros_take_no_room(void **state)
{
    (void)state;
    write_pages(0, 1000, 1);
    checkpoint();
    write_pages(0, 2000, 0);
    write_pages(10, 1, 2);
    write_pages(12, 1, 2);
    assert_int_equal(checkpoint(), 2);
    assert_int_equal(world.manifest.memory.count, 1);
    assert_int_equal(world.manifest.layer_count, 1);
    assert_restores();
}

static void freed_pages_go_back_to_the_host_and_leave_the_checkpoint(void **state)
{
    (void)state;
    write_pages(0, 1000, 1);
    checkpoint();
    write_pages(500, 1000, 2);
    free_pages(3, 1497);
    assert_int_equal(private_pages(), 0);
    write_pages(700, 1, 3);
    assert_int_equal(checkpoint(), 4); /* the first three are all that is left of their layer */
    assert_int_equal(world.manifest.layer_count, 1);
    assert_restores();
}

static void scattered_writes_stay_within_the_cap_on_extents(void **state)
{
    (void)state;
    write_pages(0, PAGES, 1);
    checkpoint();
    for (size_t stride = 2; stride < 9; stride += 3) {
        for (size_t page = 0; page < PAGES; page += stride)
            write_pages(page, 1, (int)stride);
        checkpoint();
        assert_restores();
    }
}

static void a_flat_checkpoint_is_one_layer_of_few_extents_and_no_zeros(void **state)
{
    (void)state;
    for (size_t page = 0; page < PAGES; page += 8) {
        write_pages(page, 1, 1);
        if (page == PAGES / 2)
            checkpoint();
    }
    world.flat = true;
    assert_int_equal(checkpoint(), PAGES / 8);
    assert_int_equal(world.manifest.layer_count, 1);
    assert_in_range(world.manifest.memory.count, 1, RAM_MAX_FLAT_EXTENTS);
    assert_restores();
}

static void one_extent_too_many_costs_a_few_pages(void **state)
{
    enum {
        STRIDE = 2 * PAGES / RAM_MAX_EXTENTS
    };

    (void)state;
    write_pages(0, PAGES, 1);
    checkpoint();
    for (size_t page = 0; page < PAGES; page += STRIDE)
        write_pages(page, 1, 2);
    assert_int_equal(checkpoint(), PAGES / STRIDE);
    write_pages(PAGES / 2 + STRIDE / 2, 1, 3);
    assert_in_range(checkpoint(), 2, 2 * STRIDE);
    assert_restores();
}

static void late_checkpoints_store_about_as_much_as_early_ones(void **state)
{
    enum {
        ROUNDS = 500,
        CHANGED = 16,
        MOST_REWRITES = 8
    };
    size_t stored = 0;

    (void)state;
    write_pages(0, PAGES, 1);
    checkpoint();
    for (int round = 0; round < ROUNDS; round++) {
        for (int i = 0; i < CHANGED / 4; i++)
            write_pages(test_random_below(PAGES), 4, round + 2);
        stored += checkpoint();
        assert_in_range(world.manifest.layer_count, 1, STACK_MAX_LAYERS / 2);
    }
    assert_in_range(stored / ROUNDS, CHANGED - 1, CHANGED * MOST_REWRITES);
    assert_restores();
}

static void a_checkpoint_that_finds_no_room_loses_nothing(void **state)
{
    struct error err;

    (void)state;
    write_pages(0, 100, 1);
    checkpoint();
    write_pages(50, 100, 2);
    free_pages(0, 10);

    AUTO(memory_plan_free) struct memory_plan plan = {0};
    AUTO(manifest_free) struct manifest manifest = {0};
    AUTO_FD int full = memfd_create("full", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    assert_int_equal(fcntl(full, F_ADD_SEALS, F_SEAL_WRITE), 0);
    assert_int_equal(
        ram_write_layer(&world.ram, &world.ids[0], full, false, &plan, &manifest, &err), -1);
    assert_error(&err, ERROR_INTERNAL, "writing the guest's memory");

    assert_matches_model(&world.ram);
    assert_int_equal(checkpoint(), 100);
    assert_restores();
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)
#define TEST_WITHOUT_SCANNING(name)                                                                \
    {                                                                                              \
#name "_without_scanning", name, set_up_without_scanning, tear_down, NULL                  \
    }

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(every_checkpoint_of_a_random_life_restores),
        TEST_WITHOUT_SCANNING(every_checkpoint_of_a_random_life_restores),
        TEST(a_checkpoint_writes_each_page_once),
        TEST(a_checkpoint_stores_what_changed_and_not_what_was_read),
        TEST_WITHOUT_SCANNING(a_checkpoint_stores_what_changed_and_not_what_was_read),
        TEST(what_the_guest_does_during_an_early_copy_is_in_the_checkpoint),
        TEST(after_an_early_copy_the_pause_copies_only_what_changed_again),
        TEST(a_write_by_the_kernel_is_found_too),
        TEST(pages_of_zeros_take_no_room),
        TEST(freed_pages_go_back_to_the_host_and_leave_the_checkpoint),
        TEST(scattered_writes_stay_within_the_cap_on_extents),
        TEST(a_flat_checkpoint_is_one_layer_of_few_extents_and_no_zeros),
        TEST(one_extent_too_many_costs_a_few_pages),
        TEST(late_checkpoints_store_about_as_much_as_early_ones),
        TEST(a_checkpoint_that_finds_no_room_loses_nothing),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
