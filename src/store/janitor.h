/*
 * What the store does in the background, in two fibers that sleep while there is nothing to do.
 * One writes and syncs the catalog and then removes what it no longer names. The other makes
 * durable the checkpoints that records have rested on for a while.
 */
#pragma once

#include "store/state.h"

void janitor_start(struct store *store);

/* There is something to write or to remove. It does not wait. */
void janitor_wake(struct store *store);

/* Writes and removes now. */
int janitor_round(struct store *store, struct error *err);

/* Finishes all that is pending, at once. */
void janitor_stop(struct store *store);
