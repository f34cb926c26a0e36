/*
 * The input goes to each parser of the E2B server. Those that read a stream must come to the same
 * result however it is cut into pieces. As a connection, it meets a server that has no daemon.
 */
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/log.h"
#include "base/unix.h"
#include "e2b/control/builder.h"
#include "e2b/control/rules.h"
#include "e2b/envd/magics.h"
#include "e2b/passwd.h"
#include "e2b/pieces.h"
#include "e2b/wire/gzip.h"
#include "e2b/wire/multipart.h"
#include "e2b/wire/timestamp.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Of a stream that fails, how much came first depends on the pieces. */
static void read_streams(struct bytes input, size_t step, struct buffer *out)
{
    struct pieces parts = pieces_of(input, step), packed = parts, framed = parts;
    struct e2b_envelopes envelopes = {.input = &framed.source};
    AUTO(e2b_multipart_free) struct e2b_multipart form = {0};
    AUTO(e2b_gzip_free) struct e2b_gzip gzip = {0};
    AUTO_BUFFER struct buffer content = {0};
    struct error err;

    e2b_multipart_init(&form, "multipart/form-data; boundary=b", &parts.source, &err);
    while (e2b_multipart_next(&form, &err) > 0 &&
           pieces_gather(&form.source, &content, &err) == 0) {
        buffer_printf(out, "%s:", form.filename ? form.filename : "");
        buffer_append(out, content.data, content.size);
        content.size = 0;
    }
    content.size = 0;
    e2b_gzip_init(&gzip, &packed.source);
    if (pieces_gather(&gzip.source, &content, &err) == 0)
        buffer_append(out, content.data, content.size);
    for (json_object *message; e2b_envelope_read(&envelopes, &message, &err) == 0 && message;) {
        e2b_envelope_append(out, 0, message);
        json_object_put(message);
    }
}

static void read_texts(const char *text)
{
    struct error err;
    AUTO_JSON json_object *body = json_parse_object(bytes_of_string(text), &err);
    AUTO_FREE char *python = e2b_rewrite_magic(text, (int64_t)strlen(text) % 4);
    struct e2b_egress egress = {0};
    struct e2b_template template;
    const struct field fields[] = {
        {"allowOut", FIELD_STRING_LIST, .target = &egress.allow_out},
        {"denyOut", FIELD_STRING_LIST, .target = &egress.deny_out},
        {0},
    };

    e2b_timestamp_parse(text, &(int64_t){0});
    e2b_template_set_name(&template, text, &err);
    if (!body)
        return;
    e2b_template_of(&template, body);
    e2b_build_check(body, &err);
    if (fields_read(body, fields, &err) == 0)
        json_object_put(e2b_rules_translate(&egress, &err));
}

static void discard_replies(void *fd)
{
    char unused[4 * KIB];

    while (wait_for_fd(*(int *)fd, POLLIN, NO_DEADLINE) &&
           read(*(int *)fd, unused, sizeof(unused)) > 0)
        ;
}

static void converse(void *argument)
{
    static const struct e2b_server server = {"/dev/null", "key", 1, -1};
    const struct bytes *input = argument;
    struct fiber_group reader = {0};
    AUTO_FD int ours = -1;
    struct error err;
    int theirs;

    if (unix_pair(SOCK_STREAM, &ours, &theirs, &err) < 0 ||
        write(ours, input->data, input->size) < 0)
        abort();
    shutdown(ours, SHUT_WR);
    fiber_group_spawn(&reader, discard_replies, &ours);
    e2b_server_converse(&server, theirs);
    fiber_group_wait(&reader);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_FREE char *text = alloc_printf("%.*s", (int)size, size > 0 ? (const char *)data : "");
    AUTO_BUFFER struct buffer whole = {0}, cut = {0};
    struct bytes input = {data, size};

    log_set_level(LOG_LEVEL_ERROR);
    fiber_run(converse, &input);
    read_texts(text);
    if (*e2b_passwd_home(text, "1000") != '/')
        abort();
    read_streams(input, SIZE_MAX, &whole);
    read_streams(input, 1 + size % 7, &cut);
    if (!bytes_equal(buffer_bytes(&whole), buffer_bytes(&cut)))
        abort();
    return 0;
}
