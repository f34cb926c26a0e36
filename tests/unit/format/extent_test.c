#include "testing.h"

#include <stdbool.h>

#include "format/extent.h"

enum {
    PAGES = 200,
    ROUNDS = 2000,
};

/* The naive model: where each page is. */
struct place {
    bool is_set;
    uint32_t layer;
    uint32_t offset;
};

static void random_table(struct extent_table *table, struct place *model, bool with_zeros)
{
    for (uint32_t page = test_random_below(8); page < PAGES;) {
        uint32_t wanted = 1 + test_random_below(20);
        struct extent extent = {page, MIN(wanted, PAGES - page), test_random_below(3),
                                page + test_random_below(2)};
        bool is_zero = with_zeros && test_random_below(4) == 0;

        if (is_zero)
            extent.layer = EXTENT_ZERO;
        for (uint32_t i = 0; i < extent.count; i++)
            model[page + i] = (struct place){!is_zero, extent.layer, extent.offset + i};
        extent_table_append(table, extent);
        page += extent.count + test_random_below(2) * test_random_below(30);
    }
}

static void assert_matches(const struct extent_table *table, const struct place *model)
{
    for (uint32_t page = 0; page < PAGES; page++) {
        size_t index = extent_table_seek(table, page);
        bool is_set = index < table->count && table->extents[index].page <= page;

        assert_int_equal(is_set, model[page].is_set);
        if (!is_set)
            continue;
        assert_int_equal(table->extents[index].layer, model[page].layer);
        assert_int_equal(table->extents[index].offset + page - table->extents[index].page,
                         model[page].offset);
    }
}

static size_t count_runs(const struct place *model)
{
    size_t runs = model[0].is_set;

    for (size_t page = 1; page < PAGES; page++)
        runs += model[page].is_set &&
                !(model[page - 1].is_set && model[page - 1].layer == model[page].layer &&
                  model[page - 1].offset + 1 == model[page].offset);
    return runs;
}

static void an_overlay_matches_the_model_in_the_fewest_extents(void **state)
{
    (void)state;
    for (int round = 0; round < ROUNDS; round++) {
        AUTO_EXTENTS struct extent_table base = {0};
        AUTO_EXTENTS struct extent_table changes = {0};
        AUTO_EXTENTS struct extent_table result = {0};
        struct place model[PAGES] = {0};

        if (round % 10 != 0)
            random_table(&base, model, false);
        if (round % 7 != 0)
            random_table(&changes, model, true);
        extent_table_overlay(&base, &changes, &result);
        assert_matches(&result, model);
        assert_int_equal(result.count, count_runs(model));
    }
}

static void the_last_possible_page_does_not_wrap(void **state)
{
    AUTO_EXTENTS struct extent_table base = {0};
    AUTO_EXTENTS struct extent_table changes = {0};
    AUTO_EXTENTS struct extent_table result = {0};

    (void)state;
    extent_table_append(&base, (struct extent){UINT32_MAX - 3, 4, 0, 0});
    extent_table_append(&changes, (struct extent){UINT32_MAX - 2, 1, EXTENT_ZERO, 0});
    extent_table_overlay(&base, &changes, &result);
    assert_int_equal(result.count, 2);
    assert_int_equal(extent_table_seek(&result, UINT32_MAX), 1);
    assert_int_equal(result.extents[1].count, 2);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_overlay_matches_the_model_in_the_fewest_extents),
        cmocka_unit_test(the_last_possible_page_does_not_wrap),
    };

    return cmocka_run_group_tests_name("extent", tests, NULL, NULL);
}
