/* Request targets: percent-encoding (RFC 3986) and query strings. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

enum {
    URL_MAX_PARAMETERS = 64
};

/* Appends `input` with all but letters, digits and "-._~" escaped. The second spares "/" too. */
void url_encode(struct buffer *out, struct bytes input);
void url_encode_path(struct buffer *out, struct bytes input);

/* Appends "?name=value" or "&name=value" to a target. A NULL value adds nothing. */
void url_add_parameter(struct buffer *target, const char *name, const char *value);

/* Decodes in place. False for a broken escape, or for %00, which a string cannot hold. */
bool url_decode(char *text);

struct url_parameter {
    const char *name;
    const char *value; /* "" if it has no "=" */
};

/* Owns its strings. */
struct url {
    char *path; /* still encoded, since "%2F" is no separator */
    struct url_parameter parameters[URL_MAX_PARAMETERS]; /* decoded, with "+" as a space */
    size_t parameter_count;
};

/* Splits "/path?query". Call url_free() even after a failure. */
int url_parse(struct url *url, const char *target, struct error *err);
void url_free(struct url *url);

/* The value that a parameter has the `index`th time that it is given, or NULL. */
const char *url_parameter(const struct url *url, const char *name, size_t index);
