/* The event log as the rest of src/store sees it. */
#pragma once

#include "store/state.h"

int event_log_load(struct store *store, struct error *err);

/* Commits the events that wait in memory, and removes those that have expired. */
int event_log_write(struct store *store, struct error *err);
void event_log_free(struct store *store);
