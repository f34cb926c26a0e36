/* Layers here are files of the right size with no content: only the tables matter. */
#include "testing.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "format/stack.h"

enum {
    PAGES = 16384,
    SAVES = 500,
};

struct model {
    struct stack stack;
    struct id layer_of[PAGES]; /* unset for a zero page */
    bool is_changed[PAGES];
    uint64_t changed_pages;
    uint64_t written_pages;
    size_t deepest;
};

static struct extent_table list_changes(const struct model *model, uint64_t *pages)
{
    struct extent_table changes = {0};

    *pages = 0;
    for (uint32_t page = 0; page < PAGES; page++)
        if (model->is_changed[page])
            extent_table_append(&changes, (struct extent){page, 1, 0, (*pages)++});
    return changes;
}

static void assert_described(const struct model *model, const struct id *ids,
                             const struct extent_table *table)
{
    uint32_t page = 0;

    for (size_t i = 0; i < table->count; i++) {
        for (; page < table->extents[i].page; page++)
            assert_false(id_is_set(&model->layer_of[page]));
        for (; page < extent_end(&table->extents[i]); page++)
            assert_true(id_equal(&ids[table->extents[i].layer], &model->layer_of[page]));
    }
    for (; page < PAGES; page++)
        assert_false(id_is_set(&model->layer_of[page]));
}

static void absorb(struct model *model)
{
    uint64_t pages;
    AUTO_EXTENTS struct extent_table changes = list_changes(model, &pages);
    uint32_t absorbed = stack_choose_absorbed(&model->stack, &changes);

    model->changed_pages += pages;
    for (size_t i = 0; i < model->stack.table.count; i++) {
        const struct extent *extent = &model->stack.table.extents[i];

        if (absorbed >> extent->layer & 1)
            memset(&model->is_changed[extent->page], true, extent->count);
    }
}

static void save(struct model *model, bool absorbing)
{
    AUTO_MANIFEST struct manifest manifest = {0};
    struct id id = id_new();
    int fd = memfd_create("layer", MFD_CLOEXEC);
    struct error err;
    uint64_t pages;

    if (absorbing)
        absorb(model);

    AUTO_EXTENTS struct extent_table changes = list_changes(model, &pages);
    assert_true(pages == 0 || fallocate(fd, 0, 0, (off_t)pages * LAYER_PAGE_SIZE) == 0);
    for (uint32_t page = 0; page < PAGES; page++)
        if (model->is_changed[page])
            model->layer_of[page] = id;
    memset(model->is_changed, false, PAGES);

    assert_ok(stack_describe(&model->stack, &changes, &id, &manifest, &manifest.disk, &err), &err);
    stack_push(&model->stack, &changes, &id, fd);
    assert_described(model, manifest.layers, &manifest.disk);
    assert_described(model, model->stack.ids, &model->stack.table);
    model->written_pages += pages;
    model->deepest = MAX(model->deepest, model->stack.count);
}

/* A merge doubles the layer that a page is in, so 500 equal saves rewrite it at most 9 times. */
static void assert_bounded(struct model *model)
{
    assert_in_range(model->deepest, 1, 12);
    assert_in_range(model->written_pages, model->changed_pages, 10 * model->changed_pages);
    stack_close(&model->stack);
}

static void saves_of_ever_new_pages_keep_the_stack_shallow_and_rewrite_little(void **state)
{
    AUTO_FREE struct model *model = NEW(struct model);

    (void)state;
    for (int i = 0; i < SAVES; i++) {
        memset(&model->is_changed[i * 8], true, 8);
        save(model, true);
    }
    assert_bounded(model);
}

static void random_saves_keep_the_stack_shallow_and_rewrite_little(void **state)
{
    AUTO_FREE struct model *model = NEW(struct model);

    (void)state;
    for (int i = 0; i < SAVES; i++) {
        for (uint64_t left = test_random_below(1 << test_random_below(8)); left > 0; left--)
            model->is_changed[test_random_below(test_random_below(2) ? PAGES : 64)] = true;
        save(model, true);
    }
    assert_bounded(model);
}

static void small_saves_leave_a_large_shared_layer_alone(void **state)
{
    AUTO_FREE struct model *model = NEW(struct model);

    (void)state;
    memset(model->is_changed, true, PAGES);
    save(model, true);

    struct id template = model->layer_of[PAGES - 1];
    for (int i = 0; i < 100; i++) {
        memset(&model->is_changed[test_random_below(PAGES / 4)], true, 8);
        save(model, true);
    }
    assert_string_equal(model->layer_of[PAGES - 1].text, template.text);
    assert_bounded(model);
}

static void a_mostly_dead_layer_is_let_go(void **state)
{
    AUTO_FREE struct model *model = NEW(struct model);

    (void)state;
    memset(model->is_changed, true, 1000);
    save(model, true);
    memset(model->is_changed, true, 500);
    save(model, true);
    assert_int_equal(model->stack.count, 2);
    memset(model->is_changed, true, 900);
    save(model, true);
    assert_int_equal(model->stack.count, 1);
    stack_close(&model->stack);
}

static uint64_t stored_pages(const struct stack *stack)
{
    uint64_t pages = 0;
    struct stat status;

    for (size_t i = 0; i < stack->count; i++) {
        assert_int_equal(fstat(stack->fds[i], &status), 0);
        pages += (uint64_t)status.st_size / LAYER_PAGE_SIZE;
    }
    return pages;
}

/* Each save spares a few more pages, so that every older layer is still needed. */
static void a_guest_cannot_make_its_stack_take_over_four_times_its_size(void **state)
{
    const size_t size = 1024;

    (void)state;
    for (int round = 0; round < 10; round++) {
        AUTO_FREE struct model *model = NEW(struct model);

        for (size_t spared = 0; spared < size; spared += 1 + test_random_below(4U << round)) {
            memset(&model->is_changed[spared], true, size - spared);
            save(model, true);
            assert_in_range(stored_pages(&model->stack), size, 4 * size);
        }
        stack_close(&model->stack);
    }
}

static void one_layer_too_many_is_an_error(void **state)
{
    AUTO_FREE struct model *model = NEW(struct model);
    AUTO_MANIFEST struct manifest manifest = {0};
    AUTO_EXTENTS struct extent_table changes = {0};
    struct error err;

    (void)state;
    for (int i = 0; i < STACK_MAX_LAYERS; i++) {
        model->is_changed[i] = true;
        save(model, false);
    }
    extent_table_append(&changes, (struct extent){PAGES - 1, 1, 0, 0});
    assert_int_equal(
        stack_describe(&model->stack, &changes, &(struct id){0}, &manifest, &manifest.disk, &err),
        -1);
    assert_error(&err, ERROR_TOO_LARGE, "more than 32 layers");
    stack_close(&model->stack);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(saves_of_ever_new_pages_keep_the_stack_shallow_and_rewrite_little),
        cmocka_unit_test(random_saves_keep_the_stack_shallow_and_rewrite_little),
        cmocka_unit_test(small_saves_leave_a_large_shared_layer_alone),
        cmocka_unit_test(a_mostly_dead_layer_is_let_go),
        cmocka_unit_test(a_guest_cannot_make_its_stack_take_over_four_times_its_size),
        cmocka_unit_test(one_layer_too_many_is_an_error),
    };

    return cmocka_run_group_tests_name("stack", tests, NULL, NULL);
}
