#include "store/catalog.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/fiber.h"
#include "store/schema.h"
#include "store/work.h"

#define LOG_FILE CATALOG_FILE "-wal"
#define RESERVE_FILE "reserve"

enum {
    /* A full disk is given this back a step at a time, lest a guest take it all first. */
    RESERVE_SIZE = 8 * MIB,
    RESERVE_STEP = 256 * KIB,

    /* The log is emptied at the first length when the store is quiet, and else at the second. */
    LONG_LOG_PAGES = 256,
    LONGEST_LOG_PAGES = 8192,
};

struct change {
    STAILQ_ENTRY(change) link;
    struct statement statement;
    struct cell cells[];
};

STAILQ_HEAD(change_list, change);

struct prepared {
    const char *sql;
    sqlite3_stmt *handle;
};

struct catalog {
    int dir_fd;
    char *path;

    /* Counts of changes, each at most the one before. */
    uint64_t queued_count;
    uint64_t committed_count;
    uint64_t synced_count;
    struct change_list queued;
    bool commit_failed;

    /* These belong to whoever holds the lock, and to that fiber's worker. */
    struct fiber_lock connection_lock;
    sqlite3 *database;
    struct prepared *prepared;
    size_t prepared_count;
    struct change_list batch;
    int log_pages;
    int reserve_fd;
    off_t reserve_size;

    /* Likewise. It is taken before the other. */
    struct fiber_lock sync_lock;
    int log_fd;
    bool sync_failed;
};

struct query {
    struct catalog *catalog;
    struct statement statement;
    json_object *rows;
};

static sqlite3_stmt *prepare(struct catalog *catalog, const char *sql)
{
    sqlite3_stmt *handle;

    for (size_t i = 0; i < catalog->prepared_count; i++)
        if (catalog->prepared[i].sql == sql)
            return catalog->prepared[i].handle;
    if (sqlite3_prepare_v2(catalog->database, sql, -1, &handle, NULL) != SQLITE_OK)
        return NULL;
    catalog->prepared =
        alloc_resize(catalog->prepared, catalog->prepared_count + 1, sizeof(struct prepared));
    catalog->prepared[catalog->prepared_count++] = (struct prepared){sql, handle};
    return handle;
}

static json_object *read_row(sqlite3_stmt *handle)
{
    json_object *row = json_object_new_object();

    for (int i = 0; i < sqlite3_column_count(handle); i++) {
        const char *name = sqlite3_column_name(handle, i);

        if (sqlite3_column_type(handle, i) == SQLITE_INTEGER)
            json_put_int(row, name, sqlite3_column_int64(handle, i));
        else
            json_put_string(row, name, (const char *)sqlite3_column_text(handle, i));
    }
    return row;
}

/* Adds the rows that the statement gives to `rows`, unless that is NULL. */
static int execute(struct catalog *catalog, struct statement statement, json_object *rows,
                   struct error *err)
{
    sqlite3_stmt *handle = prepare(catalog, statement.sql);
    int status;

    if (!handle)
        return schema_error(catalog->database, err);
    for (size_t i = 0; i < statement.cell_count; i++) {
        if (statement.cells[i].text)
            sqlite3_bind_text(handle, (int)i + 1, statement.cells[i].text, -1, SQLITE_STATIC);
        else
            sqlite3_bind_int64(handle, (int)i + 1, statement.cells[i].number);
    }
    while ((status = sqlite3_step(handle)) == SQLITE_ROW)
        if (rows)
            json_object_array_add(rows, read_row(handle));

    int result = status == SQLITE_DONE ? 0 : schema_error(catalog->database, err);
    sqlite3_reset(handle);
    sqlite3_clear_bindings(handle);
    return result;
}

static int run(struct catalog *catalog, const char *sql, struct error *err)
{
    return execute(catalog, (struct statement){.sql = sql}, NULL, err);
}

/* Tries a step again while it fails for want of space and some of the reserve is left. */
static int with_reserve(struct catalog *catalog, work_step step, struct error *err)
{
    while (step(catalog, err) < 0) {
        off_t smaller = MAX(catalog->reserve_size - RESERVE_STEP, 0);

        if (err->code != ERROR_DISK_FULL || catalog->reserve_size == 0 ||
            ftruncate(catalog->reserve_fd, smaller) < 0)
            return -1;
        catalog->reserve_size = smaller;
    }
    return 0;
}

/* The reserve grows only in one go, and so only when the disk has room again. */
static void refill_reserve(struct catalog *catalog)
{
    if (catalog->reserve_size >= RESERVE_SIZE || catalog->reserve_fd < 0)
        return;
    if (posix_fallocate(catalog->reserve_fd, 0, RESERVE_SIZE) == 0 ||
        ftruncate(catalog->reserve_fd, catalog->reserve_size) < 0)
        catalog->reserve_size = RESERVE_SIZE;
}

static int write_batch(void *argument, struct error *err)
{
    struct catalog *catalog = argument;
    int result = run(catalog, "BEGIN", err);

    for (struct change *change = STAILQ_FIRST(&catalog->batch); change && result == 0;
         change = STAILQ_NEXT(change, link))
        result = execute(catalog, change->statement, NULL, err);
    if (result == 0)
        result = run(catalog, "COMMIT", err);
    if (!sqlite3_get_autocommit(catalog->database))
        run(catalog, "ROLLBACK", &(struct error){0});
    return result;
}

static int commit_batch(void *catalog, struct error *err)
{
    return with_reserve(catalog, write_batch, err);
}

static void free_changes(struct change_list *changes)
{
    struct change *change;

    while ((change = STAILQ_FIRST(changes))) {
        STAILQ_REMOVE_HEAD(changes, link);
        for (size_t i = 0; i < change->statement.cell_count; i++)
            free((char *)change->cells[i].text);
        free(change);
    }
}

void catalog_queue(struct catalog *catalog, struct statement statement)
{
    struct change *change =
        alloc_array(1, sizeof(*change) + statement.cell_count * sizeof(struct cell));

    for (size_t i = 0; i < statement.cell_count; i++)
        change->cells[i] =
            (struct cell){alloc_string(statement.cells[i].text), statement.cells[i].number};
    change->statement = (struct statement){statement.sql, change->cells, statement.cell_count};
    STAILQ_INSERT_TAIL(&catalog->queued, change, link);
    catalog->queued_count++;
}

int catalog_commit(struct catalog *catalog, struct error *err)
{
    uint64_t wanted = catalog->queued_count;

    if (catalog->committed_count >= wanted)
        return 0;

    FIBER_LOCKED(&catalog->connection_lock);
    if (catalog->committed_count >= wanted)
        return 0;

    uint64_t taken = catalog->queued_count;
    STAILQ_CONCAT(&catalog->batch, &catalog->queued);
    catalog->commit_failed = work_quick(commit_batch, catalog, err) < 0;
    if (catalog->commit_failed)
        return error_wrap(err, "writing the catalog");
    free_changes(&catalog->batch);
    catalog->committed_count = taken;
    return 0;
}

bool catalog_is_stuck(const struct catalog *catalog)
{
    return catalog->commit_failed;
}

/* The first write to an emptied log syncs its header, so that write is made here. */
static int try_to_empty_log(void *argument, struct error *err)
{
    struct catalog *catalog = argument;
    AUTO_FREE char *write = alloc_printf("PRAGMA user_version = %d", schema_version());

    if (sqlite3_wal_checkpoint_v2(catalog->database, NULL, SQLITE_CHECKPOINT_RESTART, NULL, NULL) !=
            SQLITE_OK ||
        sqlite3_exec(catalog->database, write, NULL, NULL, NULL) != SQLITE_OK)
        return schema_error(catalog->database, err);
    return 0;
}

static int empty_log(void *catalog, struct error *err)
{
    return with_reserve(catalog, try_to_empty_log, err);
}

static int sync_log(void *argument, struct error *err)
{
    struct catalog *catalog = argument;

    return fdatasync(catalog->log_fd) < 0 ? error_errno(err, "its log") : 0;
}

/*
 * Linux forgets that pages are dirty when it fails to write them, and a gap in the log would cut
 * off all after it. So after a failed sync, what the log holds is written again, into the database.
 */
static int mend_log(struct catalog *catalog, struct error *err)
{
    FIBER_LOCKED(&catalog->connection_lock);
    return work_quick(empty_log, catalog, err);
}

int catalog_sync(struct catalog *catalog, struct error *err)
{
    uint64_t wanted = catalog->queued_count;

    if (catalog_commit(catalog, err) < 0)
        return -1;

    FIBER_LOCKED(&catalog->sync_lock);
    if (catalog->synced_count >= wanted)
        return 0;

    uint64_t covered = catalog->committed_count;
    catalog->sync_failed = (catalog->sync_failed && mend_log(catalog, err) < 0) ||
                           work_quick(sync_log, catalog, err) < 0;
    if (catalog->sync_failed)
        return error_wrap(err, "syncing the catalog");
    catalog->synced_count = covered;
    return 0;
}

static int run_query(void *argument, struct error *err)
{
    struct query *query = argument;

    return execute(query->catalog, query->statement, query->rows, err);
}

json_object *catalog_query(struct catalog *catalog, struct statement statement, struct error *err)
{
    AUTO_JSON json_object *rows = json_object_new_array();

    FIBER_LOCKED(&catalog->connection_lock);
    if (work_quick(run_query, &(struct query){catalog, statement, rows}, err) < 0) {
        error_wrap(err, "reading the catalog");
        return NULL;
    }
    return TAKE(rows);
}

static int maintain(void *catalog, struct error *err)
{
    if (empty_log(catalog, err) < 0)
        return error_wrap(err, "emptying the catalog's log");
    refill_reserve(catalog);
    return 0;
}

int catalog_maintain(struct catalog *catalog, bool quiet, struct error *err)
{
    FIBER_LOCKED(&catalog->connection_lock);
    bool short_of_space = catalog->reserve_fd >= 0 && catalog->reserve_size < RESERVE_SIZE;

    if (!short_of_space && catalog->log_pages < (quiet ? LONG_LOG_PAGES : LONGEST_LOG_PAGES))
        return 0;
    return work_quick(maintain, catalog, err);
}

uint64_t catalog_bytes(const struct catalog *catalog)
{
    static const char *const names[] = {CATALOG_FILE, LOG_FILE, RESERVE_FILE};
    uint64_t bytes = 0;
    struct stat status;

    for (size_t i = 0; i < ARRAY_SIZE(names); i++)
        if (fstatat(catalog->dir_fd, names[i], &status, 0) == 0)
            bytes += (uint64_t)status.st_blocks * S_BLKSIZE;
    return bytes;
}

/* Having this hook also stops SQLite from emptying the log in the middle of a commit. */
static int note_log_pages(void *argument, sqlite3 *database, const char *name, int pages)
{
    struct catalog *catalog = argument;

    (void)database;
    (void)name;
    catalog->log_pages = pages;
    return SQLITE_OK;
}

/* With an exclusive lock, a commit makes no system call but its writes to the log. */
static int connect_database(void *argument, struct error *err)
{
    static const char settings[] = "PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL;"
                                   "PRAGMA synchronous = NORMAL; PRAGMA temp_store = MEMORY";
    struct catalog *catalog = argument;

    sqlite3_close(catalog->database);
    if (sqlite3_open_v2(catalog->path, &catalog->database,
                        SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX, NULL) != SQLITE_OK ||
        sqlite3_exec(catalog->database, settings, NULL, NULL, NULL) != SQLITE_OK)
        return schema_error(catalog->database, err);
    sqlite3_wal_hook(catalog->database, note_log_pages, catalog);
    return schema_migrate(catalog->database, err);
}

static int open_files(void *argument, struct error *err)
{
    struct catalog *catalog = argument;

    /* SQLite would make it readable by all. Its log gets the same mode. */
    if (mknodat(catalog->dir_fd, CATALOG_FILE, S_IFREG | 0600, 0) < 0 && errno != EEXIST)
        return error_errno(err, "making it");

    catalog->reserve_fd = openat(catalog->dir_fd, RESERVE_FILE, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    catalog->reserve_size = lseek(catalog->reserve_fd, 0, SEEK_END);
    catalog->reserve_size = MAX(catalog->reserve_size, 0);

    /* Emptying the log mends whatever a failed sync did to it before this start. */
    if (with_reserve(catalog, connect_database, err) < 0 || maintain(catalog, err) < 0)
        return -1;
    catalog->log_fd = openat(catalog->dir_fd, LOG_FILE, O_RDONLY | O_CLOEXEC);
    if (catalog->log_fd < 0 || fsync(catalog->dir_fd) < 0)
        return error_errno(err, "opening its log");
    return 0;
}

struct catalog *catalog_open(const char *folder, int dir_fd, struct error *err)
{
    struct catalog *catalog = NEW(struct catalog);

    catalog->dir_fd = dir_fd;
    catalog->path = alloc_printf("%s/" CATALOG_FILE, folder);
    catalog->log_fd = catalog->reserve_fd = -1;
    STAILQ_INIT(&catalog->queued);
    STAILQ_INIT(&catalog->batch);
    if (work_slow(open_files, catalog, err) < 0) {
        error_wrap(err, "opening the catalog %s", catalog->path);
        catalog_close(catalog);
        return NULL;
    }
    return catalog;
}

void catalog_close(struct catalog *catalog)
{
    if (!catalog)
        return;
    for (size_t i = 0; i < catalog->prepared_count; i++)
        sqlite3_finalize(catalog->prepared[i].handle);
    sqlite3_close(catalog->database);
    fd_close(&catalog->log_fd);
    fd_close(&catalog->reserve_fd);
    free_changes(&catalog->queued);
    free_changes(&catalog->batch);
    free(catalog->prepared);
    free(catalog->path);
    free(catalog);
}
