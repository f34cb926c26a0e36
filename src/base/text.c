#include "base/text.h"

#include <string.h>

static const char base64_digits[] =
    "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

static size_t announced_length(uint8_t lead)
{
    return lead < 0x80   ? 1
           : lead < 0xc2 ? 0
           : lead < 0xe0 ? 2
           : lead < 0xf0 ? 3
           : lead < 0xf5 ? 4
                         : 0;
}

/* The length of the character at `at`, or 0 if RFC 3629 forbids it. */
static size_t decode_character(struct bytes input, size_t at, uint32_t *point)
{
    static const uint32_t smallest[] = {0, 0, 0x80, 0x800, 0x10000};
    size_t length = announced_length(input.data[at]);

    if (length == 0 || length > input.size - at)
        return 0;
    *point = length == 1 ? input.data[at] : input.data[at] & (0x7fU >> length);
    for (size_t i = 1; i < length; i++) {
        if ((input.data[at + i] & 0xc0) != 0x80)
            return 0;
        *point = *point << 6 | (input.data[at + i] & 0x3fU);
    }

    bool surrogate = *point >= 0xd800 && *point <= 0xdfff;
    return *point < smallest[length] || *point > 0x10ffff || surrogate ? 0 : length;
}

static size_t valid_prefix(struct bytes input)
{
    size_t at = 0;
    size_t length;
    uint32_t point;

    while (at < input.size && (length = decode_character(input, at, &point)) > 0)
        at += length;
    return at;
}

void text_append_utf8(struct buffer *out, struct bytes input)
{
    for (;;) {
        size_t valid = valid_prefix(input);

        buffer_append(out, input.data, valid);
        if (valid == input.size)
            return;
        buffer_append(out, "\xef\xbf\xbd", 3);
        input = (struct bytes){input.data + valid + 1, input.size - valid - 1};
    }
}

bool text_is_utf8(struct bytes input)
{
    return valid_prefix(input) == input.size;
}

size_t text_unfinished_utf8(struct bytes input)
{
    for (size_t tail = 1; tail <= MIN(input.size, 3); tail++) {
        uint8_t byte = input.data[input.size - tail];

        if ((byte & 0xc0) != 0x80)
            return announced_length(byte) > tail ? tail : 0;
    }
    return 0;
}

/* C0 and C1 controls, line separators, and the marks that reorder text. */
static bool is_control(uint32_t point)
{
    return point < 0x20 || (point >= 0x7f && point <= 0x9f) ||
           (point >= 0x2028 && point <= 0x202e) || (point >= 0x2066 && point <= 0x2069);
}

void text_append_printable(struct buffer *out, struct bytes input)
{
    for (size_t at = 0; at < input.size;) {
        uint32_t point;
        size_t length = decode_character(input, at, &point);
        uint8_t byte = input.data[at];

        if (length > 0 && !is_control(point)) {
            buffer_append(out, input.data + at, length);
            at += length;
            continue;
        }
        if (byte == '\n' || byte == '\t')
            buffer_append(out, byte == '\n' ? "\\n" : "\\t", 2);
        else
            buffer_printf(out, "\\x%02x", byte);
        at++;
    }
}

void text_append_base64(struct buffer *out, struct bytes input)
{
    uint8_t *next = buffer_reserve(out, (input.size + 2) / 3 * 4);

    for (size_t at = 0; at < input.size; at += 3) {
        size_t count = MIN(input.size - at, 3);
        uint32_t group = 0;

        for (size_t i = 0; i < count; i++)
            group |= (uint32_t)input.data[at + i] << (16 - 8 * i);
        for (size_t i = 0; i < 4; i++)
            *next++ = i <= count ? (uint8_t)base64_digits[group >> (18 - 6 * i) & 63] : '=';
    }
    out->size = (size_t)(next - out->data);
}

static int base64_value(uint8_t digit)
{
    if (digit >= 'A' && digit <= 'Z')
        return digit - 'A';
    if (digit >= 'a' && digit <= 'z')
        return digit - 'a' + 26;
    if (digit >= '0' && digit <= '9')
        return digit - '0' + 52;
    return digit == '+' ? 62 : digit == '/' ? 63 : -1;
}

bool text_decode_base64(struct buffer *out, struct bytes input)
{
    uint8_t *next = buffer_reserve(out, input.size);
    uint32_t group = 0;
    unsigned bits = 0;

    for (int padding = 0; padding < 2 && input.size > 0 && input.data[input.size - 1] == '=';
         padding++)
        input.size--;
    for (size_t at = 0; at < input.size; at++) {
        int value = base64_value(input.data[at]);

        if (value < 0)
            return false;
        group = group << 6 | (uint32_t)value;
        bits += 6;
        if (bits >= 8) {
            bits -= 8;
            *next++ = (uint8_t)(group >> bits);
        }
    }
    out->size = (size_t)(next - out->data);
    return input.size % 4 != 1;
}

void text_hex(char *out, struct bytes input)
{
    for (size_t i = 0; i < input.size; i++) {
        *out++ = "0123456789abcdef"[input.data[i] >> 4];
        *out++ = "0123456789abcdef"[input.data[i] & 15];
    }
    *out = '\0';
}

bool text_parse_u64(const char *text, uint64_t *value)
{
    *value = 0;
    for (const char *digit = text; *digit; digit++)
        if (*digit < '0' || *digit > '9' || __builtin_mul_overflow(*value, 10, value) ||
            __builtin_add_overflow(*value, *digit - '0', value))
            return false;
    return *text != '\0';
}

bool text_starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

void text_copy(char *out, size_t size, const char *text)
{
    size_t length = text ? strnlen(text, size - 1) : 0;

    if (length > 0)
        memmove(out, text, length);
    out[length] = '\0';
}
