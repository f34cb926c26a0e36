/* Saving, sealing, and recovering the disk of a dead machine. */
#include "store/rig.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/text.h"

static int kept_writer = -1;
static uint8_t *kept_mapping;
static struct id foreign_layer;
static ino_t written_inode;

static void keep_descriptor(struct manifest *manifest, const struct save_files *files)
{
    (void)manifest;
    kept_writer = dup(files->memory_writer);
}

static void keep_mapping(struct manifest *manifest, const struct save_files *files)
{
    (void)manifest;
    kept_mapping =
        mmap(NULL, LAYER_PAGE_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, files->memory_writer, 0);
    assert_ptr_not_equal(kept_mapping, MAP_FAILED);
}

static void note_inode(struct manifest *manifest, const struct save_files *files)
{
    struct stat status;

    (void)manifest;
    assert_int_equal(fstat(files->memory_writer, &status), 0);
    written_inode = status.st_ino;
}

static void name_foreign_layer(struct manifest *manifest, const struct save_files *files)
{
    (void)files;
    manifest->layers[0] = foreign_layer;
}

static void name_live_top(struct manifest *manifest, const struct save_files *files)
{
    manifest->layers[manifest->layer_count - 1] = files->top_id;
}

static void claim_other_shape(struct manifest *manifest, const struct save_files *files)
{
    (void)files;
    manifest->shape.memory_mib *= 2;
}

static void shorten_layer(struct manifest *manifest, const struct save_files *files)
{
    (void)manifest;
    assert_int_equal(ftruncate(files->memory_writer, 1), 0);
}

static void inflate_layer(struct manifest *manifest, const struct save_files *files)
{
    (void)manifest;
    assert_int_equal(ftruncate(files->memory_writer, 1024 * GIB), 0);
}

static void inflate_manifest(struct manifest *manifest, const struct save_files *files)
{
    (void)manifest;
    assert_int_equal(ftruncate(files->manifest, 64 * MIB), 0);
}

static void write_rubbish(struct manifest *manifest, const struct save_files *files)
{
    (void)manifest;
    assert_int_equal(write(files->manifest, "rubbish", 7), 7);
}

static void a_save_restores_and_says_what_it_added(void **state)
{
    struct rig rig = rig_new();
    struct fake_vmm vmm;
    struct error err;

    (void)state;
    rig_boot(&rig, &vmm);
    assert_ok(fake_save(&vmm, &err), &err);
    for (size_t page = 0; page < 3; page++)
        fake_write_memory(&vmm, page, 5);
    fake_write_disk(&vmm, 0, 6);
    assert_ok(fake_save(&vmm, &err), &err);

    assert_int_equal(vmm.base->added_memory, 3 * LAYER_PAGE_SIZE);
    assert_int_equal(vmm.base->added_disk, 3 * LAYER_PAGE_SIZE); /* with its header and map */
    assert_string_equal(vmm.base->cpu, "Fake CPU");
    assert_true(vmm.base->has_memory && !vmm.base->durable && !vmm.base->kept);
    assert_restores(rig.store, vmm.base, &vmm.content);
    assert_disk_restores(rig.store, vmm.base, &vmm.content);
    fake_remove(&vmm);
    rig_close(&rig);
}

/* As a copy made while the guest ran has, if the guest then freed the page. */
static void add_unused_page_after_hole(struct manifest *manifest, const struct save_files *files)
{
    (void)manifest;
    assert_int_equal(pwrite(files->memory_writer, "unused", 6, 8 * MIB), 6);
}

static void what_a_save_added_counts_unused_pages_and_no_holes(void **state)
{
    struct rig rig = rig_new();
    struct fake_vmm vmm;
    struct error err;

    (void)state;
    rig_boot(&rig, &vmm);
    assert_ok(fake_save(&vmm, &err), &err);
    fake_write_memory(&vmm, 0, 5);
    vmm.before_answer = add_unused_page_after_hole;
    assert_ok(fake_save(&vmm, &err), &err);
    assert_int_equal(vmm.base->added_memory, 2 * LAYER_PAGE_SIZE);
    fake_remove(&vmm);
    rig_close(&rig);
}

static void a_cancelled_save_leaves_its_top_layer_only_if_that_was_written(void **state)
{
    struct rig rig = rig_new();
    struct save_files files;
    struct fake_vmm vmm;
    struct error err;

    (void)state;
    rig_boot(&rig, &vmm);

    AUTO_FREE char *folder = alloc_printf("machines/%s", vmm.machine.text);
    for (size_t written = 0; written <= 1; written++) {
        assert_ok(store_begin_save(rig.store, &vmm.machine, &files, &err), &err);
        assert_int_equal(write(files.top_writer, "w", written), written);
        store_cancel_save(rig.store, &vmm.machine, &files);
        assert_int_equal(rig_count(&rig, folder, ".disk"), 1 + written);
        assert_int_equal(rig_count(&rig, folder, ".memory"), 0);
    }
    fake_remove(&vmm);
    rig_close(&rig);
}

static void a_layer_without_a_writer_is_not_copied(void **state)
{
    struct rig rig = rig_new();
    char id[DIGEST_TEXT_SIZE];
    struct fake_vmm vmm;
    struct stat status;
    struct error err;

    (void)state;
    rig_boot(&rig, &vmm);
    vmm.before_answer = note_inode;
    assert_ok(fake_save(&vmm, &err), &err);

    AUTO_FREE char *path = rig_path(&rig, vmm.base, ".memory", id);
    assert_int_equal(stat(path, &status), 0);
    assert_int_equal(status.st_ino, written_inode);
    fake_remove(&vmm);
    rig_close(&rig);
}

static void a_writer_that_holds_on_cannot_change_a_checkpoint(void **state)
{
    struct rig rig = rig_new();
    struct fake_vmm vmm;
    struct error err;

    (void)state;
    rig_boot(&rig, &vmm);
    vmm.before_answer = keep_descriptor;
    assert_ok(fake_save(&vmm, &err), &err);
    assert_int_equal(ftruncate(kept_writer, 0), 0);
    assert_restores(rig.store, vmm.base, &vmm.content);

    fake_scribble(&vmm, 4);
    vmm.before_answer = keep_mapping;
    assert_ok(fake_save(&vmm, &err), &err);
    memset(kept_mapping, 0xff, LAYER_PAGE_SIZE);
    assert_restores(rig.store, vmm.base, &vmm.content);

    munmap(kept_mapping, LAYER_PAGE_SIZE);
    fd_close(&kept_writer);
    fake_remove(&vmm);
    rig_close(&rig);
}

static void what_a_hostile_vmm_saves_is_refused_and_leaves_nothing(void **state)
{
    static const struct {
        void (*trick)(struct manifest *, const struct save_files *);
        const char *reason;
    } cases[] = {
        {name_foreign_layer, "is not this machine's"},
        {name_live_top, "is not this machine's"},
        {claim_other_shape, "another machine"},
        {shorten_layer, "past the end of layer"},
        {inflate_layer, "larger than its machine"},
        {inflate_manifest, "larger than its machine"},
        {write_rubbish, "does not begin as"},
    };
    struct rig rig = rig_new();
    struct fake_content content;
    struct checkpoint *victim = rig_checkpoint(&rig, "victim", &content);
    char id[DIGEST_TEXT_SIZE];
    struct error err;

    (void)state;
    free(rig_path(&rig, victim, ".memory", id));
    assert_true(id_parse(id, &foreign_layer));
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        struct fake_vmm vmm;

        rig_boot(&rig, &vmm);
        vmm.before_answer = cases[i].trick;
        assert_int_equal(fake_save(&vmm, &err), -1);
        assert_error(&err, ERROR_CORRUPT, cases[i].reason);
        fake_remove(&vmm);
        assert_sound(&rig);
    }
    assert_restores(rig.store, victim, &content);
    rig_close(&rig);
}

/* The VMM goes on with new layers that the store has not published. */
static void fail_a_save(struct fake_vmm *vmm)
{
    struct error err;

    vmm->before_answer = write_rubbish;
    assert_int_equal(fake_save(vmm, &err), -1);
    vmm->before_answer = NULL;
}

static void the_next_save_publishes_the_layers_of_failed_ones(void **state)
{
    struct rig rig = rig_new();
    struct fake_vmm vmm;
    struct error err;

    (void)state;
    rig_boot(&rig, &vmm);
    assert_ok(fake_checkpoint(&vmm, "first", &err), &err);
    for (int i = 0; i < 3; i++) {
        fake_scribble(&vmm, 5);
        fail_a_save(&vmm);
        assert_ok(fake_put(&vmm, false, &err), &err);
        assert_sound(&rig);
    }
    assert_ok(fake_checkpoint(&vmm, "second", &err), &err);
    assert_restores(rig.store, vmm.base, &vmm.content);

    /* All but the top layer has now left the machine's folder. */
    AUTO_FREE char *folder = alloc_printf("machines/%s", vmm.machine.text);
    assert_int_equal(rig_count(&rig, folder, ""), 1);
    fake_remove(&vmm);
    rig_close(&rig);
}

/* Starts `vmm` again from what its disk held. */
static void crash_and_salvage(struct fake_vmm *vmm)
{
    AUTO_CHECKPOINT struct checkpoint *base = checkpoint_hold(vmm->base);
    struct save_origin origin = fake_origin(vmm);
    struct fake_vmm dead = *vmm;
    struct error err;

    origin.image_digest = dead.image_digest;
    fake_kill(vmm);

    AUTO_CHECKPOINT struct checkpoint *disk = store_salvage_disk(dead.store, &origin, &err);
    assert_ok(disk ? 0 : -1, &err);
    assert_false(disk->has_memory);
    store_machine_remove(dead.store, &dead.machine);
    assert_ok(fake_vmm_start(vmm, dead.store, NULL, disk, true, &err), &err);
    assert_memory_equal(vmm->content.disk, dead.content.disk, sizeof(dead.content.disk));
}

static void salvage_lays_unpublished_layers_over_the_base_in_order(void **state)
{
    struct rig rig = rig_new();
    struct fake_vmm vmm;
    struct error err;

    (void)state;
    rig_boot(&rig, &vmm);
    assert_ok(fake_save(&vmm, &err), &err);
    for (int i = 0; i < 6; i++) {
        fake_scribble(&vmm, 100);
        fail_a_save(&vmm);
    }
    fake_scribble(&vmm, 100);
    crash_and_salvage(&vmm);
    assert_sound(&rig);
    fake_remove(&vmm);
    rig_close(&rig);
}

static void a_sandbox_can_crash_again_and_again_without_a_save(void **state)
{
    struct rig rig = rig_new();
    struct fake_vmm vmm;

    (void)state;
    rig_boot(&rig, &vmm);
    for (size_t i = 0; i < 3 * STACK_MAX_LAYERS; i++) {
        fake_write_disk(&vmm, i, i + 1);
        crash_and_salvage(&vmm);
    }
    assert_sound(&rig);
    fake_remove(&vmm);
    rig_close(&rig);
}

static void five_hundred_saves_keep_few_files_and_rewrite_little(void **state)
{
    const size_t saves = 500;
    const size_t pages = 2;
    struct rig rig = rig_new();
    struct fake_vmm vmm;
    struct error err;

    (void)state;
    rig_boot(&rig, &vmm);
    for (size_t i = 0; i < saves; i++) {
        fake_scribble(&vmm, pages);
        assert_ok(fake_save(&vmm, &err), &err);
        assert_ok(fake_put(&vmm, false, &err), &err);
        assert_in_range(MAX(vmm.memory.count, vmm.disk.count), 1, 10);
    }
    assert_in_range(vmm.written_pages, 1, 8 * saves * 2 * pages);
    assert_restores(rig.store, vmm.base, &vmm.content);
    assert_ok(fake_put(&vmm, true, &err), &err);
    assert_int_equal(rig_count(&rig, "data", ""), vmm.memory.count + vmm.disk.count + 2);
    fake_remove(&vmm);
    rig_close(&rig);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_save_restores_and_says_what_it_added),
        cmocka_unit_test(what_a_save_added_counts_unused_pages_and_no_holes),
        cmocka_unit_test(a_cancelled_save_leaves_its_top_layer_only_if_that_was_written),
        cmocka_unit_test(a_layer_without_a_writer_is_not_copied),
        cmocka_unit_test(a_writer_that_holds_on_cannot_change_a_checkpoint),
        cmocka_unit_test(what_a_hostile_vmm_saves_is_refused_and_leaves_nothing),
        cmocka_unit_test(the_next_save_publishes_the_layers_of_failed_ones),
        cmocka_unit_test(salvage_lays_unpublished_layers_over_the_base_in_order),
        cmocka_unit_test(a_sandbox_can_crash_again_and_again_without_a_save),
        cmocka_unit_test(five_hundred_saves_keep_few_files_and_rewrite_little),
    };

    return RUN_STORE_TESTS("save", tests);
}
