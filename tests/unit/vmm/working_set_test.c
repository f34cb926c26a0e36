#include "testing.h"

#include <sys/mman.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/wire.h"
#include "vmm/snapshot/watcher.h"
#include "vmm/snapshot/working_set.h"
#include "vmm/tiny_kernel.h"

enum {
    PAGE = LAYER_PAGE_SIZE,
    PAGES = 2 * WORKING_SET_MAX_WRITTEN,
    FIRST_PAGE = 1 << 20, /* of the region, in the guest */
    NO_VCPU = -1,
};

static struct guest_memory memory;
static struct pagemap pagemap;
static struct working_set set;

static int set_up(void **state)
{
    AUTO_FREE uint8_t *content = alloc_array(PAGES, PAGE);
    AUTO_FD int layer = memory_file_of(content, (size_t)PAGES * PAGE);
    void *host = mmap(NULL, (size_t)PAGES * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE, layer, 0);
    struct error err;

    (void)state;
    assert_ptr_not_equal(host, MAP_FAILED);
    memory = (struct guest_memory){{{(uint64_t)FIRST_PAGE * PAGE, PAGES * PAGE, host, false}}, 1};
    return pagemap_open(&pagemap, &err);
}

static int tear_down(void **state)
{
    (void)state;
    working_set_free(&set);
    fd_close(&pagemap.fd);
    return munmap(memory.regions[0].host, memory.regions[0].size);
}

static volatile uint8_t *page_at(size_t page)
{
    return memory.regions[0].host + page * PAGE;
}

static void collect(bool watched)
{
    struct error err;

    working_set_free(&set);
    assert_ok(working_set_collect(&set, &memory, &pagemap, watched, &err), &err);
}

static void assert_is_only(const struct extent_table *table, uint32_t page, uint32_t count)
{
    assert_int_equal(table->count, 1);
    assert_int_equal(table->extents[0].page, FIRST_PAGE + page);
    assert_int_equal(table->extents[0].count, count);
}

static void a_rehearsal_finds_the_very_pages_that_were_touched(void **state)
{
    AUTO_FD int watcher = watcher_open();

    (void)state;
    if (watcher < 0) {
        print_message("this host has no asynchronous userfaultfd\n");
        skip();
    }
    assert_int_equal(*page_at(500), 0);
    assert_true(working_set_begin_rehearsal(&memory, watcher));
    assert_int_equal(*page_at(20), 0);
    *page_at(40) = 1;
    collect(true);
    assert_is_only(&set.read, 20, 1);
    assert_is_only(&set.written, 40, 1);
}

static void a_stored_set_makes_its_written_pages_private_and_changes_none(void **state)
{
    AUTO_BUFFER struct buffer record = {0};

    (void)state;
    *page_at(7) = *page_at(8) = 1;
    collect(false);
    working_set_encode(&set, &record);
    assert_int_equal(madvise(memory.regions[0].host, memory.regions[0].size, MADV_DONTNEED), 0);

    working_set_free(&set);
    working_set_decode(&set, buffer_bytes(&record));
    working_set_map(&set, &memory, NO_VCPU);
    collect(false);
    assert_is_only(&set.written, 7, 2);
    assert_int_equal(*page_at(7), 0);
}

static void a_hostile_set_stays_within_memory_and_the_limit(void **state)
{
    const uint32_t ranges[] = {5, 1, FIRST_PAGE, UINT32_MAX, FIRST_PAGE, 1};
    AUTO_BUFFER struct buffer record = {0};

    (void)state;
    wire_put(&record, 1, ranges, sizeof(ranges) - 1);
    working_set_decode(&set, buffer_bytes(&record));
    working_set_map(&set, &memory, NO_VCPU);
    collect(false);
    assert_is_only(&set.written, 0, WORKING_SET_MAX_WRITTEN - 1);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_rehearsal_finds_the_very_pages_that_were_touched),
        TEST(a_stored_set_makes_its_written_pages_private_and_changes_none),
        TEST(a_hostile_set_stays_within_memory_and_the_limit),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
