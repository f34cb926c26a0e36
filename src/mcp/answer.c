#include "mcp/answer.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/alloc.h"
#include "base/text.h"

void answer_remark(struct answer *answer, const char *format, ...)
{
    const struct buffer *text = &answer->text;
    bool in_line = text->size > 0 && text->data[text->size - 1] != '\n';
    AUTO_FREE char *remark = NULL;
    va_list arguments;

    va_start(arguments, format);
    if (vasprintf(&remark, format, arguments) < 0)
        abort();
    va_end(arguments);
    buffer_printf(&answer->text, "%s[%s]", in_line ? "\n" : "", remark);
}

static bool has_at(struct bytes content, size_t offset, const char *magic)
{
    return content.size >= offset + strlen(magic) &&
           memcmp(content.data + offset, magic, strlen(magic)) == 0;
}

const char *answer_image_type(struct bytes start)
{
    if (has_at(start, 0, "\x89PNG\r\n\x1a\n"))
        return "image/png";
    if (has_at(start, 0, "\xff\xd8\xff"))
        return "image/jpeg";
    if (has_at(start, 0, "GIF87a") || has_at(start, 0, "GIF89a"))
        return "image/gif";
    return has_at(start, 0, "RIFF") && has_at(start, sizeof("RIFFsize") - 1, "WEBP") ? "image/webp"
                                                                                     : NULL;
}

void answer_add_image(struct answer *answer, struct bytes image)
{
    const char *type = answer_image_type(image);
    AUTO_BUFFER struct buffer encoded = {0};

    if (!type) {
        answer_remark(answer, "an image was left out: it is not a PNG, JPEG, GIF or WebP");
        return;
    }
    if (image.size > ANSWER_LARGEST_IMAGE) {
        answer_remark(answer, "an image was left out: it is over %d MiB; scale it down",
                      (int)(ANSWER_LARGEST_IMAGE / MIB));
        return;
    }

    json_object *item = json_object_new_object();
    text_append_base64(&encoded, image);
    json_put_string(item, "type", "image");
    json_put_string(item, "mimeType", type);
    json_put_string(item, "data", buffer_string(&encoded));
    if (!answer->images)
        answer->images = json_object_new_array();
    json_object_array_add(answer->images, item);
}

json_object *answer_to_json(const struct answer *answer)
{
    json_object *result = json_object_new_object();
    json_object *content = json_put_array(result, "content");

    /* Some models refuse an empty text. */
    if (answer->text.size > 0 || !answer->images) {
        json_object *item = json_object_new_object();

        json_put_string(item, "type", "text");
        json_put(item, "text",
                 json_new_text(answer->text.size > 0 ? buffer_bytes(&answer->text)
                                                     : bytes_of_string("[no output]")));
        json_object_array_add(content, item);
    }
    for (size_t i = 0; i < json_length(answer->images); i++)
        json_object_array_add(content,
                              json_object_get(json_object_array_get_idx(answer->images, i)));
    json_put_bool(result, "isError", answer->is_error);
    return result;
}

void answer_free(struct answer *answer)
{
    buffer_free(&answer->text);
    json_cleanup(&answer->images);
}
