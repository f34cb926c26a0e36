/* Records and events. */
#include "store/rig.h"

#include "store/events.h"

static void put_record(struct rig *rig, struct record record, int64_t number)
{
    AUTO_JSON json_object *value = json_object_new_object();
    struct error err;

    json_put_int(value, "number", number);
    record.value = value;
    assert_ok(store_record_put(rig->store, &record, &err), &err);
    json_put_int(value, "number", -1);
}

static void add_number(const struct record *record, void *sum)
{
    *(int64_t *)sum += json_get_int(record->value, "number");
}

static int64_t sum_of(struct rig *rig, const char *kind)
{
    int64_t sum = 0;

    store_records_each(rig->store, kind, add_number, &sum);
    return sum;
}

static void records_are_told_apart_by_kind_owner_and_key_and_survive_a_kill(void **state)
{
    struct rig rig = rig_new();
    struct error err;

    (void)state;
    put_record(&rig, (struct record){.kind = "pool", .owner = 1, .key = "a'; --"}, 1000);
    put_record(&rig, (struct record){.kind = "pool", .owner = 1, .key = "a'; --"}, 1);
    put_record(&rig, (struct record){.kind = "pool", .owner = UINT32_MAX - 1, .key = "a'; --"}, 2);
    put_record(&rig, (struct record){.kind = "pool", .owner = 1, .key = "b"}, 4);
    put_record(&rig, (struct record){.kind = "other", .owner = 1, .key = "b"}, 8);
    assert_ok(store_record_delete(rig.store, "pool", 1, "b", &err), &err);

    struct rig copy = rig_copy(&rig);
    rig_open(&copy);
    assert_int_equal(sum_of(&rig, "pool"), 3);
    assert_int_equal(sum_of(&copy, "pool"), 3);
    assert_null(store_record(copy.store, "pool", 1, "b"));
    assert_non_null(store_record(copy.store, "pool", UINT32_MAX - 1, "a'; --"));
    assert_int_equal(json_get_int(store_record(copy.store, "other", 1, "b")->value, "number"), 8);
    rig_close(&copy);
    rig_close(&rig);
}

static void a_record_holds_its_checkpoint_until_it_expires(void **state)
{
    struct rig rig = rig_new();
    struct fake_content content;
    struct record record = {"template", 0, "key", NULL, rig_checkpoint(&rig, "held", &content), 0};
    struct id id = record.checkpoint->id;
    struct error err;

    (void)state;
    put_record(&rig, record, 1);
    assert_ok(store_forget(rig.store, record.checkpoint, &err), &err);
    rig_reopen(&rig);
    record.checkpoint = store_record(rig.store, "template", 0, "key")->checkpoint;
    assert_restores(rig.store, record.checkpoint, &content);

    record.expires_ms = clock_wall_ms() + 700;
    put_record(&rig, record, 1);
    for (int64_t deadline = clock_deadline(60 * MS_PER_S); store_checkpoint(rig.store, &id);
         wait_ms(20))
        assert_true(clock_now_ms() < deadline);
    assert_null(store_record(rig.store, "template", 0, "key"));
    assert_int_equal(rig_count(&rig, "data", ".memory"), 0);
    rig_close(&rig);
}

static void a_record_goes_with_a_checkpoint_that_a_reboot_took(void **state)
{
    struct rig rig = rig_new();
    struct fake_vmm vmm;
    struct error err;

    (void)state;
    rig_boot(&rig, &vmm);
    assert_ok(fake_save(&vmm, &err), &err);
    put_record(&rig, (struct record){.kind = "template", .key = "key", .checkpoint = vmm.base}, 1);

    struct rig copy = rig_copy(&rig);
    rig_reboot(&copy);
    rig_open(&copy);
    assert_null(store_record(copy.store, "template", 0, "key"));
    assert_int_equal(rig_count(&copy, "data", ""), 0);
    rig_close(&copy);
    fake_remove(&vmm);
    rig_close(&rig);
}

/* Checks how many events a query gives, and the sequence number of the first. */
static void assert_events(struct rig *rig, struct event_query query, size_t count, int64_t first)
{
    struct error err;

    query.limit = query.limit ? query.limit : SIZE_MAX;
    AUTO_JSON json_object *events = events_read(rig->store, &query, &err);
    assert_ok(events ? 0 : -1, &err);
    assert_int_equal(json_length(events), count);
    if (count > 0)
        assert_int_equal(json_get_int(json_object_array_get_idx(events, 0), "sequence"), first);
}

static void events_are_read_at_once_and_only_by_their_owner(void **state)
{
    struct rig rig = rig_new();
    struct id mine = id_new();
    struct id theirs = id_new();

    (void)state;
    events_add(rig.store, 1, &mine, "created", NULL);
    events_add(rig.store, 2, &theirs, "created", json_object_new_object());
    events_add(rig.store, 1, &mine, "paused", NULL);
    assert_events(&rig, (struct event_query){.owner = 1}, 2, 1);
    assert_events(&rig, (struct event_query){.owner = 1, .after = 1}, 1, 3);
    assert_events(&rig, (struct event_query){.owner = 1, .sandbox = theirs}, 0, 0);
    assert_events(&rig, (struct event_query){.all_owners = true, .sandbox = theirs}, 1, 2);
    assert_events(&rig, (struct event_query){.all_owners = true, .limit = 2}, 2, 1);
    assert_true(events_wait(rig.store, 2, NO_DEADLINE));
    assert_false(events_wait(rig.store, 3, clock_deadline(1)));
    rig_close(&rig);
}

static void a_busy_sandbox_keeps_its_newest_events_and_pushes_out_no_others(void **state)
{
    struct rig rig = rig_new();
    struct id quiet = id_new();
    struct id busy = id_new();

    (void)state;
    events_add(rig.store, 0, &quiet, "created", NULL);
    for (int i = 0; i < EVENTS_PER_SANDBOX + 10; i++)
        events_add(rig.store, 0, &busy, "exec", NULL);
    assert_events(&rig, (struct event_query){.sandbox = busy}, EVENTS_PER_SANDBOX, 12);
    assert_events(&rig, (struct event_query){.sandbox = quiet}, 1, 1);
    rig_close(&rig);
}

static void retired_events_go_in_time_and_their_numbers_are_never_used_again(void **state)
{
    struct rig rig = rig_new();
    struct id recent = id_new();
    struct id old = id_new();

    (void)state;
    events_add(rig.store, 0, &recent, "removed", NULL);
    events_add(rig.store, 0, &old, "removed", NULL);
    events_retire(rig.store, &recent, 3600 * MS_PER_S);
    events_retire(rig.store, &old, 0);
    rig_reopen(&rig);
    assert_events(&rig, (struct event_query){0}, 1, 1);
    assert_int_equal(events_latest(rig.store), 2);
    rig_close(&rig);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(records_are_told_apart_by_kind_owner_and_key_and_survive_a_kill),
        cmocka_unit_test(a_record_holds_its_checkpoint_until_it_expires),
        cmocka_unit_test(a_record_goes_with_a_checkpoint_that_a_reboot_took),
        cmocka_unit_test(events_are_read_at_once_and_only_by_their_owner),
        cmocka_unit_test(a_busy_sandbox_keeps_its_newest_events_and_pushes_out_no_others),
        cmocka_unit_test(retired_events_go_in_time_and_their_numbers_are_never_used_again),
    };

    return RUN_STORE_TESTS("records", tests);
}
