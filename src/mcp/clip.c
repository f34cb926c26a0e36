#include "mcp/clip.h"

#include <inttypes.h>

#include "base/text.h"

static size_t head_limit(const struct clip *clip)
{
    return clip->limit / 2;
}

static size_t tail_limit(const struct clip *clip)
{
    return clip->limit - head_limit(clip);
}

void clip_add(struct clip *clip, struct bytes text)
{
    size_t first = MIN(text.size, head_limit(clip) - clip->head.size);
    size_t last = MIN(text.size - first, tail_limit(clip));

    clip->size += text.size;
    if (first > 0)
        buffer_append(&clip->head, text.data, first);
    if (last > 0)
        buffer_append(&clip->tail, text.data + text.size - last, last);
    if (clip->tail.size > tail_limit(clip))
        buffer_consume(&clip->tail, clip->tail.size - tail_limit(clip));
}

static void end_line(struct clip *clip)
{
    const struct buffer *end = clip->tail.size > 0 ? &clip->tail : &clip->head;

    if (end->size > 0 && end->data[end->size - 1] != '\n')
        clip_add(clip, bytes_of_string("\n"));
}

void clip_add_block(struct clip *clip, struct bytes text)
{
    if (text.size == 0)
        return;
    end_line(clip);
    clip_add(clip, text);
    end_line(clip);
}

static bool continues_character(uint8_t byte)
{
    return (byte & 0xc0) == 0x80;
}

void clip_render(const struct clip *clip, struct buffer *out)
{
    struct bytes head = buffer_bytes(&clip->head);
    struct bytes tail = buffer_bytes(&clip->tail);
    bool is_cut = clip->size > clip->limit;

    if (is_cut)
        head.size -= text_unfinished_utf8(head);
    while (is_cut && tail.size > 0 && continues_character(tail.data[0]))
        tail = (struct bytes){tail.data + 1, tail.size - 1};
    if (head.size > 0)
        buffer_append(out, head.data, head.size);
    if (is_cut)
        buffer_printf(out,
                      "\n[... %" PRIu64 " bytes left out; to see them, write the output to a "
                      "file and read that in parts ...]\n",
                      clip->size - head.size - tail.size);
    if (tail.size > 0)
        buffer_append(out, tail.data, tail.size);
}

void clip_free(struct clip *clip)
{
    buffer_free(&clip->head);
    buffer_free(&clip->tail);
}
