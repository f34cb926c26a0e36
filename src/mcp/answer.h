/* What a tool gives the model: text, and then any images. A zeroed one is empty. */
#pragma once

#include "base/json.h"

enum {
    ANSWER_MOST_IMAGES = 8,
    ANSWER_LARGEST_IMAGE = 3 * MIB, /* 4 MiB in base64; models take about 5 */
};

struct answer {
    struct buffer text;
    json_object *images;
    bool is_error;
};

/* Adds a line in brackets, which sets Hutch's words apart from the sandbox's. */
void answer_remark(struct answer *answer, const char *format, ...) PRINTF_LIKE(2, 3);

/* The media type of a PNG, JPEG, GIF or WebP that begins so; otherwise NULL. */
const char *answer_image_type(struct bytes start);

/* Takes a guest's bytes. One that no model would accept gets a remark instead. */
void answer_add_image(struct answer *answer, struct bytes image);

/* As the result of "tools/call". */
json_object *answer_to_json(const struct answer *answer);
void answer_free(struct answer *answer);
