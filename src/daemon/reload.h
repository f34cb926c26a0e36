/* Reading the config, at start and again on SIGHUP. */
#pragma once

#include "daemon/daemon.h"

/* config_load(), and a check of the files that the config names. It blocks. */
int reload_read(struct config *config, int argc, char **argv, struct error *err);

/*
 * Reads the config again, in place. If it has a mistake, that is logged and nothing changes.
 * Returns whether it was taken.
 */
bool reload_config(struct config *config, bool emulates);

/* Brings what was derived from the config into line with it, in running sandboxes too. */
void reload_apply(struct daemon *daemon);
