/* The catalog's tables; docs/formats.md explains their columns. */
#pragma once

#include <sqlite3.h>

#include "base/error.h"

/* The schema's version is the number of steps that it has had, and is kept as `user_version`. */
int schema_version(void);

/* Takes the missing steps, each as a whole. A newer schema is ERROR_INCOMPATIBLE. It blocks. */
int schema_migrate(sqlite3 *database, struct error *err);

/* Fills in the error of the connection's last call, and returns -1. */
int schema_error(sqlite3 *database, struct error *err);
