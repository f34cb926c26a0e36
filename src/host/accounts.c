#include "host/accounts.h"

#include <errno.h>
#include <grp.h>
#include <limits.h>
#include <pwd.h>
#include <string.h>

#include "base/alloc.h"
#include "base/text.h"

enum {
    FIRST_ROOM = 4 * KIB,
    LARGEST_ROOM = 16 * MIB, /* a group's entry lists its members */
};

struct account {
    bool is_group;
    const char *name; /* NULL to search by id */
    uint32_t id;
    char *room; /* holds the name that was found */
};

static account_finder *delegate;

void accounts_delegate(account_finder *finder)
{
    delegate = finder;
}

/* These two return 0, ENOENT or another errno. */
static int search_users(struct account *account, size_t size)
{
    struct passwd entry, *found = NULL;
    int failure = account->name ? getpwnam_r(account->name, &entry, account->room, size, &found)
                                : getpwuid_r(account->id, &entry, account->room, size, &found);

    if (!found)
        return failure ? failure : ENOENT;
    account->name = found->pw_name;
    account->id = found->pw_uid;
    return 0;
}

static int search_groups(struct account *account, size_t size)
{
    struct group entry, *found = NULL;
    int failure = account->name ? getgrnam_r(account->name, &entry, account->room, size, &found)
                                : getgrgid_r(account->id, &entry, account->room, size, &found);

    if (!found)
        return failure ? failure : ENOENT;
    account->name = found->gr_name;
    account->id = found->gr_gid;
    return 0;
}

static int search(struct account *account)
{
    int failure = ERANGE;

    for (size_t size = FIRST_ROOM; failure == ERANGE && size <= LARGEST_ROOM; size *= 4) {
        account->room = alloc_resize(account->room, size, 1);
        failure = account->is_group ? search_groups(account, size) : search_users(account, size);
    }
    return failure;
}

static void account_free(struct account *account)
{
    free(account->room);
}

static bool is_name(const char *text)
{
    return text[strspn(text, "0123456789")] != '\0' && strlen(text) < LOGIN_NAME_MAX;
}

int accounts_find(const char *text, owner_id *owner, struct error *err)
{
    bool is_group = text_starts_with(text, OWNER_GROUP_PREFIX);
    const char *prefix = is_group ? OWNER_GROUP_PREFIX : OWNER_USER_PREFIX;
    const char *kind = is_group ? "group" : "user";

    if (owner_parse(text, owner))
        return 0;
    if (!text_starts_with(text, prefix) || !is_name(text + strlen(prefix)))
        return error_set(err, ERROR_INVALID,
                         "\"%.80s\" is not user:NAME, user:ID, group:NAME or group:ID", text);
    if (delegate)
        return delegate(text, owner, err);

    AUTO(account_free) struct account account = {is_group, .name = text + strlen(prefix)};
    errno = search(&account);
    if (errno == ENOENT)
        return error_set(err, ERROR_INVALID, "this host has no %s \"%s\"", kind, account.name);
    if (errno != 0)
        return error_errno(err, "looking up the %s \"%s\"", kind, account.name);
    *owner = (is_group ? OWNER_GROUP : 0) + account.id;
    return 0;
}

char *accounts_describe(owner_id owner)
{
    AUTO(account_free) struct account account = {owner_is_group(owner), .id = (uint32_t)owner};

    if (owner == OWNER_EVERYONE || search(&account) != 0)
        return alloc_string(owner_text(owner).text);
    return alloc_printf("%s%s", account.is_group ? OWNER_GROUP_PREFIX : OWNER_USER_PREFIX,
                        account.name);
}
