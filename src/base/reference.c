#include "base/reference.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "base/alloc.h"
#include "base/text.h"

#define DIGITS "0123456789"
#define SMALL "abcdefghijklmnopqrstuvwxyz"
#define CAPITALS "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
#define HEX DIGITS "abcdef"

static bool is_made_of(const char *text, const char *characters)
{
    return text[0] != '\0' && text[strspn(text, characters)] == '\0';
}

bool reference_is_digest(const char *text)
{
    return text && strlen(text) == REFERENCE_DIGEST_SIZE - 1 &&
           text_starts_with(text, REFERENCE_DIGEST_PREFIX) &&
           is_made_of(text + strlen(REFERENCE_DIGEST_PREFIX), HEX);
}

static bool is_tag(const char *tag)
{
    return is_made_of(tag, DIGITS SMALL CAPITALS "_.-") && !strchr(".-", tag[0]) &&
           strlen(tag) <= REFERENCE_MAX_TAG;
}

/* Words of small letters and digits, joined by one of "/", ".", "_", "__" or some dashes. */
static bool is_repository(const char *text)
{
    for (size_t word; (word = strspn(text, DIGITS SMALL)) > 0;) {
        text += word;
        if (*text == '\0')
            return true;
        if (*text == '-')
            text += strspn(text, "-");
        else if (text_starts_with(text, "__"))
            text += strlen("__");
        else if (strchr("/._", *text))
            text++;
    }
    return false;
}

static bool is_registry(const char *text)
{
    for (;; text++) {
        size_t label = strspn(text, DIGITS SMALL "-");

        if (label == 0 || text[0] == '-' || text[label - 1] == '-')
            return false;
        text += label;
        if (*text != '.')
            break;
    }

    uint64_t port;
    return *text == '\0' || (*text == ':' && text[1] != '0' && text_parse_u64(text + 1, &port) &&
                             port <= UINT16_MAX);
}

/* Ends `name` at a separator, and returns what followed it. */
static char *cut_at(char *separator)
{
    if (!separator)
        return NULL;
    *separator = '\0';
    return separator + 1;
}

/* Returns where the repository begins. */
static const char *take_registry(struct reference *reference, char *name)
{
    size_t length = strcspn(name, "/");

    if (name[length] == '\0' ||
        (strcspn(name, ".:" CAPITALS) >= length && !text_starts_with(name, "localhost/")))
        return name;
    for (size_t i = 0; i < length; i++)
        reference->registry[i] = (char)tolower((unsigned char)name[i]);

    /* Only its capitals mark a host such as "Builder" as one. */
    if (strpbrk(reference->registry, ".:"))
        memcpy(name, reference->registry, length);
    return name + length + 1;
}

static const char *find_fault(struct reference *reference, char *name)
{
    if (strstr(name, "://"))
        return "leave out the scheme or transport";

    const char *digest = cut_at(strchr(name, '@'));
    char *slash = strrchr(name, '/');
    const char *tag = cut_at(strchr(slash ? slash : name, ':'));

    if (strlen(name) > REFERENCE_MAX_NAME)
        return "it is too long";

    const char *repository = take_registry(reference, name);
    if (repository != name && !is_registry(reference->registry))
        return "its registry must be a HOST or HOST:PORT";
    if (!is_repository(repository))
        return "its repository must be words of small letters and digits, joined by \"/\", \".\", "
               "\"_\" or \"-\"";
    if (tag && !is_tag(tag))
        return "its tag must be up to 128 letters, digits, \"_\", \".\" and \"-\"";
    if (digest && !reference_is_digest(digest))
        return "its digest must be \"" REFERENCE_DIGEST_PREFIX "\" and 64 hex digits";

    TEXT_COPY(reference->name, name);
    reference->has_digest = digest;
    if (digest)
        snprintf(reference->text, sizeof(reference->text), "%s@%s", name, digest);
    else
        snprintf(reference->text, sizeof(reference->text), "%s:%s", name, tag ? tag : "latest");
    return NULL;
}

int reference_parse(struct reference *reference, const char *text, struct error *err)
{
    AUTO_FREE char *copy = alloc_string(text ? text : "");

    *reference = (struct reference){0};

    const char *fault = find_fault(reference, copy);
    if (!fault)
        return 0;
    return error_set(err, ERROR_INVALID,
                     "\"%.200s\" is not a name such as python:3.12 or registry.example.com/app: %s",
                     text ? text : "", fault);
}
