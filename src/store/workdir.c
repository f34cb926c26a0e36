#include "store/workdir.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/log.h"
#include "store/files.h"
#include "store/janitor.h"
#include "store/work.h"

enum {
    TIME_DIGITS = 16,

    /* A top layer's map follows its blocks, and takes far less than this share of them. */
    MAP_SHARE = 64,

    /* A child of the daemon has copies of its descriptors until it calls exec. */
    LEASE_TRIES = 5,
    LEASE_PAUSE_MS = 4,
};

struct sweep {
    struct id machine;
    bool whole_folder;
    int64_t until_ns;
    STAILQ_ENTRY(sweep) link;
};

struct folder_job {
    struct store *store;
    const struct id *machine;
    struct sweep_list *sweeps;
    struct file_list files;
};

char *store_machine_path(struct store *store, const struct id *machine, const char *name)
{
    return alloc_printf("%s/machines/%s%s%s", store->folder, machine->text, name ? "/" : "",
                        name ? name : "");
}

static int make_folder(void *argument, struct error *err)
{
    struct folder_job *job = argument;

    if (mkdirat(job->store->machines_fd, job->machine->text, 0700) < 0)
        return error_errno(err, "making a folder in %s/machines", job->store->folder);
    return 0;
}

int store_machine_create(struct store *store, const struct id *machine, struct error *err)
{
    return work_quick(make_folder, &(struct folder_job){.store = store, .machine = machine}, err);
}

static int list_folders(void *argument, struct error *err)
{
    struct folder_job *job = argument;

    return file_list_read(job->store->machines_fd, ".", &job->files, err);
}

int store_machines(struct store *store, struct id **machines, size_t *count, struct error *err)
{
    struct folder_job job = {.store = store};

    if (work_quick(list_folders, &job, err) < 0)
        return -1;
    *machines = alloc_array(job.files.count, sizeof(struct id));
    *count = 0;
    for (size_t i = 0; i < job.files.count; i++)
        *count += id_parse(job.files.names[i], &(*machines)[*count]);
    file_list_free(&job.files);
    return 0;
}

/* ---- Layers */

struct workdir_layer workdir_layer_of(const struct id *machine, const struct id *id,
                                      enum blob_kind kind, int64_t made_ns)
{
    struct workdir_layer layer = {.id = *id, .kind = kind, .made_ns = made_ns};

    snprintf(layer.path, sizeof(layer.path), "%s/%0*" PRIx64 "-%s.%s", machine->text, TIME_DIGITS,
             (uint64_t)made_ns, id->text, blob_kind_suffix(kind));
    return layer;
}

static bool parse_layer(const struct id *machine, const char *name, struct workdir_layer *layer)
{
    char *rest;
    int64_t made_ns = strtoll(name, &rest, 16);
    AUTO_FREE char *id_text = alloc_printf("%.*s", ID_LENGTH, *rest == '-' ? rest + 1 : "");
    struct id id;

    if (!id_parse(id_text, &id))
        return false;
    for (enum blob_kind kind = BLOB_MEMORY; kind <= BLOB_DISK; kind++) {
        *layer = workdir_layer_of(machine, &id, kind, made_ns);
        if (strcmp(layer->path + ID_LENGTH + 1, name) == 0)
            return true;
    }
    return false;
}

int workdir_list(struct store *store, const struct id *machine, struct workdir_layers *list,
                 struct error *err)
{
    AUTO_FILE_LIST struct file_list files = {0};

    if (file_list_read(store->machines_fd, machine->text, &files, err) < 0)
        return -1;
    *list = (struct workdir_layers){alloc_array(files.count, sizeof(struct workdir_layer)), 0};
    for (size_t i = 0; i < files.count; i++)
        list->count += parse_layer(machine, files.names[i], &list->layers[list->count]);
    return 0;
}

void workdir_layers_free(struct workdir_layers *list)
{
    free(TAKE(list->layers));
}

int workdir_create_layer(struct store *store, const struct workdir_layer *layer, int *writer,
                         int *reader, struct error *err)
{
    *writer = files_create(store->machines_fd, layer->path, err);
    if (*writer < 0)
        return -1;
    *reader = openat(store->machines_fd, layer->path, O_RDONLY | O_CLOEXEC);
    return *reader < 0 ? error_errno(err, "opening %s", layer->path) : 0;
}

/*
 * Linux grants a read lease only while no descriptor or mapping anywhere can write to the file. The
 * lease ends with `fd`. Should someone open the file before then, the signal is one that is
 * ignored.
 */
static bool has_no_writer(int fd)
{
    if (fcntl(fd, F_SETSIG, SIGURG) < 0)
        return false;
    for (int tries = 1; fcntl(fd, F_SETLEASE, F_RDLCK) < 0; tries++) {
        if (errno != EAGAIN || tries == LEASE_TRIES)
            return false;
        wait_ms(LEASE_PAUSE_MS);
    }
    return true;
}

static uint64_t largest_size(enum blob_kind kind, const struct shape *shape)
{
    uint64_t disk_size = shape->disk_mib * MIB;

    return kind == BLOB_MEMORY ? shape->memory_mib * MIB : disk_size + disk_size / MAP_SHARE;
}

int workdir_seal(const struct workdir_layer *layer, const struct shape *shape,
                 const struct blob *blob, struct error *err)
{
    const struct store *store = blob->store;
    AUTO_FD int fd = openat(store->machines_fd, layer->path, O_RDONLY | O_CLOEXEC);
    uint64_t size;

    if (fd < 0)
        return error_errno(err, "opening layer %s", layer->id.text);

    /* Only after this can the size be believed. */
    bool is_still = has_no_writer(fd);
    if (fd_size(fd, &size, err) < 0)
        return -1;
    if (size > largest_size(layer->kind, shape))
        return error_set(err, ERROR_CORRUPT, "layer %s is larger than its machine", layer->id.text);
    if (is_still)
        return files_link(store->machines_fd, layer->path, store->data_fd, blob->name, err);

    log_debug("copying layer %s, which may still have a writer", layer->id.text);
    return files_copy(fd, size, store->data_fd, blob->name, err);
}

/* ---- Removing */

static void add_sweep(struct store *store, struct sweep wanted)
{
    struct sweep *sweep = NEW(struct sweep);

    *sweep = wanted;
    STAILQ_INSERT_TAIL(&store->sweeps, sweep, link);
    janitor_wake(store);
}

void store_machine_remove(struct store *store, const struct id *machine)
{
    if (id_is_set(machine))
        add_sweep(store, (struct sweep){.machine = *machine, .whole_folder = true});
}

void workdir_drop_layers(struct store *store, const struct id *machine, int64_t until_ns)
{
    add_sweep(store, (struct sweep){.machine = *machine, .until_ns = until_ns});
}

static int sweep_folder(struct store *store, const struct sweep *sweep, struct error *err)
{
    AUTO_FILE_LIST struct file_list files = {0};
    const char *folder = sweep->machine.text;

    if (file_list_read(store->machines_fd, folder, &files, err) < 0)
        return -1;
    for (size_t i = 0; i < files.count; i++) {
        AUTO_FREE char *path = alloc_printf("%s/%s", folder, files.names[i]);
        struct workdir_layer layer;
        bool goes = sweep->whole_folder || (parse_layer(&sweep->machine, files.names[i], &layer) &&
                                            layer.made_ns <= sweep->until_ns);

        if (goes && unlinkat(store->machines_fd, path, 0) < 0 && errno != ENOENT)
            return error_errno(err, "removing %s/machines/%s", store->folder, path);
    }
    if (sweep->whole_folder && unlinkat(store->machines_fd, folder, AT_REMOVEDIR) < 0 &&
        errno != ENOENT)
        return error_errno(err, "removing %s/machines/%s", store->folder, folder);
    return 0;
}

static int sweep_folders(void *argument, struct error *err)
{
    struct folder_job *job = argument;
    const struct sweep *sweep;
    int result = 0;

    STAILQ_FOREACH(sweep, job->sweeps, link)
    if (sweep_folder(job->store, sweep, err) < 0)
        result = -1;
    return result;
}

void workdir_take_sweeps(struct store *store, struct sweep_list *sweeps)
{
    STAILQ_INIT(sweeps);
    STAILQ_CONCAT(sweeps, &store->sweeps);
}

/*
 * Until the catalog is synced, a power cut can put a sandbox back on a base that needs the layers.
 * Whole folders go regardless, since that is how a full disk gets its space back.
 */
void workdir_sweep(struct store *store, struct sweep_list *sweeps, bool catalog_is_synced)
{
    struct sweep_list due = STAILQ_HEAD_INITIALIZER(due);
    struct sweep *sweep;
    struct error err;

    while ((sweep = STAILQ_FIRST(sweeps))) {
        struct sweep_list *list = catalog_is_synced || sweep->whole_folder ? &due : &store->sweeps;

        STAILQ_REMOVE_HEAD(sweeps, link);
        STAILQ_INSERT_TAIL(list, sweep, link);
    }
    if (!STAILQ_EMPTY(&due) &&
        work_slow(sweep_folders, &(struct folder_job){.store = store, .sweeps = &due}, &err) < 0)
        log_warning("%s", err.message);
    workdir_free_sweeps(&due);
}

void workdir_free_sweeps(struct sweep_list *sweeps)
{
    struct sweep *sweep;

    while ((sweep = STAILQ_FIRST(sweeps))) {
        STAILQ_REMOVE_HEAD(sweeps, link);
        free(sweep);
    }
}
