/* One client's connection to the API, from its first request to its last. */
#pragma once

#include "daemon/api/call.h"

/* What is served, and how patiently. limits.h explains the times. */
struct service {
    struct daemon *daemon;
    const struct route *const *tables; /* ends with NULL */
    int64_t idle_ms;
    int64_t request_ms;
    int64_t discard_ms;
};

/* Both take the non-blocking socket over, and return when they have closed it. */
void connection_serve(const struct service *service, int fd);
void connection_refuse(const struct service *service, int fd, const struct error *why);
