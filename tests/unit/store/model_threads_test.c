/* Many fibers use one store at random, and a plain model says what each checkpoint must hold. */
#include "store/rig.h"

#include "base/alloc.h"
#include "base/fiber.h"
#include "store/events.h"
#include "store/inspect.h"

enum {
    FIBERS = 8,
    STEPS = 60,
    ROUNDS = 3,
    SLOTS = 12,
};

struct world {
    struct rig rig;
    struct {
        struct id id; /* of a kept checkpoint, if any */
        struct fake_content content;
    } slots[SLOTS];
};

static struct checkpoint *find(struct world *world, size_t slot)
{
    return store_checkpoint(world->rig.store, &world->slots[slot].id);
}

/* Forgets the checkpoint that was in the slot. */
static void fill_slot(struct world *world, size_t slot, const struct fake_vmm *vmm)
{
    struct checkpoint *old = find(world, slot);
    struct error err;

    world->slots[slot].id = vmm ? vmm->base->id : (struct id){0};
    world->slots[slot].content = vmm ? vmm->content : (struct fake_content){0};
    if (old)
        assert_ok(store_forget(world->rig.store, old, &err), &err);
}

static void start_from_slot(struct world *world, size_t slot, struct fake_vmm *vmm)
{
    struct fake_content content = world->slots[slot].content;
    struct error err;

    assert_ok(fake_vmm_start(vmm, world->rig.store, world->rig.image_digest, find(world, slot),
                             false, &err),
              &err);
    assert_memory_equal(&vmm->content, &content, sizeof(content));
    assert_ok(fake_put(vmm, false, &err), &err);
}

/* The child takes the parent's place. */
static void fork_and_leave(struct fake_vmm *vmm)
{
    struct fake_vmm child;
    struct error err;

    assert_ok(fake_save(vmm, &err), &err);
    assert_ok(fake_vmm_start(&child, vmm->store, NULL, vmm->base, false, &err), &err);
    assert_memory_equal(&child.content, &vmm->content, sizeof(child.content));
    assert_ok(fake_put(&child, test_random_below(4) == 0, &err), &err);
    fake_remove(vmm);
    *vmm = child;
}

static void take_step(struct world *world, struct fake_vmm *vmm)
{
    struct store *store = world->rig.store;
    size_t slot = test_random_below(SLOTS);
    uint64_t choice = test_random_below(20);
    struct error err;

    fake_scribble(vmm, test_random_below(10));
    events_add(store, 0, &vmm->sandbox, "step", NULL);
    if (choice < 5) {
        assert_ok(fake_checkpoint(vmm, NULL, &err), &err);
        fill_slot(world, slot, vmm);
    } else if (choice < 10) {
        fork_and_leave(vmm);
    } else if (choice < 13) {
        fake_remove(vmm);
        start_from_slot(world, slot, vmm);
    } else if (choice < 15) {
        fill_slot(world, slot, NULL);
    } else if (choice < 17) {
        struct record record = {
            .kind = "pool", .key = "contested", .checkpoint = find(world, slot)};

        assert_ok(store_record_put(store, &record, &err), &err);
    } else if (choice < 19) {
        AUTO_JSON json_object *usage = store_usage(store, &err);

        assert_non_null(usage);
    } else {
        AUTO_JSON json_object *report = store_verify(store, &err);

        assert_true(json_get_bool(report, "ok"));
    }
}

static void live(void *argument)
{
    struct world *world = argument;
    struct fake_vmm vmm;

    start_from_slot(world, test_random_below(SLOTS), &vmm);
    for (int i = 0; i < STEPS; i++)
        take_step(world, &vmm);
    fake_remove(&vmm);
}

static void nothing_in_use_is_lost_and_nothing_unused_stays(void **state)
{
    AUTO_FREE struct world *world = NEW(struct world);
    struct rig *rig = &world->rig;
    struct error err;

    (void)state;
    *rig = rig_new();
    for (int round = 0; round < ROUNDS; round++) {
        struct fiber_group group = {0};

        for (int i = 0; i < FIBERS; i++)
            fiber_group_spawn(&group, live, world);
        fiber_group_wait(&group);
        assert_sound(rig);
        if (round + 1 < ROUNDS)
            rig_reopen(rig);
        for (size_t slot = 0; slot < SLOTS; slot++)
            if (id_is_set(&world->slots[slot].id))
                assert_restores(rig->store, find(world, slot), &world->slots[slot].content);
    }
    for (size_t slot = 0; slot < SLOTS; slot++)
        fill_slot(world, slot, NULL);
    assert_ok(store_record_delete(rig->store, "pool", 0, "contested", &err), &err);
    assert_true(TAILQ_EMPTY(store_checkpoints(rig->store)));
    assert_int_equal(rig_count(rig, "data", ""), 1);
    assert_int_equal(rig_count(rig, "machines", ""), 0);
    rig_close(rig);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(nothing_in_use_is_lost_and_nothing_unused_stays),
    };

    return RUN_STORE_TESTS("store model", tests);
}
