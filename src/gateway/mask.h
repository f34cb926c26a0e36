/*
 * Hides secrets in a stream of replies, by writing as many "*" in their place. A zeroed mask hides
 * nothing and holds nothing back.
 *
 * A secret may span two pieces, so the end of a piece waits for the next. What waits does not
 * depend on whether it begins a secret: a guest that had its guesses echoed could learn the secret
 * from that, byte by byte. It is the last word, up to the longest secret's length. A line's end
 * never waits.
 */
#pragma once

#include "base/buffer.h"

#define AUTO_MASK AUTO(mask_free)

struct mask {
    struct buffer *patterns;
    size_t pattern_count;
    size_t longest;
    bool any_text; /* a pattern has more than the characters of tokens, so a word is a whole line */

    struct buffer original, masked; /* the same stretch of the stream */
    size_t released;                /* of both */
};

/* Hides `secret` as it is, percent-encoded, and escaped as in JSON. It holds no line's end. */
void mask_add(struct mask *mask, const char *secret);
void mask_free(struct mask *mask);

/* What may go on now. It is valid until the next call, or until `piece` is not. */
struct bytes mask_next(struct mask *mask, struct bytes piece, bool is_last);
size_t mask_held(const struct mask *mask);

/* Appends a text that is whole in itself, without disturbing the stream. */
void mask_whole(const struct mask *mask, struct bytes text, struct buffer *out);
