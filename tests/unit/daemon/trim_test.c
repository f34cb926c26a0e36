#include "daemon/trim.h"

#include "in_fiber.h"

#define KIND "note"

static struct store *store;
static struct error err;

static void set_up_and_run(void *test)
{
    store = store_open(test_folder(), test_folder(), &err);
    assert_non_null(store);
    ((void (*)(void))test)();
    store_close(store);
}

/* `hours` of 0 is for good. */
static void put(owner_id owner, const char *key, int64_t weight, int64_t hours)
{
    AUTO_JSON json_object *value = json_object_new_object();
    int64_t expires_ms = hours ? clock_wall_ms() + hours * 60 * 60 * MS_PER_S : 0;

    json_put_int(value, "weight", weight);
    assert_ok(
        store_record_put(store, &(struct record){KIND, owner, key, value, NULL, expires_ms}, &err),
        &err);
}

static uint64_t weigh(const struct record *record)
{
    return (uint64_t)json_get_int(record->value, "weight");
}

static void each_owner_keeps_their_newest_and_what_never_expires(void)
{
    put(1, "newest", 6, 3);
    put(1, "oldest", 1, 1);
    put(1, "middle", 4, 2);
    put(1, "lasting", 99, 0);
    put(2, "another's", 10, 1);
    trim_records(store, KIND, 10, weigh);
    assert_null(store_record(store, KIND, 1, "oldest"));
    assert_non_null(store_record(store, KIND, 1, "middle"));

    trim_records(store, KIND, 1, NULL);
    assert_null(store_record(store, KIND, 1, "middle"));
    assert_non_null(store_record(store, KIND, 1, "newest"));
    assert_non_null(store_record(store, KIND, 1, "lasting"));
    assert_non_null(store_record(store, KIND, 2, "another's"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        IN_FIBER(each_owner_keeps_their_newest_and_what_never_expires),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
