/* Files with no name, which hold what grows with the number of jobs so that memory does not. */
#pragma once

#include <stdio.h>

#include "base/error.h"

/* In $TMPDIR, or else /var/tmp, since /tmp may be memory. */
FILE *scratch_open(struct error *err);

/* Goes back to the start, and fails if anything that was written has been lost. */
int scratch_rewind(FILE *file, struct error *err);

/* Takes NULL too. */
void scratch_close(FILE **file);
