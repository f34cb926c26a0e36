/* The small readers that every program shares: what they write, they must read back the same. */
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "base/json.h"
#include "base/text.h"
#include "base/wire.h"
#include "http/url.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void require(bool condition)
{
    if (!condition)
        abort();
}

static void try_text(struct bytes input)
{
    AUTO_BUFFER struct buffer valid = {0};
    AUTO_BUFFER struct buffer printable = {0};
    AUTO_BUFFER struct buffer encoded = {0};
    AUTO_BUFFER struct buffer decoded = {0};

    text_append_utf8(&valid, input);
    require(text_is_utf8(buffer_bytes(&valid)) && text_unfinished_utf8(buffer_bytes(&valid)) == 0);
    require(text_is_utf8(input) == bytes_equal(input, buffer_bytes(&valid)));

    text_append_printable(&printable, input);
    require(text_is_utf8(buffer_bytes(&printable)));
    for (size_t i = 0; i < printable.size; i++)
        require(printable.data[i] >= ' ');

    text_decode_base64(&decoded, input);
    decoded.size = 0;
    text_append_base64(&encoded, input);
    require(text_decode_base64(&decoded, buffer_bytes(&encoded)) &&
            bytes_equal(input, buffer_bytes(&decoded)));
}

static void try_url(const char *text)
{
    AUTO_BUFFER struct buffer target = {0};
    struct url url = {0};
    struct error err;

    url_parse(&url, text, &err);
    url_free(&url);

    buffer_printf(&target, "/");
    url_add_parameter(&target, "name", text);
    require(url_parse(&url, buffer_string(&target), &err) == 0 &&
            strcmp(url_parameter(&url, "name", 0), text) == 0);
    url_free(&url);
}

static void try_record(struct bytes input)
{
    AUTO_BUFFER struct buffer copy = {0};
    struct wire_field field;

    for (struct bytes rest = input; wire_next(&rest, &field);) {
        const char *text = wire_string(input, field.tag);

        require(!text || strlen(text) < input.size);
        wire_u64(input, field.tag, 0);
        wire_put(&copy, field.tag, field.value.data, field.value.size);
    }
    require(wire_is_valid(input) == bytes_equal(input, buffer_bytes(&copy)));
}

static void try_json(struct bytes input)
{
    AUTO_JSON json_object *wrapped = json_object_new_object();
    struct error err;

    json_object_put(json_parse_object(input, &err));
    json_put(wrapped, "text", json_new_text(input));

    AUTO_JSON json_object *again = json_parse_object(bytes_of_string(json_text(wrapped)), &err);
    require(json_object_equal(wrapped, again));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_BUFFER struct buffer text = {0};
    const struct bytes input = {data, size};

    buffer_append(&text, data, size);
    try_text(input);
    try_url(buffer_string(&text));
    try_record(input);
    try_json(input);
    return 0;
}
