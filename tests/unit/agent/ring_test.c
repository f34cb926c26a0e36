#include "agent/process/ring.h"
#include "testing.h"

enum {
    ROUNDS = 100,
    STEPS = 200
};

static void assert_holds(const struct ring *ring, const struct buffer *model, uint64_t offset,
                         uint64_t end)
{
    AUTO_BUFFER struct buffer copy = {0};

    ring_copy(ring, offset, end, &copy);
    assert_true(
        bytes_equal(buffer_bytes(&copy), (struct bytes){model->data + offset, end - offset}));
}

static void a_ring_is_the_tail_of_all_that_was_appended(void **state)
{
    (void)state;
    for (int round = 0; round < ROUNDS; round++) {
        AUTO(ring_clear) struct ring ring = {0};
        AUTO_BUFFER struct buffer model = {0};
        uint64_t start = 0;

        for (int step = 0; step < STEPS; step++) {
            size_t size = test_random_below(1 + (1U << test_random_below(11)));
            uint8_t *fresh = buffer_reserve(&model, size);
            uint64_t kept = test_random_below(1 + 20 * (uint64_t)round);

            test_random_fill(fresh, size);
            model.size += size;
            start = MAX(start, model.size - MIN(kept, model.size));
            ring_append(&ring, (struct bytes){fresh, size}, model.size - MIN(kept, model.size));
            if (test_random_below(50) == 0) {
                ring_clear(&ring);
                start = model.size;
            }

            uint64_t offset = start + test_random_below(model.size - start + 1);
            assert_int_equal(ring.start, start);
            assert_int_equal(ring.end, model.size);
            assert_holds(&ring, &model, start, model.size);
            assert_holds(&ring, &model, offset,
                         offset + test_random_below(model.size - offset + 1));
        }
    }
}

static void memory_follows_what_is_kept(void **state)
{
    static const uint8_t chunk[64 * KIB];
    AUTO(ring_clear) struct ring ring = {0};

    (void)state;
    for (int i = 0; i < STEPS; i++)
        ring_append(&ring, (struct bytes){chunk, sizeof(chunk)}, ring.end + sizeof(chunk) - KIB);
    assert_int_equal(ring.capacity, KIB);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_ring_is_the_tail_of_all_that_was_appended),
        cmocka_unit_test(memory_follows_what_is_kept),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
