/* Keeping, restarts and reboots, images, damage, and space. */
#include "store/rig.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "store/files.h"
#include "store/inspect.h"

static void a_kept_checkpoint_survives_a_reboot_with_all_its_fields(void **state)
{
    struct rig rig = rig_new();
    struct fake_content content;
    struct checkpoint before = *rig_checkpoint(&rig, "it's \"kept\"", &content);

    (void)state;
    rig_close(&rig);
    rig_reboot(&rig);
    rig_open(&rig);

    struct checkpoint *after = store_checkpoint(rig.store, &before.id);
    assert_restores(rig.store, after, &content);
    assert_true(after->kept && after->durable && after->has_memory);
    assert_true(shape_equal(&after->shape, &before.shape));
    assert_string_equal(after->name, before.name);
    assert_string_equal(after->sandbox.text, before.sandbox.text);
    assert_string_equal(after->image_digest, rig.image_digest);
    assert_string_equal(after->cpu, before.cpu);
    assert_int_equal(after->created_ms, before.created_ms);
    assert_int_equal(after->agent_version, 1);
    assert_int_equal(after->added_memory, before.added_memory);
    assert_int_equal(after->added_disk, before.added_disk);
    assert_string_equal(json_get_string(after->details, "made_by"), "a fake");
    rig_close(&rig);
}

static void a_name_is_taken_until_its_checkpoint_is_forgotten(void **state)
{
    struct rig rig = rig_new();
    struct fake_content content;
    struct checkpoint *first = rig_checkpoint(&rig, "name", &content);
    struct fake_vmm vmm;
    struct error err;

    (void)state;
    assert_ok(fake_vmm_start(&vmm, rig.store, NULL, first, false, &err), &err);
    assert_int_equal(fake_checkpoint(&vmm, "name", &err), -1);
    assert_error(&err, ERROR_EXISTS, "already named \"name\"");
    assert_false(vmm.base->kept);
    assert_ok(store_forget(rig.store, first, &err), &err);
    assert_ok(store_keep(rig.store, vmm.base, "name", &err), &err);
    fake_remove(&vmm);
    rig_close(&rig);
}

static void forgetting_a_checkpoint_relinks_its_children_and_keeps_them_whole(void **state)
{
    struct rig rig = rig_new();
    struct fake_vmm vmm;
    struct error err;

    (void)state;
    rig_boot(&rig, &vmm);
    for (const char *name = "abc"; *name; name++) {
        fake_scribble(&vmm, 3);
        assert_ok(fake_checkpoint(&vmm, name, &err), &err);
    }
    fake_remove(&vmm);
    assert_ok(store_forget(rig.store, rig_named(&rig, "bc"), &err), &err);
    rig_reopen(&rig);
    assert_string_equal(rig_named(&rig, "c")->parent.text, rig_named(&rig, "abc")->id.text);

    assert_ok(store_forget(rig.store, rig_named(&rig, "abc"), &err), &err);
    assert_false(id_is_set(&rig_named(&rig, "c")->parent));
    assert_sound(&rig);
    assert_restores(rig.store, rig_named(&rig, "c"), &vmm.content);
    rig_close(&rig);
}

static void a_sandbox_falls_back_after_a_reboot_but_not_after_a_restart(void **state)
{
    struct rig rig = rig_new();
    struct fake_vmm vmm;
    struct error err;

    (void)state;
    rig_boot(&rig, &vmm);
    assert_ok(fake_save(&vmm, &err), &err);
    assert_ok(fake_put(&vmm, true, &err), &err);

    /* This one becomes durable only after a later one has taken its place. */
    fake_scribble(&vmm, 5);
    assert_ok(fake_save(&vmm, &err), &err);
    struct checkpoint *middle = checkpoint_hold(vmm.base);
    struct fake_content durable = vmm.content;
    for (int i = 0; i < 2; i++) {
        fake_scribble(&vmm, 5);
        assert_ok(fake_save(&vmm, &err), &err);
    }
    assert_ok(store_make_durable(rig.store, middle, &err), &err);
    checkpoint_release(&middle);
    assert_ok(fake_put(&vmm, false, &err), &err);

    struct rig restarted = rig_copy(&rig);
    rig_open(&restarted);
    assert_false(rig_sandbox(&restarted, &vmm.sandbox).base_is_older);
    assert_restores(restarted.store, rig_sandbox(&restarted, &vmm.sandbox).base, &vmm.content);
    rig_close(&restarted);

    struct rig rebooted = rig_copy(&rig);
    rig_reboot(&rebooted);
    rig_open(&rebooted);
    rig_reopen(&rebooted);
    assert_true(rig_sandbox(&rebooted, &vmm.sandbox).base_is_older);
    assert_restores(rebooted.store, rig_sandbox(&rebooted, &vmm.sandbox).base, &durable);
    assert_int_equal(rig_count(&rebooted, "data", ".manifest"), 1);
    rig_close(&rebooted);
    fake_remove(&vmm);
    rig_close(&rig);
}

static void closing_makes_what_sandboxes_rest_on_durable(void **state)
{
    struct rig rig = rig_new();
    struct fake_vmm vmm;
    struct error err;

    (void)state;
    rig_boot(&rig, &vmm);
    assert_ok(fake_save(&vmm, &err), &err);
    assert_ok(fake_put(&vmm, false, &err), &err);
    fake_kill(&vmm);
    rig_close(&rig);
    rig_reboot(&rig);
    rig_open(&rig);
    assert_restores(rig.store, rig_sandbox(&rig, &vmm.sandbox).base, &vmm.content);
    rig_close(&rig);
}

static void unused_files_go_by_themselves_and_a_base_at_rest_becomes_durable(void **state)
{
    struct rig rig = rig_new();
    char id[DIGEST_TEXT_SIZE];
    struct fake_content content;
    struct fake_vmm vmm;
    struct error err;

    (void)state;
    AUTO_FREE char *path = rig_path(&rig, rig_checkpoint(&rig, "gone", &content), ".memory", id);
    assert_ok(store_forget(rig.store, rig_named(&rig, "gone"), &err), &err);
    rig_boot(&rig, &vmm);
    assert_ok(fake_save(&vmm, &err), &err);
    assert_ok(fake_put(&vmm, false, &err), &err);
    for (int64_t deadline = clock_deadline(120 * MS_PER_S);
         access(path, F_OK) == 0 || !vmm.base->durable; wait_ms(20))
        assert_true(clock_now_ms() < deadline);
    fake_remove(&vmm);
    rig_close(&rig);
}

static void an_image_outlives_the_hutch_that_shipped_it_only_while_it_is_needed(void **state)
{
    struct rig rig = rig_new();
    AUTO_FREE char *shipped = alloc_printf("%s/images/%s.img", rig.share, rig.image_digest);
    struct fake_content content;
    struct fake_vmm vmm;
    struct error err;

    (void)state;
    rig_checkpoint(&rig, "old", &content);
    assert_int_equal(unlink(shipped), 0);
    rig_reopen(&rig);
    assert_restores(rig.store, rig_named(&rig, "old"), &content);

    assert_ok(store_forget(rig.store, rig_named(&rig, "old"), &err), &err);
    assert_int_equal(rig_count(&rig, "data", ""), 0);
    assert_int_equal(fake_vmm_start(&vmm, rig.store, rig.image_digest, NULL, false, &err), -1);
    assert_error(&err, ERROR_NOT_FOUND, rig.image_digest);
    assert_int_equal(fake_vmm_start(&vmm, rig.store, "../catalog.db", NULL, false, &err), -1);
    assert_error(&err, ERROR_INVALID, "64 hex digits");
    rig_close(&rig);
}

static void an_image_on_another_filesystem_is_copied(void **state)
{
    struct rig rig = rig_new();
    AUTO_FREE char *shipped = alloc_printf("%s/images/%s.img", rig.share, rig.image_digest);
    AUTO_FD int elsewhere = memfd_create("image", MFD_CLOEXEC);
    AUTO_FREE char *target = alloc_printf("/proc/self/fd/%d", elsewhere);
    AUTO_BUFFER struct buffer image = {0};
    struct fake_content content;
    struct error err;

    (void)state;
    assert_ok(file_read(AT_FDCWD, shipped, MIB, &image, &err), &err);
    assert_ok(fd_write_all(elsewhere, image.data, image.size, &err), &err);
    assert_int_equal(unlink(shipped) + symlink(target, shipped), 0);
    rig_checkpoint(&rig, "copied", &content);
    assert_int_equal(ftruncate(elsewhere, 0), 0);
    assert_sound(&rig);
    rig_close(&rig);
}

static void assert_refused(struct rig *rig, const char *id, bool disk_only)
{
    struct fake_vmm vmm;
    struct error err;

    assert_int_equal(
        fake_vmm_start(&vmm, rig->store, NULL, rig_named(rig, "hurt"), disk_only, &err), -1);
    assert_error(&err, ERROR_CORRUPT, id);
}

static void damage_is_named_at_first_use_and_nothing_else_suffers(void **state)
{
    static const char *const endings[] = {".memory", ".disk", ".manifest"};

    (void)state;
    for (size_t i = 0; i < 2 * ARRAY_SIZE(endings); i++) {
        struct rig rig = rig_new();
        struct fake_content content;
        struct fake_content other;
        char id[DIGEST_TEXT_SIZE];
        AUTO_FREE char *path =
            rig_path(&rig, rig_checkpoint(&rig, "hurt", &content), endings[i / 2], id);

        rig_checkpoint(&rig, "other", &other);
        if (i % 2 == 0)
            rig_damage(path);
        else
            assert_int_equal(unlink(path), 0);
        rig_reopen(&rig);
        assert_refused(&rig, id, false);
        if (strcmp(endings[i / 2], ".memory") == 0)
            assert_disk_restores(rig.store, rig_named(&rig, "hurt"), &content);
        else
            assert_refused(&rig, id, true);
        assert_restores(rig.store, rig_named(&rig, "other"), &other);
        rig_close(&rig);
    }
}

static void verifying_names_damage_with_its_victims_and_sees_it_mended(void **state)
{
    static const char *const endings[] = {".memory", ".manifest", ".img"};
    static const char *const kinds[] = {"layer", "manifest", "image"};

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(endings); i++) {
        struct rig rig = rig_new();
        char id[DIGEST_TEXT_SIZE];
        struct fake_vmm vmm;
        struct error err;

        rig_boot(&rig, &vmm);
        assert_ok(fake_checkpoint(&vmm, "hurt", &err), &err);
        AUTO_FREE char *path = rig_path(&rig, vmm.base, endings[i], id);
        rig_damage(path);

        AUTO_JSON json_object *report = store_verify(rig.store, &err);
        json_object *problems = json_get(report, "problems", json_type_array);
        json_object *problem = json_object_array_get_idx(problems, 0);
        assert_false(json_get_bool(report, "ok"));
        assert_int_equal(json_length(problems), 1);
        assert_string_equal(json_get_string(problem, "kind"), kinds[i]);
        assert_string_equal(json_get_string(problem, "id"), id);
        assert_non_null(strstr(json_text(json_get(problem, "checkpoints", json_type_array)),
                               vmm.base->id.text));
        assert_non_null(
            strstr(json_text(json_get(problem, "sandboxes", json_type_array)), vmm.sandbox.text));

        fake_kill(&vmm);
        assert_refused(&rig, id, false);
        rig_reopen(&rig);
        assert_refused(&rig, id, false);
        rig_damage(path);
        assert_sound(&rig);
        assert_restores(rig.store, rig_named(&rig, "hurt"), &vmm.content);
        rig_close(&rig);
    }
}

static void a_digest_sees_content_place_and_size_but_not_holes(void **state)
{
    AUTO_FD int fd = memfd_create("layer", MFD_CLOEXEC);
    static const uint8_t zeros[3 * LAYER_PAGE_SIZE];
    char sparse[DIGEST_TEXT_SIZE];
    char other[DIGEST_TEXT_SIZE];
    struct error err;

    (void)state;
    assert_int_equal(pwrite(fd, "x", 1, MIB) + ftruncate(fd, 256 * GIB), 1);
    assert_ok(files_page_digest(fd, sparse, &err), &err);
    assert_ok(fd_pwrite_all(fd, zeros, sizeof(zeros), MIB - sizeof(zeros), &err), &err);
    assert_ok(files_page_digest(fd, other, &err), &err);
    assert_string_equal(sparse, other);

    assert_int_equal(ftruncate(fd, 256 * GIB - 1), 0);
    assert_ok(files_page_digest(fd, other, &err), &err);
    assert_string_not_equal(sparse, other);
    assert_int_equal(ftruncate(fd, 0) + ftruncate(fd, 256 * GIB), 0);
    assert_int_equal(pwrite(fd, "x", 1, MIB + LAYER_PAGE_SIZE), 1);
    assert_ok(files_page_digest(fd, other, &err), &err);
    assert_string_not_equal(sparse, other);
}

static json_object *find_item(json_object *usage, const char *name)
{
    json_object *items = json_get(usage, "items", json_type_array);

    for (size_t i = 0; i < json_length(items); i++) {
        const char *found = json_get_string(json_object_array_get_idx(items, i), "name");

        if (found && strcmp(found, name) == 0)
            return json_object_array_get_idx(items, i);
    }
    return NULL;
}

static void removing_an_item_frees_exactly_its_own_bytes(void **state)
{
    struct rig rig = rig_new();
    struct fake_vmm vmm;
    struct error err;

    (void)state;
    rig_boot(&rig, &vmm);
    assert_ok(fake_checkpoint(&vmm, "first", &err), &err);
    fake_scribble(&vmm, 4);
    assert_ok(fake_checkpoint(&vmm, "second", &err), &err);
    fake_remove(&vmm);

    AUTO_JSON json_object *before = store_usage(rig.store, &err);
    json_object *item = find_item(before, "second");
    assert_true(json_get_int(item, "own_bytes") > 0 && json_get_int(item, "shared_bytes") > 0);
    assert_ok(store_forget(rig.store, rig_named(&rig, "second"), &err), &err);

    AUTO_JSON json_object *after = store_usage(rig.store, &err);
    assert_int_equal(json_get_int(before, "layer_bytes") - json_get_int(after, "layer_bytes"),
                     json_get_int(item, "own_bytes"));
    assert_int_equal(json_get_int(find_item(after, "first"), "shared_bytes"), 0);
    assert_int_equal(json_get_int(after, "machine_bytes"), 0);
    rig_close(&rig);
}

static void a_catalog_that_is_newer_damaged_or_lost_is_refused_and_nothing_is_removed(void **state)
{
    struct rig rig = rig_new();
    AUTO_FREE char *catalog = alloc_printf("%s/catalog.db", rig.state);
    char id[DIGEST_TEXT_SIZE];
    struct fake_content content;
    struct error err;

    (void)state;
    AUTO_FREE char *layer = rig_path(&rig, rig_checkpoint(&rig, "kept", &content), ".memory", id);
    rig_close(&rig);
    rig_edit_catalog(&rig, "UPDATE checkpoints SET blobs = '../catalog.db'");
    assert_null(store_open(rig.state, rig.share, &err));
    assert_error(&err, ERROR_CORRUPT, "row for checkpoint");
    rig_edit_catalog(&rig, "PRAGMA user_version = 1000");
    assert_null(store_open(rig.state, rig.share, &err));
    assert_error(&err, ERROR_INCOMPATIBLE, "upgrade Hutch");
    assert_ok(file_write(AT_FDCWD, catalog, bytes_of_string("this is no database"), 0600, &err),
              &err);
    assert_null(store_open(rig.state, rig.share, &err));
    assert_error(&err, ERROR_CORRUPT, catalog);
    assert_int_equal(unlink(catalog), 0);
    assert_null(store_open(rig.state, rig.share, &err));
    assert_error(&err, ERROR_CORRUPT, "no catalog.db");
    assert_int_equal(access(layer, F_OK), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_kept_checkpoint_survives_a_reboot_with_all_its_fields),
        cmocka_unit_test(a_name_is_taken_until_its_checkpoint_is_forgotten),
        cmocka_unit_test(forgetting_a_checkpoint_relinks_its_children_and_keeps_them_whole),
        cmocka_unit_test(a_sandbox_falls_back_after_a_reboot_but_not_after_a_restart),
        cmocka_unit_test(closing_makes_what_sandboxes_rest_on_durable),
        cmocka_unit_test(unused_files_go_by_themselves_and_a_base_at_rest_becomes_durable),
        cmocka_unit_test(an_image_outlives_the_hutch_that_shipped_it_only_while_it_is_needed),
        cmocka_unit_test(an_image_on_another_filesystem_is_copied),
        cmocka_unit_test(damage_is_named_at_first_use_and_nothing_else_suffers),
        cmocka_unit_test(verifying_names_damage_with_its_victims_and_sees_it_mended),
        cmocka_unit_test(a_digest_sees_content_place_and_size_but_not_holes),
        cmocka_unit_test(removing_an_item_frees_exactly_its_own_bytes),
        cmocka_unit_test(a_catalog_that_is_newer_damaged_or_lost_is_refused_and_nothing_is_removed),
    };

    return RUN_STORE_TESTS("store", tests);
}
