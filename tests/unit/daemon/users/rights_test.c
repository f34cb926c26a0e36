/* Who may act for whom, and how much each owner may hold. */
#include <unistd.h>

#include "base/alloc.h"
#include "config/file.h"
#include "config/settings.h"
#include "daemon/names.h"
#include "daemon/users/peer.h"
#include "daemon/users/quota.h"
#include "in_fiber.h"
#include "testing.h"

enum {
    ADA = 61001,
    BOB = 61002,
    TEAM = 61050,
    ADMINS = 61060,
};

static struct error err;
static struct config config;
static struct caller caller;

static void configure(const char *text)
{
    config_free(&config);
    settings_apply_defaults(&config);
    assert_ok(config_parse(&config, bytes_of_string(text), "/", &err), &err);
}

static int act(uid_t uid, gid_t group, const char *owner)
{
    const struct peer peer = {uid, (gid_t[]){uid, group}, 2};

    if (peer_admit(&peer, &config.users, &err) < 0)
        return -1;
    return peer_act(&peer, &config.users, owner, &caller, &err);
}

static void assert_refused(int result, enum error_code code, const char *text)
{
    assert_int_equal(result, -1);
    assert_error(&err, code, text);
}

static void a_user_acts_for_itself_or_one_of_its_groups(void)
{
    configure("");
    assert_ok(act(ADA, TEAM, NULL), &err);
    assert_true(caller_may_see(&caller, ADA) && caller_may_use(&caller, OWNER_EVERYONE));
    assert_false(caller_may_use(&caller, OWNER_GROUP + TEAM) || caller_may_use(&caller, BOB) ||
                 caller_may_use(&caller, OWNER_GROUP + ADA) ||
                 caller_may_see(&caller, OWNER_EVERYONE));

    assert_ok(act(ADA, TEAM, "group:61050"), &err);
    assert_true(caller.uid == ADA && caller_may_see(&caller, OWNER_GROUP + TEAM));
    assert_false(caller_may_use(&caller, ADA) || caller_may_use(&caller, TEAM));

    assert_refused(act(BOB, BOB, "group:61050"), ERROR_DENIED, "not in that group");
    assert_refused(act(BOB, TEAM, "user:61050"), ERROR_DENIED, "only an admin");
    assert_refused(act(BOB, TEAM, "user:root"), ERROR_DENIED, "only an admin");
    assert_refused(act(BOB, TEAM, "everyone"), ERROR_INVALID, "publish");
    assert_refused(act(BOB, TEAM, "61050"), ERROR_INVALID, "is not user:NAME");
    assert_int_equal(caller.owner, BOB);
}

static void a_group_is_no_way_around_a_quota(void)
{
    configure("[quota user:61001]\nsandboxes = 1\n[quota group:61050]");
    assert_ok(act(ADA, TEAM, "group:61050"), &err);
    assert_refused(act(ADA, TEAM, "group:61001"), ERROR_DENIED, "[quota group:61001]");
}

static void admins_see_all_until_they_name_an_owner(void)
{
    configure("[users]\nadmin_group = 61060\nallow = user:61001");
    assert_ok(act(ADA, TEAM, ""), &err);
    assert_false(caller_is_admin(&caller));
    assert_refused(act(BOB, TEAM, NULL), ERROR_DENIED, "may not use this daemon");
    assert_ok(act(geteuid(), TEAM, NULL), &err);
    assert_true(caller_is_admin(&caller));

    assert_ok(act(BOB, ADMINS, NULL), &err);
    assert_true(caller_may_see(&caller, ADA) && caller_may_see(&caller, OWNER_EVERYONE));
    assert_ok(act(BOB, ADMINS, "user:61001"), &err);
    assert_true(caller_is_admin(&caller) && caller.owner == ADA && caller.uid == BOB);
    assert_false(caller_may_see(&caller, BOB));
}

static const owner_id *find_among(const owner_id *owners, size_t count)
{
    struct search search = {.caller = &caller, .reference = "name"};

    for (size_t i = 0; i < count; i++)
        search_offer(&search, (void *)&owners[i], owners[i], &NO_ID, "name");
    return search_result(&search, "pool", "list", &err);
}

static void a_name_is_ones_own_or_a_published_one_and_never_anothers(void)
{
    static const owner_id owners[] = {OWNER_GROUP + TEAM, ADA, OWNER_EVERYONE, BOB};

    caller = (struct caller){.owner = BOB, .admin = true};
    assert_ptr_equal(find_among(owners, 4), &owners[3]);
    assert_ptr_equal(find_among(owners, 3), &owners[2]);
    assert_null(find_among(owners, 1));
    assert_error(&err, ERROR_NOT_FOUND, "another owner has");
    caller.admin = false;
    assert_null(find_among(owners, 2));
    assert_error(&err, ERROR_NOT_FOUND, "not found");
}

/* ---- Quotas, on sandboxes that have no machines */

enum {
    SLOTS = 12
};

static struct daemon hutchd;
static struct sandbox *slots[SLOTS];
static struct reservation wakes[SLOTS];

/* Whether that many more would be within the quota of the test below. */
static bool fits(owner_id owner, uint32_t sandboxes, uint32_t cpus)
{
    bool adds_sandboxes = sandboxes > 0;

    for (size_t i = 0; i < SLOTS; i++)
        if (slots[i] && slots[i]->owner == owner) {
            sandboxes++;
            if (slots[i]->state != SANDBOX_HIBERNATED || wakes[i].ledger)
                cpus += slots[i]->shape.cpus;
        }
    return (!adds_sandboxes || sandboxes <= 4) && cpus <= 6;
}

static bool try_to_create(size_t slot)
{
    const struct shape shape = {1 + (uint32_t)test_random_below(3), 128, 64};
    const struct id id = id_new();
    owner_id owner = test_random_below(2) ? ADA : OWNER_GROUP + ADA;
    bool admitted = quota_admit_sandboxes(&hutchd, owner, &shape, 1, &err) == 0;

    assert_int_equal(admitted, fits(owner, 1, shape.cpus));
    if (admitted) {
        slots[slot] = sandbox_new(&hutchd, &id, owner, &(struct sandbox_settings){0});
        slots[slot]->shape = shape;
    }
    return admitted;
}

static void remove_at(size_t slot)
{
    quota_release(&wakes[slot]);
    if (slots[slot])
        sandbox_move(slots[slot], SANDBOX_REMOVED);
    sandbox_release(&slots[slot]);
}

/* Returns false if the quota refused. Waking takes two steps, as it takes time. */
static bool take_a_step(size_t slot)
{
    struct sandbox *sandbox = slots[slot];

    if (!sandbox)
        return try_to_create(slot);
    if (test_random_below(6) == 0) {
        remove_at(slot);
    } else if (sandbox->state != SANDBOX_HIBERNATED) {
        sandbox_move(sandbox, SANDBOX_HIBERNATED);
    } else if (wakes[slot].ledger) {
        sandbox_move(sandbox, SANDBOX_RUNNING);
        quota_release(&wakes[slot]);
    } else {
        bool expected = fits(sandbox->owner, 0, sandbox->shape.cpus);

        assert_int_equal(quota_reserve_wake(&wakes[slot], sandbox, &err) == 0, expected);
        return expected;
    }
    return true;
}

static void a_quota_refuses_exactly_what_would_pass_it(void)
{
    size_t refusals = 0;

    configure("[quota]\nsandboxes = 4\ncpus = 6");
    hutchd = (struct daemon){.config = &config};
    TAILQ_INIT(&hutchd.sandboxes);
    TAILQ_INIT(&hutchd.pools);
    hutchd.store = store_open(test_folder(), test_folder(), &err);
    for (int round = 0; round < 5000; round++)
        if (!take_a_step(test_random_below(SLOTS))) {
            assert_error(&err, ERROR_CAPACITY, "is at its quota of");
            refusals++;
        }
    assert_in_range(refusals, 100, 4000);
    for (size_t slot = 0; slot < SLOTS; slot++)
        remove_at(slot);
    ledgers_free(&hutchd.ledgers);
    store_close(hutchd.store);
}

static void totals_stop_at_the_top_and_outlast_the_daemon(void)
{
    const char *folder = test_folder();
    struct store *store = store_open(folder, folder, &err);
    AUTO(ledgers_free) struct ledgers before = {0};
    AUTO(ledgers_free) struct ledgers after = {0};

    ledger_add(ledger_of(&before, OWNER_GROUP + TEAM), TOTAL_COMMANDS, 3);
    ledger_add(ledger_of(&before, TEAM), TOTAL_SENT_BYTES, 5);
    ledger_add(ledger_of(&before, TEAM), TOTAL_SENT_BYTES, UINT64_MAX);
    ledgers_save(&before, store);
    store_close(store);

    store = store_open(folder, folder, &err);
    ledgers_load(&after, store);
    assert_int_equal(ledger_of(&after, OWNER_GROUP + TEAM)->totals[TOTAL_COMMANDS], 3);
    assert_int_equal(ledger_of(&after, TEAM)->totals[TOTAL_COMMANDS], 0);
    assert_int_equal(ledger_of(&after, TEAM)->totals[TOTAL_SENT_BYTES], INT64_MAX);
    store_close(store);
}

static void set_up_and_run(void *test)
{
    ((void (*)(void))test)();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        IN_FIBER(a_user_acts_for_itself_or_one_of_its_groups),
        IN_FIBER(a_group_is_no_way_around_a_quota),
        IN_FIBER(admins_see_all_until_they_name_an_owner),
        IN_FIBER(a_name_is_ones_own_or_a_published_one_and_never_anothers),
        IN_FIBER(a_quota_refuses_exactly_what_would_pass_it),
        IN_FIBER(totals_stop_at_the_top_and_outlast_the_daemon),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
