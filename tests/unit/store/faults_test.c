/*
 * A crash, a power cut, an I/O error and a full disk at each call that changes the disk during a
 * checkpoint. The C library's functions are replaced in this program, so SQLite's calls count too.
 */
#undef _FORTIFY_SOURCE /* its inline wrappers would clash with the definitions here */

#include "store/rig.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/fiber.h"
#include "store/janitor.h"
#include "store/power_cut.h"

enum call_kind {
    CALL_CREATE,
    CALL_WRITE,
    CALL_SYNC,
    CALL_LINK,
    CALL_RENAME,
    CALL_REMOVE,
    CALL_KINDS,
};

static struct {
    pthread_mutex_t mutex;
    bool recording;
    int (*before_call)(enum call_kind kind); /* returns the errno to fail with, or 0 */
    size_t calls[CALL_KINDS];
} disk = {.mutex = PTHREAD_MUTEX_INITIALIZER};

/* Set while a call is handled, which makes calls of its own. */
static _Thread_local bool is_inside;

struct call {
    bool is_watched;
    int failure;
};

static void enter(void)
{
    pthread_mutex_lock(&disk.mutex);
    is_inside = true;
}

static void leave(void)
{
    is_inside = false;
    pthread_mutex_unlock(&disk.mutex);
}

/* `fd` is the file or its folder. A memfd has no name, and is on no disk. */
static struct call begin_call(enum call_kind kind, int fd)
{
    struct stat status;

    if (is_inside || !disk.recording || (fstat(fd, &status) == 0 && status.st_nlink == 0))
        return (struct call){0};
    enter();
    disk.calls[kind]++;
    return (struct call){true, disk.before_call ? disk.before_call(kind) : 0};
}

static long end_call(struct call call, long result)
{
    int number = call.failure ? call.failure : errno;

    if (call.is_watched)
        leave();
    errno = number;
    return result;
}

#define UNLESS_FAILING(call, ...) ((call).failure ? -1 : syscall(__VA_ARGS__))

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): glibc's are reserved */
int openat(int dir_fd, const char *path, int flags, ...)
{
    struct call call = flags & O_CREAT ? begin_call(CALL_CREATE, dir_fd) : (struct call){0};
    int fd = (int)UNLESS_FAILING(call, SYS_openat, dir_fd, path, flags, 0600);

    if (call.is_watched && fd >= 0)
        power_note_created(fd);
    return (int)end_call(call, fd);
}

/* One that fails has written half. */
ssize_t pwrite(int fd, const void *data, size_t size, off_t offset)
{
    struct call call = begin_call(CALL_WRITE, fd);
    ssize_t count = syscall(SYS_pwrite64, fd, data, call.failure ? size / 2 : size, offset);

    if (call.is_watched && count > 0)
        power_note_write(fd, (struct bytes){data, count}, offset);
    return end_call(call, call.failure ? -1 : count);
}

ssize_t pwrite64(int fd, const void *data, size_t size, off64_t offset)
{
    return pwrite(fd, data, size, offset);
}

/* Giving space back works on a full disk. */
int ftruncate(int fd, off_t size)
{
    struct call call = begin_call(size < lseek(fd, 0, SEEK_END) ? CALL_REMOVE : CALL_WRITE, fd);
    long result = UNLESS_FAILING(call, SYS_ftruncate, fd, size);

    if (call.is_watched && result == 0)
        power_note_truncate(fd, size);
    return (int)end_call(call, result);
}

int ftruncate64(int fd, off64_t size)
{
    return ftruncate(fd, size);
}

/* Here it only punches holes. */
int fallocate(int fd, int mode, off_t offset, off_t size)
{
    struct call call = begin_call(CALL_REMOVE, fd);
    long result = UNLESS_FAILING(call, SYS_fallocate, fd, mode, offset, size);

    if (call.is_watched && result == 0) {
        AUTO_FREE uint8_t *zeros = alloc_array(size, 1);

        power_note_write(fd, (struct bytes){zeros, size}, offset);
    }
    return (int)end_call(call, result);
}

/* The model stands in for the real disk, which is spared. */
int fsync(int fd)
{
    struct call call = begin_call(CALL_SYNC, fd);

    if (call.is_watched)
        power_note_sync(fd, call.failure);
    return (int)end_call(call, call.failure ? -1 : 0);
}

int fdatasync(int fd)
{
    return fsync(fd);
}

int linkat(int from_fd, const char *from, int to_fd, const char *to, int flags)
{
    struct call call = begin_call(CALL_LINK, to_fd);

    return (int)end_call(call, UNLESS_FAILING(call, SYS_linkat, from_fd, from, to_fd, to, flags));
}

int renameat(int from_fd, const char *from, int to_fd, const char *to)
{
    struct call call = begin_call(CALL_RENAME, to_fd);

    return (int)end_call(call, UNLESS_FAILING(call, SYS_renameat, from_fd, from, to_fd, to));
}

int unlinkat(int dir_fd, const char *path, int flags)
{
    struct call call = begin_call(CALL_REMOVE, dir_fd);

    return (int)end_call(call, UNLESS_FAILING(call, SYS_unlinkat, dir_fd, path, flags));
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */

/* ---- The story: a sandbox on checkpoint "old" makes "new", and "doomed" is removed. */

static struct {
    struct rig rig;
    struct fake_vmm vmm;
    struct fake_content old;
    struct fake_content doomed;
    int kept_writer;
    bool is_acknowledged;
} story;

static void watch(int (*before_call)(enum call_kind))
{
    enter();
    disk.before_call = before_call;
    leave();
}

/* So the memory layer is copied and renamed, while the disk's is linked. */
static void keep_writer(struct manifest *manifest, const struct save_files *files)
{
    (void)manifest;
    fd_close(&story.kept_writer);
    story.kept_writer = dup(files->memory_writer);
}

static void begin_story(void)
{
    struct error err;

    disk.recording = true;
    story.rig = rig_new();
    story.kept_writer = -1;
    story.is_acknowledged = false;
    rig_checkpoint(&story.rig, "doomed", &story.doomed);
    rig_boot(&story.rig, &story.vmm);
    assert_ok(fake_checkpoint(&story.vmm, "old", &err), &err);
    assert_ok(janitor_round(story.rig.store, &err), &err);
    story.old = story.vmm.content;
    for (size_t page = 0; page < 2; page++) {
        fake_write_memory(&story.vmm, page, test_random());
        fake_write_disk(&story.vmm, page, test_random());
    }
    story.vmm.before_answer = keep_writer;
}

static void end_story(void)
{
    fake_kill(&story.vmm);
    fd_close(&story.kept_writer);
    rig_close(&story.rig);
    disk.recording = false;
    power_forget();
}

struct remains {
    struct rig rig;
    bool lost_power;
    bool was_acknowledged;
};

/* The disk's mutex is held. */
static struct remains cut_power(enum power_cut cut)
{
    struct remains remains = {story.rig, true, story.is_acknowledged};

    remains.rig.state = test_folder();
    power_cut(story.rig.state, cut, remains.rig.state);
    return remains;
}

static void assert_disk_is_salvaged(struct rig *rig, struct checkpoint *base)
{
    struct save_origin origin = fake_origin(&story.vmm);
    struct error err;

    origin.base = base;
    AUTO_CHECKPOINT struct checkpoint *salvaged = store_salvage_disk(rig->store, &origin, &err);
    assert_disk_restores(rig->store, salvaged, &story.vmm.content);
}

static void assert_survived(struct remains *remains)
{
    struct rig *rig = &remains->rig;

    if (remains->lost_power)
        rig_reboot(rig);
    rig_open(rig);
    assert_sound(rig);
    assert_restores(rig->store, rig_named(rig, "old"), &story.old);
    if (remains->was_acknowledged || rig_named(rig, "new"))
        assert_restores(rig->store, rig_named(rig, "new"), &story.vmm.content);
    if (rig_named(rig, "doomed"))
        assert_restores(rig->store, rig_named(rig, "doomed"), &story.doomed);
    if (store_record(rig->store, "template", 0, "key"))
        assert_restores(rig->store, store_record(rig->store, "template", 0, "key")->checkpoint,
                        &story.doomed);

    struct checkpoint *base = rig_sandbox(rig, &story.vmm.sandbox).base;
    assert_restores(rig->store, base,
                    base == rig_named(rig, "old") ? &story.old : &story.vmm.content);
    if (!remains->lost_power)
        assert_disk_is_salvaged(rig, base);
    rig_close(rig);
}

/* ---- Crashes */

static struct buffer all_remains;

static int crash_here(enum call_kind kind)
{
    struct remains killed = {rig_copy(&story.rig), false, story.is_acknowledged};

    (void)kind;
    buffer_append(&all_remains, &killed, sizeof(killed));
    for (int cut = 0; cut < CUT_KINDS; cut++) {
        struct remains remains = cut_power(cut);

        buffer_append(&all_remains, &remains, sizeof(remains));
    }
    return 0;
}

static void a_crash_or_a_power_cut_at_any_call_loses_nothing_that_was_acknowledged(void **state)
{
    struct error err;

    (void)state;
    begin_story();
    struct record holder = {"template", 0, "key", NULL, rig_named(&story.rig, "doomed"), 0};
    assert_ok(store_record_put(story.rig.store, &holder, &err), &err);
    watch(crash_here);
    assert_ok(fake_checkpoint(&story.vmm, "new", &err), &err);
    story.is_acknowledged = true;
    assert_ok(store_forget(story.rig.store, rig_named(&story.rig, "doomed"), &err), &err);
    assert_ok(store_record_delete(story.rig.store, "template", 0, "key", &err), &err);
    assert_ok(janitor_round(story.rig.store, &err), &err);

    /* Closing moves the catalog's log into the database. */
    end_story();
    watch(NULL);
    for (size_t at = 0; at < all_remains.size; at += sizeof(struct remains))
        assert_survived((struct remains *)(all_remains.data + at));
    for (int kind = 0; kind < CALL_KINDS; kind++)
        assert_true(disk.calls[kind] > 0);
    print_message("%zu crashes\n", all_remains.size / sizeof(struct remains));
    buffer_free(&all_remains);
}

/* ---- Errors */

static struct {
    int number;
    bool lasts;
    long calls_to_go;
} fault;

static int fail_here(enum call_kind kind)
{
    if (kind == CALL_REMOVE && fault.number == ENOSPC)
        return 0;
    fault.calls_to_go--;
    return fault.calls_to_go == -1 || (fault.lasts && fault.calls_to_go < 0) ? fault.number : 0;
}

/* Returns whether the checkpoint came as far as that call. */
static bool survive_fault(long call)
{
    struct error err;

    begin_story();
    fault.calls_to_go = call;
    watch(fail_here);
    int result = fake_checkpoint(&story.vmm, "new", &err);
    watch(NULL);

    if (result < 0) {
        assert_int_equal(err.code, fault.number == ENOSPC ? ERROR_DISK_FULL : ERROR_INTERNAL);
        assert_null(rig_named(&story.rig, "new"));
        assert_ok(fake_checkpoint(&story.vmm, "new", &err), &err);
    }
    story.is_acknowledged = true;
    enter();
    struct remains remains = cut_power(CUT_NOTHING_EARLY);
    leave();
    assert_restores(story.rig.store, rig_named(&story.rig, "new"), &story.vmm.content);

    /* What a dead disk would not remove stays until the next start. */
    if (fault.lasts && fault.number == EIO) {
        checkpoint_release(&story.vmm.base);
        rig_reopen(&story.rig);
    }
    assert_sound(&story.rig);
    end_story();
    assert_survived(&remains);
    return fault.calls_to_go < 0;
}

static void survive_each_fault(int number)
{
    for (int lasts = 0; lasts <= 1; lasts++) {
        long call = 0;

        fault.number = number;
        fault.lasts = lasts;
        while (survive_fault(call))
            call++;
        assert_true(call > 20);
        print_message("%ld calls\n", call);
    }
}

static void an_io_error_at_any_call_fails_cleanly_and_the_next_try_is_durable(void **state)
{
    (void)state;
    survive_each_fault(EIO);
}

static void a_full_disk_at_any_call_fails_cleanly_and_the_next_try_is_durable(void **state)
{
    (void)state;
    survive_each_fault(ENOSPC);
}

static int stay_full_until_space_is_given_back(enum call_kind kind)
{
    if (kind == CALL_REMOVE)
        disk.before_call = NULL;
    return kind == CALL_WRITE ? ENOSPC : 0;
}

static void removing_works_on_a_full_disk(void **state)
{
    struct error err;

    (void)state;
    begin_story();
    watch(stay_full_until_space_is_given_back);
    assert_ok(store_sandbox_delete(story.rig.store, &story.vmm.sandbox, &err), &err);
    watch(stay_full_until_space_is_given_back);
    assert_ok(store_forget(story.rig.store, rig_named(&story.rig, "doomed"), &err), &err);
    assert_int_equal(rig_count(&story.rig, "data", ".manifest"), 1);
    end_story();
}

/* ---- Waiting */

static struct {
    pthread_cond_t released;
    _Atomic size_t count;
    bool is_over;
} stall = {.released = PTHREAD_COND_INITIALIZER};

static int stall_syncs(enum call_kind kind)
{
    stall.count += kind == CALL_SYNC;
    while (kind == CALL_SYNC && !stall.is_over)
        pthread_cond_wait(&stall.released, &disk.mutex);
    return 0;
}

static void keep_new(void *checkpoint)
{
    struct error err;

    assert_ok(store_keep(story.rig.store, checkpoint, "new", &err), &err);
}

static void forget_doomed(void *unused)
{
    struct error err;

    (void)unused;
    assert_ok(store_forget(story.rig.store, rig_named(&story.rig, "doomed"), &err), &err);
}

/* If the fork waited for a sync, it would wait for ever; the alarm then ends the program. */
static void a_fork_does_not_wait_for_the_syncs_of_others(void **state)
{
    struct fiber_group syncing = {0};
    struct fake_vmm child;
    struct error err;

    (void)state;
    begin_story();
    assert_ok(fake_save(&story.vmm, &err), &err);
    watch(stall_syncs);
    alarm(120);
    fiber_group_spawn(&syncing, keep_new, story.vmm.base);
    fiber_group_spawn(&syncing, forget_doomed, NULL);
    while (stall.count < 2)
        wait_ms(1);

    fake_scribble(&story.vmm, 3);
    assert_ok(fake_save(&story.vmm, &err), &err);
    assert_ok(fake_put(&story.vmm, false, &err), &err);
    assert_ok(fake_vmm_start(&child, story.rig.store, NULL, story.vmm.base, false, &err), &err);
    assert_ok(fake_put(&child, false, &err), &err);
    fake_remove(&child);
    assert_int_equal(syncing.running, 2);

    enter();
    stall.is_over = true;
    pthread_cond_broadcast(&stall.released);
    leave();
    fiber_group_wait(&syncing);
    alarm(0);
    end_story();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_crash_or_a_power_cut_at_any_call_loses_nothing_that_was_acknowledged),
        cmocka_unit_test(an_io_error_at_any_call_fails_cleanly_and_the_next_try_is_durable),
        cmocka_unit_test(a_full_disk_at_any_call_fails_cleanly_and_the_next_try_is_durable),
        cmocka_unit_test(removing_works_on_a_full_disk),
        cmocka_unit_test(a_fork_does_not_wait_for_the_syncs_of_others),
    };

    return RUN_STORE_TESTS("faults", tests);
}
