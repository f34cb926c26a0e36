/*
 * The SQLite database that mirrors what the store holds in memory.
 *
 * Changes are queued as memory changes, and reach the database in that order, many to a
 * transaction. So it always shows the store as it was at some moment. A transaction that fails
 * stays queued; a caller that gives up queues the change that undoes its own.
 *
 * A commit does not sync. The log is synced beside the connection, so commits go on meanwhile.
 */
#pragma once

#include "base/json.h"

#define CATALOG_FILE "catalog.db"

struct catalog;

/* A parameter of a statement: `text`, or `number` if that is NULL. */
struct cell {
    const char *text;
    int64_t number;
};

/* `sql` must be a literal, since its address names the prepared statement. */
struct statement {
    const char *sql;
    const struct cell *cells;
    size_t cell_count;
};

#define STATEMENT(sql, ...)                                                                        \
    ((struct statement){sql, (const struct cell[]){__VA_ARGS__},                                   \
                        sizeof((const struct cell[]){__VA_ARGS__}) / sizeof(struct cell)})

/* Makes the database or brings its schema up to date. `dir_fd` is `folder`, and is borrowed. */
struct catalog *catalog_open(const char *folder, int dir_fd, struct error *err);

/* Drops what is still queued. */
void catalog_close(struct catalog *catalog);

/* Copies the statement. It does not wait. */
void catalog_queue(struct catalog *catalog, struct statement statement);

/* Makes all that is queued survive the daemon, and with catalog_sync() a power cut. */
int catalog_commit(struct catalog *catalog, struct error *err);
int catalog_sync(struct catalog *catalog, struct error *err);

/* Whether the last commit failed. */
bool catalog_is_stuck(const struct catalog *catalog);

/* An array of the committed rows, as objects with a member for each column. */
json_object *catalog_query(struct catalog *catalog, struct statement statement, struct error *err);

/*
 * Empties a long log into the database, and takes back the reserve that a full disk used up.
 * Commits wait for the first of these, so it is put off for long unless the store is `quiet`.
 */
int catalog_maintain(struct catalog *catalog, bool quiet, struct error *err);

/* On disk, with the reserve. It blocks. */
uint64_t catalog_bytes(const struct catalog *catalog);
