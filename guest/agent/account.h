/*
 * Users and groups, from the workload's own /etc/passwd and /etc/group. Either may be missing.
 * The files are cached, and read again when they change. Any thread may call these.
 */
#pragma once

#include <sys/types.h>

#include "base/error.h"

enum {
    ACCOUNT_NAME_SIZE = 64,
    ACCOUNT_HOME_SIZE = 256,
    ACCOUNT_MAX_GROUPS = 64,
};

struct account {
    uid_t uid;
    gid_t gid;
    gid_t groups[ACCOUNT_MAX_GROUPS];
    size_t group_count;
    char name[ACCOUNT_NAME_SIZE]; /* empty for a number that /etc/passwd lacks */
    char home[ACCOUNT_HOME_SIZE];
};

/* Takes USER[:GROUP], as Docker does: numbers need no entry. NULL and "" are root. */
int account_find(const char *user, struct account *account, struct error *err);

/* As of the last account_find(). An unknown number gives an empty name. */
void account_user_name(uid_t uid, char name[ACCOUNT_NAME_SIZE]);
void account_group_name(gid_t gid, char name[ACCOUNT_NAME_SIZE]);

/* Changes the rights with which this thread, and no other, reaches files. */
int account_assume(const struct account *account, struct error *err);
void account_resume_root(void);
