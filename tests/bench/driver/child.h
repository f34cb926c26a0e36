/* Starting and ending other programs, without holding up the other fibers. */
#pragma once

#include "base/error.h"

/* Both output streams go to `output_fd`. Returns a pidfd. */
int child_start(const char *const *argv, int output_fd, struct error *err);

/* Reaps it, closes `*pidfd`, and returns its status as a shell gives it. Kills it at `deadline`. */
int child_finish(int *pidfd, int64_t deadline);
