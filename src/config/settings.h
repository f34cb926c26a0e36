/* The table of settings, which the config file and the flags both go through. To add a setting, add
 * a field to config.h, a row to settings.c, and lines to docs/configuration.md and
 * scripts/package/hutch.conf. A reload changes it, unless its row is FIXED. */
#pragma once

#include "config/config.h"

enum section {
    SECTION_DAEMON,
    SECTION_DEFAULTS,
    SECTION_LIMITS,
    SECTION_NETWORK,
    SECTION_REGISTRY,
    SECTION_USERS,
    SECTION_QUOTA,
    SECTION_POLICY,
    SECTION_AUDIT,
    SECTION_EMULATOR,
    SECTION_POOL,
    SECTION_COUNT,
};

enum {
    SETTINGS_MAX = 128
};

/* These return a number from 0 up, or fail with the names that there are. */
int settings_find_section(const char *name, struct error *err);
int settings_find(enum section section, const char *key, struct error *err);

/*
 * Parses `value` into `target`: a struct pool_config for SECTION_POOL, a struct quota for
 * SECTION_QUOTA, and else a struct config. Relative paths start from `base`, or from the current
 * folder if that is NULL.
 */
int settings_apply(int setting, void *target, const char *value, const char *base,
                   struct error *err);

/* Whether each line adds to a list, and so may be repeated. */
bool settings_is_list(int setting);

void settings_apply_defaults(struct config *config);

/* Gives `fresh` the values of `running` that only a restart changes, and lists what it undid. */
void settings_keep_fixed(struct config *fresh, const struct config *running, struct buffer *undone);

/* The names of a setting and its section. Returns NULL past the last one. */
const char *settings_name(int setting, const char **section);

/* Whether it has the default that the table gives. Lists and text have none there. */
bool settings_is_initial(int setting, const struct config *config);
