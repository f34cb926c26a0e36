/* The config file's syntax: INI, as editors on any system save it. */
#pragma once

#include "config/config.h"

/*
 * Applies `text` to `config`, which holds the defaults. Relative paths start from the folder
 * `base`. An error starts with "line N: ".
 */
int config_parse(struct config *config, struct bytes text, const char *base, struct error *err);
