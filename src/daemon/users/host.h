/* What the settings on users ask of the real host. */
#pragma once

#include "config/config.h"

int users_check_isolation(const struct config *config, bool emulates, struct error *err);

/* Fails if there is a policy program that cannot be run. */
int users_check_program(const struct config *config, struct error *err);

/*
 * Fails unless the isolation is enough, the policy program can be run and the audit log can be
 * written, so that a mistake does not first show as a user who is refused. It blocks.
 */
int users_prepare_host(const struct config *config, bool emulates, struct error *err);

/*
 * While the config lists who is allowed, the daemon does the checking, and anyone may connect to a
 * socket of its own making. Call it again when the config has changed.
 */
void users_open_socket(const struct config *config);

/* For /v1/info. */
json_object *users_describe_config(const struct users_config *config);
