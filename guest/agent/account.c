#include "agent/account.h"

#include <fcntl.h>
#include <pthread.h>
#include <string.h>
#include <sys/fsuid.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "agent/files/place.h"
#include "agent/workload.h"
#include "base/alloc.h"
#include "base/fd.h"
#include "base/text.h"

/* The columns of passwd(5) and group(5). */
enum {
    COLUMN_NAME = 0,
    COLUMN_ID = 2,
    COLUMN_USER_GROUP = 3,
    COLUMN_GROUP_MEMBERS = 3,
    COLUMN_USER_HOME = 5,
    COLUMN_COUNT = 7,
};

enum {
    LARGEST_TABLE = 1 * MIB
};

struct row {
    const char *columns[COLUMN_COUNT];
    uint32_t id;
};

struct table {
    const char *path;
    struct stat loaded;
    struct buffer text; /* which the rows point into */
    struct row *rows;
    size_t count;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct table users = {.path = "etc/passwd"};
static struct table groups = {.path = "etc/group"};

/* The largest number means "no change" to the kernel. */
static bool parse_id(const char *text, uint32_t *id)
{
    uint64_t number;

    if (!text_parse_u64(text, &number) || number >= UINT32_MAX)
        return false;
    *id = (uint32_t)number;
    return true;
}

static void parse_rows(struct table *table)
{
    char *rest = buffer_string(&table->text);

    for (char *line; (line = strsep(&rest, "\r\n"));) {
        struct row row;

        for (size_t i = 0; i < COLUMN_COUNT; i++)
            row.columns[i] = line ? strsep(&line, ":") : "";
        if (!parse_id(row.columns[COLUMN_ID], &row.id))
            continue;
        table->rows = alloc_resize(table->rows, table->count + 1, sizeof(row));
        table->rows[table->count++] = row;
    }
}

static void refresh(struct table *table)
{
    struct stat now = {0};
    struct error ignored;

    fstatat(workload.root_fd, table->path, &now, 0);
    if (now.st_ino == table->loaded.st_ino && now.st_size == table->loaded.st_size &&
        now.st_ctim.tv_sec == table->loaded.st_ctim.tv_sec &&
        now.st_ctim.tv_nsec == table->loaded.st_ctim.tv_nsec)
        return;
    table->loaded = now;
    table->text.size = table->count = 0;

    AUTO_FD int fd = place_open_regular(workload.root_fd, table->path, O_RDONLY, &now, &ignored);
    if (fd >= 0 && fd_read_to_end(fd, LARGEST_TABLE, &table->text, &ignored) == 0)
        parse_rows(table);
}

static const struct row *row_by_id(const struct table *table, uint32_t id)
{
    for (size_t i = 0; i < table->count; i++)
        if (table->rows[i].id == id)
            return &table->rows[i];
    return NULL;
}

/* `*row` is NULL for a number, or for root, that has no entry. */
static int look_up(const struct table *table, const char *name, uint32_t *id,
                   const struct row **row, struct error *err)
{
    for (size_t i = 0; i < table->count; i++) {
        if (strcmp(table->rows[i].columns[COLUMN_NAME], name) == 0) {
            *row = &table->rows[i];
            *id = (*row)->id;
            return 0;
        }
    }
    if (!parse_id(strcmp(name, "root") == 0 ? "0" : name, id))
        return error_set(err, ERROR_INVALID,
                         "there is no %s \"%s\" in the sandbox's /%s; add it, or give a number",
                         table == &users ? "user" : "group", name, table->path);
    *row = row_by_id(table, *id);
    return 0;
}

static bool lists_member(const char *members, const char *name)
{
    while (*members) {
        size_t length = strcspn(members, ",");

        if (length == strlen(name) && memcmp(members, name, length) == 0)
            return true;
        members += length + (members[length] == ',');
    }
    return false;
}

static void add_memberships(struct account *account)
{
    for (size_t i = 0; i < groups.count && account->group_count < ACCOUNT_MAX_GROUPS; i++)
        if (groups.rows[i].id != account->gid &&
            lists_member(groups.rows[i].columns[COLUMN_GROUP_MEMBERS], account->name))
            account->groups[account->group_count++] = groups.rows[i].id;
}

static int fill_account(const char *user, const char *group, struct account *account,
                        struct error *err)
{
    const struct row *row = NULL;

    *account = (struct account){0};
    if (look_up(&users, *user ? user : "0", &account->uid, &row, err) < 0)
        return -1;
    TEXT_COPY(account->home, account->uid == 0 ? "/root" : "/");
    if (row) {
        TEXT_COPY(account->name, row->columns[COLUMN_NAME]);
        if (*row->columns[COLUMN_USER_HOME])
            TEXT_COPY(account->home, row->columns[COLUMN_USER_HOME]);
        parse_id(row->columns[COLUMN_USER_GROUP], &account->gid);
    }
    if (*group && look_up(&groups, group, &account->gid, &row, err) < 0)
        return -1;
    account->groups[account->group_count++] = account->gid;
    if (!*group && *account->name)
        add_memberships(account);
    return 0;
}

int account_find(const char *user, struct account *account, struct error *err)
{
    AUTO_FREE char *name = alloc_string(user ? user : "");
    char *group = name;

    strsep(&group, ":");
    pthread_mutex_lock(&lock);
    refresh(&users);
    refresh(&groups);

    int result = fill_account(name, group ? group : "", account, err);
    pthread_mutex_unlock(&lock);
    return result;
}

static void copy_name(const struct table *table, uint32_t id, char name[ACCOUNT_NAME_SIZE])
{
    pthread_mutex_lock(&lock);

    const struct row *row = row_by_id(table, id);
    text_copy(name, ACCOUNT_NAME_SIZE, row ? row->columns[COLUMN_NAME] : "");
    pthread_mutex_unlock(&lock);
}

void account_user_name(uid_t uid, char name[ACCOUNT_NAME_SIZE])
{
    copy_name(&users, uid, name);
}

void account_group_name(gid_t gid, char name[ACCOUNT_NAME_SIZE])
{
    copy_name(&groups, gid, name);
}

/* glibc's setgroups() would change every thread. */
int account_assume(const struct account *account, struct error *err)
{
    if (syscall(SYS_setgroups, account->group_count, account->groups) < 0)
        return error_errno(err, "taking the groups of user %u", account->uid);
    setfsgid(account->gid);
    setfsuid(account->uid);
    return 0;
}

void account_resume_root(void)
{
    setfsuid(0);
    setfsgid(0);
    syscall(SYS_setgroups, 0, NULL);
}
