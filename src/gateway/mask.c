#include "gateway/mask.h"

#include <ctype.h>
#include <string.h>

#include "base/alloc.h"
#include "http/url.h"

/* RFC 9110's token68, and what escaping adds to it. */
static bool is_token_character(uint8_t byte)
{
    return isalnum(byte) || (byte != '\0' && strchr("-._~+/=%\\", byte));
}

/* Takes over `pattern`. */
static void add_pattern(struct mask *mask, struct buffer *pattern)
{
    for (size_t i = 0; i < mask->pattern_count; i++) {
        if (bytes_equal(buffer_bytes(&mask->patterns[i]), buffer_bytes(pattern))) {
            buffer_free(pattern);
            return;
        }
    }
    for (size_t i = 0; i < pattern->size; i++)
        mask->any_text |= !is_token_character(pattern->data[i]);
    mask->longest = MAX(mask->longest, pattern->size);
    mask->patterns = alloc_resize(mask->patterns, mask->pattern_count + 1, sizeof(*pattern));
    mask->patterns[mask->pattern_count++] = *pattern;
}

static void add_escaped(struct mask *mask, const char *secret, const char *special)
{
    struct buffer pattern = {0};

    for (; *secret; secret++)
        buffer_printf(&pattern, "%s%c", strchr(special, *secret) ? "\\" : "", *secret);
    add_pattern(mask, &pattern);
}

void mask_add(struct mask *mask, const char *secret)
{
    struct buffer encoded = {0};

    add_escaped(mask, secret, "");
    add_escaped(mask, secret, "\"\\");
    add_escaped(mask, secret, "\"\\/");
    url_encode(&encoded, bytes_of_string(secret));
    add_pattern(mask, &encoded);
}

void mask_free(struct mask *mask)
{
    for (size_t i = 0; i < mask->pattern_count; i++)
        buffer_free(&mask->patterns[i]);
    free(mask->patterns);
    buffer_free(&mask->original);
    buffer_free(&mask->masked);
    *mask = (struct mask){0};
}

/* It searches the original and writes on a copy, since secrets may overlap. */
static void cover(const struct mask *mask, struct bytes original, uint8_t *copy)
{
    for (size_t i = 0; i < mask->pattern_count; i++) {
        const struct buffer *pattern = &mask->patterns[i];

        for (size_t at = 0; at < original.size; at++) {
            const uint8_t *found =
                memmem(original.data + at, original.size - at, pattern->data, pattern->size);

            if (!found)
                break;
            at = (size_t)(found - original.data);
            memset(copy + at, '*', pattern->size);
        }
    }
}

static size_t last_word_size(const struct mask *mask)
{
    size_t size = 0;

    for (; size < MIN(mask->longest - 1, mask->original.size); size++) {
        uint8_t byte = mask->original.data[mask->original.size - 1 - size];

        if (mask->any_text ? byte == '\n' || byte == '\r' : !is_token_character(byte))
            break;
    }
    return size;
}

struct bytes mask_next(struct mask *mask, struct bytes piece, bool is_last)
{
    if (mask->pattern_count == 0)
        return piece;
    buffer_consume(&mask->original, mask->released);
    buffer_consume(&mask->masked, mask->released);
    buffer_append(&mask->original, piece.data, piece.size);
    buffer_append(&mask->masked, piece.data, piece.size);
    cover(mask, buffer_bytes(&mask->original), mask->masked.data);
    mask->released = mask->masked.size - (is_last ? 0 : last_word_size(mask));
    return (struct bytes){mask->masked.data, mask->released};
}

size_t mask_held(const struct mask *mask)
{
    return mask->masked.size - mask->released;
}

void mask_whole(const struct mask *mask, struct bytes text, struct buffer *out)
{
    buffer_append(out, text.data, text.size);
    if (text.size > 0)
        cover(mask, text, out->data + out->size - text.size);
}
