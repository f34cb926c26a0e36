/*
 * Matching a request's path against a rule's patterns, in which "*" stands for any run of
 * characters.
 *
 * Servers differ in how they read a path, and the rule must hold for all of them. So a path has two
 * readings: an allow rule must match both, and a deny rule either. The query is never matched.
 */
#pragma once

#include <stdbool.h>

#include "base/macros.h"

enum {
    EGRESS_MAX_PATH = 8 * KIB
};

struct egress_path {
    /* Escapes are decoded, except that "%2F" is no separator. */
    char strict[EGRESS_MAX_PATH + 1];

    /* Also in lower case, with "%2F" a separator, no ";parameters" and no repeated slashes. */
    char loose[EGRESS_MAX_PATH + 2];
};

/*
 * Reads a request's target, or a pattern. False if there is no telling where it leads: it has dot
 * segments, backslashes, control characters, bad UTF-8, or escapes that are broken or doubled.
 */
bool egress_path_read(struct egress_path *path, const char *target);

bool egress_path_surely_matches(const struct egress_path *path, const char *pattern);
bool egress_path_possibly_matches(const struct egress_path *path, const char *pattern);
