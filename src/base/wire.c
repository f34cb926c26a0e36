#include "base/wire.h"

#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "numbers are copied as they lie");

void wire_encode_header(uint8_t header[WIRE_HEADER_SIZE], uint16_t tag, uint32_t size)
{
    memcpy(header, &tag, sizeof(tag));
    memcpy(header + sizeof(tag), &size, sizeof(size));
}

void wire_decode_header(const uint8_t header[WIRE_HEADER_SIZE], uint16_t *tag, uint32_t *size)
{
    memcpy(tag, header, sizeof(*tag));
    memcpy(size, header + sizeof(*tag), sizeof(*size));
}

size_t wire_begin(struct buffer *record, uint16_t tag)
{
    wire_encode_header(buffer_reserve(record, WIRE_HEADER_SIZE), tag, 0);
    record->size += WIRE_HEADER_SIZE;
    return record->size;
}

void wire_end(struct buffer *record, size_t begun)
{
    uint32_t size = (uint32_t)(record->size - begun);

    memcpy(record->data + begun - sizeof(size), &size, sizeof(size));
}

void wire_put(struct buffer *record, uint16_t tag, const void *data, size_t size)
{
    size_t begun = wire_begin(record, tag);

    buffer_append(record, data, size);
    wire_end(record, begun);
}

void wire_put_u64(struct buffer *record, uint16_t tag, uint64_t value)
{
    wire_put(record, tag, &value, sizeof(value));
}

void wire_put_string(struct buffer *record, uint16_t tag, const char *text)
{
    if (text)
        wire_put(record, tag, text, strlen(text) + 1);
}

bool wire_next(struct bytes *rest, struct wire_field *field)
{
    uint32_t size;

    if (rest->size < WIRE_HEADER_SIZE)
        return false;
    wire_decode_header(rest->data, &field->tag, &size);
    if (size > rest->size - WIRE_HEADER_SIZE)
        return false;
    field->value = (struct bytes){rest->data + WIRE_HEADER_SIZE, size};
    *rest = (struct bytes){field->value.data + size, rest->size - WIRE_HEADER_SIZE - size};
    return true;
}

bool wire_is_valid(struct bytes record)
{
    struct wire_field field;

    while (wire_next(&record, &field))
        continue;
    return record.size == 0;
}

bool wire_find(struct bytes record, uint16_t tag, struct bytes *value)
{
    struct wire_field field;

    while (wire_next(&record, &field))
        if (field.tag == tag) {
            *value = field.value;
            return true;
        }
    return false;
}

struct bytes wire_bytes(struct bytes record, uint16_t tag)
{
    struct bytes value = {0};

    wire_find(record, tag, &value);
    return value;
}

bool wire_copy(struct bytes record, uint16_t tag, void *out, size_t size)
{
    struct bytes value;

    if (!wire_find(record, tag, &value) || value.size != size)
        return false;
    memcpy(out, value.data, size);
    return true;
}

uint64_t wire_u64(struct bytes record, uint16_t tag, uint64_t fallback)
{
    uint64_t value;

    return wire_copy(record, tag, &value, sizeof(value)) ? value : fallback;
}

const char *wire_as_string(struct bytes value)
{
    const char *text = (const char *)value.data;

    return value.size > 0 && strnlen(text, value.size) == value.size - 1 ? text : NULL;
}

const char *wire_string(struct bytes record, uint16_t tag)
{
    return wire_as_string(wire_bytes(record, tag));
}
