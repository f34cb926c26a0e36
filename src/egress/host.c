#include "egress/host.h"

#include <ctype.h>
#include <string.h>

#include "base/alloc.h"
#include "base/text.h"

enum {
    MAX_LABEL = 63
};

#define DIGITS "0123456789"

static bool has_valid_labels(const char *name)
{
    for (;;) {
        size_t length = strspn(name, "abcdefghijklmnopqrstuvwxyz" DIGITS "-_");

        if (length == 0 || length > MAX_LABEL || *name == '-')
            return false;
        if (name[length] != '.')
            return name[length] == '\0';
        name += length + 1;
    }
}

/* inet_aton() reads decimal, octal and hexadecimal parts, and no top-level domain looks like one.
 */
static bool ends_in_number(const char *name)
{
    const char *dot = strrchr(name, '.');
    const char *label = dot ? dot + 1 : name;

    if (text_starts_with(label, "0x"))
        return label[2 + strspn(label + 2, DIGITS "abcdef")] == '\0';
    return label[strspn(label, DIGITS)] == '\0';
}

int egress_host_parse(struct egress_host *host, const char *text, struct error *err)
{
    *host = (struct egress_host){0};
    if (!text || *text == '\0')
        return error_set(err, ERROR_INVALID, "the host is missing");
    if (egress_address_parse(&host->address, text)) {
        host->is_address = true;
        egress_address_format(&host->address, host->text);
        return 0;
    }

    char name[sizeof(host->text)] = "";
    size_t length = strlen(text);

    length -= text[length - 1] == '.';
    if (length > EGRESS_MAX_NAME)
        return error_set(err, ERROR_INVALID, "a host's name has at most %d characters",
                         EGRESS_MAX_NAME);
    for (size_t i = 0; i < length; i++)
        name[i] = (char)tolower((unsigned char)text[i]);
    if (!has_valid_labels(name))
        return error_set(err, ERROR_INVALID,
                         "the host is neither an address nor a name such as example.com");
    if (ends_in_number(name))
        return error_set(err, ERROR_INVALID,
                         "an IPv4 address must be four decimal numbers, such as 192.0.2.1");
    TEXT_COPY(host->text, name);
    return 0;
}

bool egress_host_equal(const struct egress_host *a, const struct egress_host *b)
{
    return strcmp(a->text, b->text) == 0;
}

static int set_port(struct egress_target *target, uint64_t port, struct error *err)
{
    if (port == 0 || port > UINT16_MAX)
        return error_set(err, ERROR_INVALID, "a port is a number from 1 to %d", UINT16_MAX);
    target->port = (uint16_t)port;
    return 0;
}

int egress_target_set(struct egress_target *target, const char *host, uint64_t port,
                      struct error *err)
{
    target->port = 0;
    return egress_host_parse(&target->host, host, err) < 0 ? -1 : set_port(target, port, err);
}

int egress_target_parse(struct egress_target *target, const char *text, struct error *err)
{
    AUTO_FREE char *copy = alloc_string(text ? text : "");
    char *host, *port;
    uint64_t number;

    if (!egress_split_port(copy, &host, &port))
        return error_set(err, ERROR_INVALID, "brackets go round an IPv6 address, as in [::1]:80");
    target->port = 0;
    if (egress_host_parse(&target->host, host, err) < 0)
        return -1;
    return port ? set_port(target, text_parse_u64(port, &number) ? number : 0, err) : 0;
}

bool egress_split_port(char *text, char **host, char **port)
{
    char *colon = strchr(text, ':');

    *host = text;
    *port = NULL;
    if (*text == '[') {
        char *end = strchr(text, ']');

        if (!end || !colon || colon > end || (end[1] != ':' && end[1] != '\0'))
            return false;
        *host = text + 1;
        *port = end[1] == ':' ? end + 2 : NULL;
        *end = '\0';
    } else if (colon && colon == strrchr(text, ':')) {
        *port = colon + 1;
        *colon = '\0';
    }
    return true;
}

bool egress_name_is_below(const char *name, const char *domain)
{
    for (const char *dot = strchr(name, '.'); dot; dot = strchr(dot + 1, '.'))
        if (strcmp(dot + 1, domain) == 0)
            return true;
    return false;
}
