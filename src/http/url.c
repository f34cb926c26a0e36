#include "http/url.h"

#include <ctype.h>
#include <string.h>

#include "base/alloc.h"

static void encode(struct buffer *out, struct bytes input, const char *spared)
{
    static const char digits[] = "0123456789ABCDEF";

    for (size_t i = 0; i < input.size; i++) {
        uint8_t byte = input.data[i];

        if (byte != '\0' && byte < 0x80 && (isalnum(byte) || strchr(spared, byte)))
            buffer_append(out, &byte, 1);
        else
            buffer_append(out, (char[]){'%', digits[byte >> 4], digits[byte & 15]}, 3);
    }
}

void url_encode(struct buffer *out, struct bytes input)
{
    encode(out, input, "-._~");
}

void url_encode_path(struct buffer *out, struct bytes input)
{
    encode(out, input, "-._~/");
}

void url_add_parameter(struct buffer *target, const char *name, const char *value)
{
    if (!value)
        return;
    buffer_printf(target, "%c%s=", strchr(buffer_string(target), '?') ? '&' : '?', name);
    url_encode_path(target, bytes_of_string(value));
}

static int hex_value(unsigned char digit)
{
    return isdigit(digit) ? digit - '0' : tolower(digit) - 'a' + 10;
}

bool url_decode(char *text)
{
    unsigned char *out = (unsigned char *)text;

    for (const unsigned char *in = out; *in; in++, out++) {
        if (*in != '%') {
            *out = *in;
            continue;
        }
        if (!isxdigit(in[1]) || !isxdigit(in[2]))
            return false;
        *out = (unsigned char)(hex_value(in[1]) << 4 | hex_value(in[2]));
        if (*out == '\0')
            return false;
        in += 2;
    }
    *out = '\0';
    return true;
}

static int add_parameter(struct url *url, char *pair, struct error *err)
{
    if (url->parameter_count == URL_MAX_PARAMETERS)
        return error_set(err, ERROR_INVALID, "the query has more than %d parameters",
                         URL_MAX_PARAMETERS);
    for (char *plus = pair; (plus = strchr(plus, '+'));)
        *plus = ' ';

    char *name = strsep(&pair, "=");
    if (!url_decode(name) || (pair && !url_decode(pair)))
        return error_set(err, ERROR_INVALID,
                         "the query holds %%00 or a broken escape; write \"%%\" as \"%%25\"");
    url->parameters[url->parameter_count++] = (struct url_parameter){name, pair ? pair : ""};
    return 0;
}

int url_parse(struct url *url, const char *target, struct error *err)
{
    char *query = alloc_string(target);

    url->path = strsep(&query, "?");
    url->parameter_count = 0;
    if (*url->path != '/')
        return error_set(err, ERROR_INVALID, "the request's target must start with \"/\"");
    for (char *pair; (pair = strsep(&query, "&"));)
        if (*pair && add_parameter(url, pair, err) < 0)
            return -1;
    return 0;
}

void url_free(struct url *url)
{
    free(TAKE(url->path));
    url->parameter_count = 0;
}

const char *url_parameter(const struct url *url, const char *name, size_t index)
{
    for (size_t i = 0; i < url->parameter_count; i++)
        if (strcmp(url->parameters[i].name, name) == 0 && index-- == 0)
            return url->parameters[i].value;
    return NULL;
}
