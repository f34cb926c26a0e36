/* Bringing the paths that a job names out of its sandbox, into a folder of the job's own. */
#pragma once

#include "batch/attempt.h"

/* Notes in `collected` where each went, or null for one that is not there. Takes all that it can.
 */
int collect_paths(const struct attempt *attempt, json_object *collected, struct error *err);

/* A name that is safe in any folder, and that no other id has. The caller frees it. */
char *collect_folder_name(const char *id);
