#include "egress/header.h"

#include <ctype.h>

#include "base/macros.h"

static const char *const FRAMING[] = {
    "Connection",        "Content-Length",   "Host", "HTTP2-Settings",
    "Keep-Alive",        "Proxy-Connection", "TE",   "Trailer",
    "Transfer-Encoding", "Upgrade",
};

static const char *const OVERRIDES[] = {
    "Forwarded",         "X-Forwarded-Host", "X-HTTP-Method", "X-HTTP-Method-Override",
    "X-Method-Override", "X-Original-URL",   "X-Rewrite-URL",
};

static int fold(char letter)
{
    return letter == '_' ? '-' : tolower((unsigned char)letter);
}

bool egress_header_equal(const char *a, const char *b)
{
    for (; *a && fold(*a) == fold(*b); a++)
        b++;
    return *a == *b;
}

static bool is_among(const char *name, const char *const *names, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (egress_header_equal(name, names[i]))
            return true;
    return false;
}

bool egress_header_is_framing(const char *name)
{
    return is_among(name, FRAMING, ARRAY_SIZE(FRAMING));
}

bool egress_header_is_override(const char *name)
{
    return is_among(name, OVERRIDES, ARRAY_SIZE(OVERRIDES));
}
