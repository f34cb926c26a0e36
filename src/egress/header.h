/* The names of HTTP headers, as a gateway must see them. */
#pragma once

#include <stdbool.h>

/* In any case, and with "_" for "-", since CGI and its heirs cannot tell those apart. */
bool egress_header_equal(const char *a, const char *b);

/* Whether it frames or routes a message on one hop. A gateway writes its own, and passes none on.
 */
bool egress_header_is_framing(const char *name);

/* Whether some servers would take a request's method, path or host from it. */
bool egress_header_is_override(const char *name);
