/* Keeps records that can be done without, and that users can add at will, within a budget. */
#pragma once

#include "store/store.h"

/*
 * Of each owner's records of this kind that expire, keeps those that expire last, as long as their
 * weights add up to no more than `budget`. Without `weigh`, each weighs 1.
 */
void trim_records(struct store *store, const char *kind, uint64_t budget,
                  uint64_t (*weigh)(const struct record *record));
