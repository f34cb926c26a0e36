/* The settings on sharing a daemon between users. */
#pragma once

#include <stdbool.h>

struct users_config {
    bool share_memory;
};
