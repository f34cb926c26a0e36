/* Opening and closing the state folder. */
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "store/checkpoint.h"
#include "store/event_log.h"
#include "store/files.h"
#include "store/janitor.h"
#include "store/records.h"
#include "store/work.h"
#include "store/workdir.h"

#define BOOT_ID_PATH "/proc/sys/kernel/random/boot_id"

static int open_folder(const struct store *store, const char *name, struct error *err)
{
    AUTO_FREE char *path = alloc_printf("%s/%s", store->folder, name);

    if (folder_make(path, 0700, err) < 0)
        return -1;

    int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return fd < 0 ? error_errno(err, "opening the folder %s", path) : fd;
}

/* Without this check, all that the lost catalog named would be collected. */
static int check_catalog_exists(const struct store *store, struct error *err)
{
    AUTO_FILE_LIST struct file_list blobs = {0};
    struct stat status;

    if (fstatat(store->dir_fd, CATALOG_FILE, &status, 0) == 0 && status.st_size > 0)
        return 0;
    if (file_list_read(store->data_fd, ".", &blobs, err) < 0)
        return -1;
    if (blobs.count > 0)
        return error_set(err, ERROR_CORRUPT,
                         "%s has checkpoints but no " CATALOG_FILE
                         "; restore that file, or remove the folder to start afresh",
                         store->folder);
    return 0;
}

static int open_folders(void *argument, struct error *err)
{
    struct store *store = argument;

    if ((store->dir_fd = open_folder(store, ".", err)) < 0 ||
        (store->data_fd = open_folder(store, "data", err)) < 0 ||
        (store->machines_fd = open_folder(store, "machines", err)) < 0)
        return -1;
    return check_catalog_exists(store, err);
}

/* Whether the host has booted since the store was last open, and so may have lost unsynced data. */
static int note_boot(struct store *store, bool *rebooted, struct error *err)
{
    AUTO_BUFFER struct buffer text = {0};

    if (file_read(AT_FDCWD, BOOT_ID_PATH, KIB, &text, err) < 0)
        return -1;

    const char *boot_id = buffer_string(&text);
    text.data[strcspn(boot_id, "\n")] = '\0';
    AUTO_JSON json_object *same = catalog_query(
        store->catalog, STATEMENT("SELECT 1 FROM host WHERE boot_id = ?", {.text = boot_id}), err);
    if (!same)
        return -1;
    *rebooted = json_length(same) == 0;
    catalog_queue(store->catalog, STATEMENT("UPDATE host SET boot_id = ?", {.text = boot_id}));
    return 0;
}

/* Nothing is committed until the end, so a crash in here changes nothing. */
static int load(struct store *store, struct error *err)
{
    bool rebooted = false;

    if (note_boot(store, &rebooted, err) < 0 || blobs_load(store, err) < 0 ||
        stored_load(store, rebooted, err) < 0 || records_load(store, rebooted, err) < 0 ||
        event_log_load(store, err) < 0 || blobs_adopt_strays(store, err) < 0)
        return -1;
    blobs_find_shipped(store);
    stored_finish_loading(store);
    return janitor_round(store, err);
}

static void destroy(struct store *store)
{
    records_free(store);
    stored_free(store);
    blobs_free(store);
    event_log_free(store);
    workdir_free_sweeps(&store->sweeps);
    catalog_close(store->catalog);
    fd_close(&store->machines_fd);
    fd_close(&store->data_fd);
    fd_close(&store->dir_fd);
    free(store->share_folder);
    free(store->folder);
    free(store);
}

struct store *store_open(const char *state_dir, const char *share_dir, struct error *err)
{
    struct store *store = NEW(struct store);

    store->folder = alloc_string(state_dir);
    store->share_folder = alloc_string(share_dir);
    store->dir_fd = store->data_fd = store->machines_fd = -1;
    TAILQ_INIT(&store->checkpoints);
    TAILQ_INIT(&store->records);
    STAILQ_INIT(&store->sweeps);
    STAILQ_INIT(&store->events);

    if (work_slow(open_folders, store, err) < 0 ||
        !(store->catalog = catalog_open(state_dir, store->dir_fd, err)) || load(store, err) < 0) {
        destroy(store);
        return NULL;
    }
    janitor_start(store);
    return store;
}

void store_close(struct store *store)
{
    janitor_stop(store);
    work_drain();
    destroy(store);
}
