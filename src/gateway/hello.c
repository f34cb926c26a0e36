/* RFC 8446, sections 4.1.2 and 5.1; RFC 6066, section 3. */
#include "gateway/hello.h"

#include <limits.h>
#include <openssl/ssl.h>
#include <string.h>

enum {
    LAST_MINOR_VERSION = 4,
    VERSION_SIZE = 2,
};

static bool take(struct bytes *rest, size_t size, struct bytes *taken)
{
    if (size > rest->size)
        return false;
    *taken = (struct bytes){rest->data, size};
    if (size > 0)
        *rest = (struct bytes){rest->data + size, rest->size - size};
    return true;
}

static bool take_number(struct bytes *rest, size_t width, size_t *number)
{
    struct bytes digits;

    if (!take(rest, width, &digits))
        return false;
    *number = 0;
    for (size_t i = 0; i < width; i++)
        *number = *number << CHAR_BIT | digits.data[i];
    return true;
}

/* A vector is its length, in `width` bytes, and then its content. */
static bool take_vector(struct bytes *rest, size_t width, struct bytes *content)
{
    size_t size;

    return take_number(rest, width, &size) && take(rest, size, content);
}

static bool read_name(struct bytes extension, struct egress_host *name)
{
    char text[EGRESS_MAX_NAME + sizeof(".")] = "";
    struct bytes list, entry;
    struct error err;
    size_t type;

    if (!take_vector(&extension, 2, &list) || !take_number(&list, 1, &type) ||
        !take_vector(&list, 2, &entry) || extension.size > 0 || list.size > 0 ||
        type != TLSEXT_NAMETYPE_host_name || entry.size >= sizeof(text))
        return false;
    memcpy(text, entry.data, entry.size);
    return strlen(text) == entry.size && egress_host_parse(name, text, &err) == 0;
}

static enum hello_kind read_hello(struct bytes body, struct egress_host *name)
{
    struct bytes start, session, ciphers, compression, extensions = {0}, extension;
    enum hello_kind kind = HELLO_UNNAMED;
    size_t type;

    if (!take(&body, VERSION_SIZE + SSL3_RANDOM_SIZE, &start) || !take_vector(&body, 1, &session) ||
        !take_vector(&body, 2, &ciphers) || !take_vector(&body, 1, &compression) ||
        (body.size > 0 && !take_vector(&body, 2, &extensions)) || body.size > 0)
        return HELLO_MALFORMED;
    while (extensions.size > 0) {
        if (!take_number(&extensions, 2, &type) || !take_vector(&extensions, 2, &extension))
            return HELLO_MALFORMED;
        if (type != TLSEXT_TYPE_server_name)
            continue;
        if (kind == HELLO_NAMED || !read_name(extension, name))
            return HELLO_MALFORMED;
        kind = HELLO_NAMED;
    }
    return kind;
}

/* The hello may be spread over any number of records. */
static enum hello_kind read_records(struct bytes input, struct egress_host *name)
{
    AUTO_BUFFER struct buffer handshake = {0};
    struct bytes version, fragment, body;
    size_t type;

    while (take_number(&input, 1, &type) && take(&input, VERSION_SIZE, &version) &&
           take_vector(&input, 2, &fragment)) {
        if (type != SSL3_RT_HANDSHAKE || fragment.size == 0)
            return HELLO_MALFORMED;
        buffer_append(&handshake, fragment.data, fragment.size);

        struct bytes message = buffer_bytes(&handshake);
        if (!take_number(&message, 1, &type) || type != SSL3_MT_CLIENT_HELLO)
            return HELLO_MALFORMED;
        if (take_vector(&message, 3, &body))
            return read_hello(body, name);
    }
    return HELLO_INCOMPLETE;
}

enum hello_kind hello_parse(struct bytes input, struct egress_host *name)
{
    /* Any kind of record counts as TLS, since servers pass over an alert before the hello. */
    if ((input.size > 0 && (input.data[0] < SSL3_RT_CHANGE_CIPHER_SPEC ||
                            input.data[0] > SSL3_RT_APPLICATION_DATA)) ||
        (input.size > 1 && input.data[1] != SSL3_VERSION_MAJOR) ||
        (input.size > 2 && input.data[0] != SSL3_RT_HANDSHAKE &&
         input.data[2] > LAST_MINOR_VERSION))
        return HELLO_NOT_TLS;

    input.size = MIN(input.size, HELLO_MAX_SIZE);
    enum hello_kind kind = read_records(input, name);
    return kind == HELLO_INCOMPLETE && input.size == HELLO_MAX_SIZE ? HELLO_MALFORMED : kind;
}
