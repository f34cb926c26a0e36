/* Guesses which name a mistyped one was meant to be. Start with `{.typed = ...}`. */
#pragma once

#include <stddef.h>

struct suggestion {
    const char *typed;
    const char *best; /* NULL while nothing offered is close */
    size_t distance;
};

void suggestion_offer(struct suggestion *suggestion, const char *name);
