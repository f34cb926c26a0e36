#include "store/rig.h"

#include <fcntl.h>
#include <sqlite3.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/log.h"
#include "base/text.h"
#include "store/checkpoint.h"
#include "store/files.h"
#include "store/inspect.h"
#include "store/janitor.h"

struct group {
    const char *name;
    const struct CMUnitTest *tests;
    size_t count;
    int failures;
};

static void run_group(void *argument)
{
    struct group *group = argument;

    group->failures = _cmocka_run_group_tests(group->name, group->tests, group->count, NULL, NULL);
}

int rig_run_tests(const char *name, const struct CMUnitTest *tests, size_t count)
{
    struct group group = {name, tests, count, 0};

    log_set_level(LOG_LEVEL_ERROR);
    fiber_run(run_group, &group);
    return group.failures;
}

/* It has a hole, and ends in the middle of a page. */
static void ship_image(struct rig *rig)
{
    AUTO_FREE char *folder = alloc_printf("%s/images", rig->share);
    AUTO_FREE char *draft = alloc_printf("%s/draft", rig->share);
    uint8_t bytes[LAYER_PAGE_SIZE + 512];
    struct error err;

    test_random_fill(bytes, sizeof(bytes));
    assert_ok(folder_make(folder, 0700, &err), &err);

    AUTO_FD int fd = files_create(AT_FDCWD, draft, &err);
    assert_ok(fd_pwrite_all(fd, bytes, sizeof(bytes), 4 * LAYER_PAGE_SIZE, &err), &err);
    assert_ok(files_sha256(fd, rig->image_digest, &err), &err);
    assert_int_equal(fsync(fd), 0);

    AUTO_FREE char *path = alloc_printf("%s/%s.img", folder, rig->image_digest);
    assert_int_equal(rename(draft, path), 0);
}

struct rig rig_without_image(void)
{
    struct rig rig = {.state = test_folder(), .share = test_folder()};

    rig_open(&rig);
    return rig;
}

struct rig rig_new(void)
{
    struct rig rig = rig_without_image();

    ship_image(&rig);
    return rig;
}

void rig_open(struct rig *rig)
{
    struct error err;

    rig->store = store_open(rig->state, rig->share, &err);
    assert_ok(rig->store ? 0 : -1, &err);
}

void rig_close(struct rig *rig)
{
    AUTO_FREE char *reserve = alloc_printf("%s/reserve", rig->state);

    /* Hundreds of these would fill the temporary folder. */
    store_close(TAKE(rig->store));
    unlink(reserve);
}

void rig_reopen(struct rig *rig)
{
    store_close(rig->store);
    rig_open(rig);
}

void rig_edit_catalog(const struct rig *rig, const char *sql)
{
    AUTO_FREE char *path = alloc_printf("%s/" CATALOG_FILE, rig->state);
    sqlite3 *database;

    assert_int_equal(sqlite3_open(path, &database), SQLITE_OK);
    if (sqlite3_exec(database, sql, NULL, NULL, NULL) != SQLITE_OK)
        fail_msg("%s: %s", sql, sqlite3_errmsg(database));
    sqlite3_close(database);
}

void rig_reboot(const struct rig *rig)
{
    rig_edit_catalog(rig, "UPDATE host SET boot_id = 'earlier'");
}

static void copy_folder(const char *from, const char *to)
{
    AUTO_FILE_LIST struct file_list files = {0};
    struct error err;

    assert_ok(folder_make(to, 0700, &err), &err);
    assert_ok(file_list_read(AT_FDCWD, from, &files, &err), &err);
    for (size_t i = 0; i < files.count; i++) {
        AUTO_FREE char *source = alloc_printf("%s/%s", from, files.names[i]);
        AUTO_FREE char *target = alloc_printf("%s/%s", to, files.names[i]);
        AUTO_FD int fd = open(source, O_RDONLY | O_CLOEXEC);
        AUTO_FD int to_fd = open(to, O_RDONLY | O_CLOEXEC);
        struct stat status;

        if (fstat(fd, &status) < 0 || strcmp(files.names[i], "reserve") == 0)
            continue;
        if (S_ISDIR(status.st_mode))
            copy_folder(source, target);
        else
            assert_ok(files_copy(fd, status.st_size, to_fd, files.names[i], &err), &err);
    }
}

struct rig rig_copy(const struct rig *rig)
{
    struct rig copy = *rig;

    copy.state = test_folder();
    copy.store = NULL;
    copy_folder(rig->state, copy.state);
    return copy;
}

void rig_boot(const struct rig *rig, struct fake_vmm *vmm)
{
    struct error err;

    assert_ok(fake_vmm_start(vmm, rig->store, rig->image_digest, NULL, false, &err), &err);
    fake_scribble(vmm, 12);
}

struct checkpoint *rig_checkpoint(const struct rig *rig, const char *name,
                                  struct fake_content *content)
{
    struct fake_vmm vmm;
    struct error err;

    rig_boot(rig, &vmm);
    assert_ok(fake_checkpoint(&vmm, name, &err), &err);
    *content = vmm.content;
    fake_remove(&vmm);
    return rig_named(rig, name);
}

struct checkpoint *rig_named(const struct rig *rig, const char *name)
{
    struct checkpoint *checkpoint;

    TAILQ_FOREACH (checkpoint, store_checkpoints(rig->store), link)
        if (checkpoint->kept && strcmp(checkpoint->name, name) == 0)
            return checkpoint;
    return NULL;
}

static void take_if_wanted(const struct stored_sandbox *sandbox, void *context)
{
    struct stored_sandbox *wanted = context;

    if (id_equal(&sandbox->id, &wanted->id))
        *wanted = *sandbox;
}

struct stored_sandbox rig_sandbox(const struct rig *rig, const struct id *id)
{
    struct stored_sandbox sandbox = {.id = *id};

    store_sandboxes_each(rig->store, take_if_wanted, &sandbox);
    return sandbox;
}

static bool ends_with(const char *text, const char *ending)
{
    return strlen(text) >= strlen(ending) &&
           strcmp(text + strlen(text) - strlen(ending), ending) == 0;
}

static struct file_list collect_and_list(const struct rig *rig, const char *folder)
{
    AUTO_FREE char *path = alloc_printf("%s/%s", rig->state, folder);
    struct file_list files;
    struct error err;

    assert_ok(janitor_round(rig->store, &err), &err);
    assert_ok(file_list_read(AT_FDCWD, path, &files, &err), &err);
    return files;
}

size_t rig_count(const struct rig *rig, const char *folder, const char *ending)
{
    AUTO_FILE_LIST struct file_list files = collect_and_list(rig, folder);
    size_t count = 0;

    for (size_t i = 0; i < files.count; i++)
        count += ends_with(files.names[i], ending);
    return count;
}

char *rig_path(const struct rig *rig, const struct checkpoint *checkpoint, const char *ending,
               char id[DIGEST_TEXT_SIZE])
{
    const struct blob_set *set = &stored(checkpoint)->set;
    size_t index = set->count - 1;

    while (!ends_with(set->blobs[index]->name, ending))
        assert_true(index-- > 0);
    text_copy(id, DIGEST_TEXT_SIZE, set->blobs[index]->id);
    return alloc_printf("%s/data/%s", rig->state, set->blobs[index]->name);
}

void rig_damage(const char *path)
{
    AUTO_FD int fd = open(path, O_RDWR | O_CLOEXEC);
    off_t offset = lseek(fd, 0, SEEK_DATA) + 100;
    uint8_t byte;

    assert_int_equal(pread(fd, &byte, 1, offset), 1);
    byte ^= 1;
    assert_int_equal(pwrite(fd, &byte, 1, offset), 1);
}

static bool is_needed(struct store *store, const char *name)
{
    const struct blob *blob = blob_find(store, name);
    const struct checkpoint *checkpoint;

    TAILQ_FOREACH (checkpoint, store_checkpoints(store), link)
        if (blob_set_has(&stored(checkpoint)->set, blob))
            return true;
    return blob && blob->shipped;
}

void assert_sound(const struct rig *rig)
{
    AUTO_FILE_LIST struct file_list files = collect_and_list(rig, "data");
    struct error err;
    AUTO_JSON json_object *report = store_verify(rig->store, &err);

    assert_ok(report ? 0 : -1, &err);
    if (!json_get_bool(report, "ok"))
        fail_msg("%s", json_text(report));
    for (size_t i = 0; i < files.count; i++)
        if (!is_needed(rig->store, files.names[i]))
            fail_msg("%s was left behind", files.names[i]);
}
