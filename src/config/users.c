#include "config/users.h"

#include "base/alloc.h"
#include "base/text.h"
#include "host/accounts.h"

int users_config_add_owner(void *list, const char *value, struct error *err)
{
    struct owner_list *owners = list;
    owner_id owner;

    if (accounts_find(value, &owner, err) < 0)
        return -1;
    owners->items = alloc_resize(owners->items, owners->count + 1, sizeof(owner));
    owners->items[owners->count++] = owner;
    return 0;
}

int users_config_add_group(void *list, const char *value, struct error *err)
{
    AUTO_FREE char *group = alloc_printf(
        "%s%s", text_starts_with(value, OWNER_GROUP_PREFIX) ? "" : OWNER_GROUP_PREFIX, value);

    return users_config_add_owner(list, group, err);
}

int users_config_add_rule(void *rules, const char *value, struct error *err)
{
    return egress_rules_add(rules, value, err);
}

static struct quota quota_of_all(owner_id owner, uint32_t limit)
{
    struct quota quota = {.owner = owner};

    for (int item = 0; item < QUOTA_ITEMS; item++)
        quota.limits[item] = limit;
    return quota;
}

int users_config_begin_quota(struct users_config *config, const char *name, struct error *err)
{
    owner_id owner = OWNER_EVERYONE;

    if (name && accounts_find(name, &owner, err) < 0)
        return -1;
    if (users_config_find_quota(config, owner))
        return error_set(err, ERROR_INVALID, "there already is a quota for %s",
                         owner_text(owner).text);
    if (config->quota_count == CONFIG_MAX_QUOTAS)
        return error_set(err, ERROR_INVALID, "there are more than %d quotas", CONFIG_MAX_QUOTAS);
    config->quotas = alloc_resize(config->quotas, config->quota_count + 1, sizeof(struct quota));
    config->quotas[config->quota_count++] = quota_of_all(owner, QUOTA_UNSET);
    return 0;
}

void users_config_free(struct users_config *config)
{
    for (size_t i = 0; i < config->quota_count; i++)
        egress_policy_free(&config->quotas[i].ceiling);
    free(config->quotas);
    free(config->allowed.items);
    free(config->admin_groups.items);
    free(config->policy.program);
    free(config->audit.journal_socket);
    free(config->audit.file);
    *config = (struct users_config){0};
}

const struct quota *users_config_find_quota(const struct users_config *config, owner_id owner)
{
    for (size_t i = 0; i < config->quota_count; i++)
        if (config->quotas[i].owner == owner)
            return &config->quotas[i];
    return NULL;
}

static void lay_over(struct quota *quota, const struct quota *section)
{
    if (!section)
        return;
    for (int item = 0; item < QUOTA_ITEMS; item++)
        if (section->limits[item] != QUOTA_UNSET)
            quota->limits[item] = section->limits[item];
    if (section->ceiling.allow.count > 0)
        quota->ceiling.allow = section->ceiling.allow;
    if (section->ceiling.deny.count > 0)
        quota->ceiling.deny = section->ceiling.deny;
}

struct quota users_config_quota(const struct users_config *config, owner_id owner, bool is_operator)
{
    struct quota quota = quota_of_all(owner, QUOTA_UNLIMITED);

    if (owner == OWNER_EVERYONE)
        return quota;
    if (!is_operator)
        lay_over(&quota, users_config_find_quota(config, OWNER_EVERYONE));
    lay_over(&quota, users_config_find_quota(config, owner));
    return quota;
}

bool audit_config_is_on(const struct audit_config *config)
{
    return config->journal || config->file;
}
