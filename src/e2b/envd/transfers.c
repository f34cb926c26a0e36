/* Reading and writing whole files, in constant memory. */
#include <string.h>
#include <strings.h>

#include "base/alloc.h"
#include "base/pace.h"
#include "base/text.h"
#include "e2b/guest.h"
#include "e2b/router.h"
#include "e2b/wire/gzip.h"
#include "e2b/wire/multipart.h"

#define METADATA_HEADER "X-Metadata-"

/* Whatever a guest wrote must not run in a browser as a page of this server. */
static int download(struct e2b_call *call, struct error *err)
{
    AUTO_FREE char *path = e2b_path(call, e2b_call_query(call, "path"), err);
    AUTO_EXCHANGE struct exchange *file =
        path ? client_open(call->client, err, NULL, "GET /v1/sandboxes/%s/files?path=%s",
                           call->box.id, path)
             : NULL;

    if (!file)
        return -1;
    e2b_start_reply(call, 200);
    http_add_header(&call->writer, "X-Content-Type-Options", "nosniff");
    if (e2b_begin_body(call, "application/octet-stream", err) < 0)
        return -1;
    for (struct bytes piece; exchange_read(file, &piece, err) == 0; pace(piece.size)) {
        if (piece.size == 0)
            return 0;
        if (http_write(&call->writer, piece.data, piece.size, err) < 0)
            break;
    }
    return -1;
}

/* Content that fails part of the way leaves the old file as it was. */
static int write_file(struct e2b_call *call, const char *name, struct e2b_source *content,
                      json_object *written, struct error *err)
{
    if (!name || *name == '\0')
        return error_set(err, ERROR_INVALID, "a file needs a path");

    AUTO_FREE char *path = e2b_path(call, name, err);
    AUTO_EXCHANGE struct exchange *upload =
        path ? client_upload(call->client, err, "PUT /v1/sandboxes/%s/files?path=%s&owner=%s",
                             call->box.id, path, call->user)
             : NULL;
    struct bytes piece;

    do {
        if (!upload || content->next(content, &piece, err) < 0 ||
            exchange_write(upload, piece, err) < 0)
            return -1;
        pace(piece.size);
    } while (piece.size > 0);

    AUTO_JSON json_object *file = exchange_end_upload(upload, err);
    if (!file)
        return -1;

    json_object *view = json_object_new_object();
    json_put_string(view, "name", json_get_string(file, "name"));
    json_put_string(view, "path", json_get_string(file, "path"));
    json_put_string(view, "type", "file");
    json_object_array_add(written, view);
    return 0;
}

static int write_form(struct e2b_call *call, struct e2b_source *content, json_object *written,
                      struct error *err)
{
    const char *path = e2b_call_query(call, "path");
    AUTO(e2b_multipart_free) struct e2b_multipart form = {0};
    struct bytes rest;
    int more;

    if (e2b_multipart_init(&form, e2b_call_header(call, "Content-Type"), content, err) < 0)
        return -1;
    while ((more = e2b_multipart_next(&form, err)) > 0) {
        if (!form.name || strcmp(form.name, "file") != 0)
            continue;
        if (path && json_length(written) > 0)
            return error_set(err, ERROR_INVALID, "with a path in the query, send only one file");
        if (write_file(call, path ? path : form.filename, &form.source, written, err) < 0)
            return -1;
    }
    /* The connection can be used again only after the form's last line end. */
    while (more == 0 && (more = content->next(content, &rest, err)) == 0 && rest.size > 0)
        ;
    if (more == 0 && json_length(written) == 0)
        return error_set(err, ERROR_INVALID, "the form has no field named \"file\"");
    return more;
}

static int upload(struct e2b_call *call, struct error *err)
{
    const char *type = e2b_call_header(call, "Content-Type");
    const char *encoding = e2b_call_header(call, "Content-Encoding");
    AUTO_JSON json_object *written = json_object_new_array();
    AUTO(e2b_gzip_free) struct e2b_gzip gzip = {0};
    struct e2b_source *content = &call->content;

    for (size_t i = 0; i < call->head->header_count; i++)
        if (strncasecmp(call->head->headers[i].name, METADATA_HEADER, strlen(METADATA_HEADER)) == 0)
            return e2b_unsupported(call, "a file's metadata", err);
    if (encoding && strcasecmp(encoding, "gzip") == 0) {
        e2b_gzip_init(&gzip, content);
        content = &gzip.source;
    } else if (encoding && strcasecmp(encoding, "identity") != 0) {
        return e2b_unsupported(call, "a Content-Encoding other than gzip", err);
    }
    if (type && text_starts_with(type, "multipart/form-data")
            ? write_form(call, content, written, err) < 0
            : write_file(call, e2b_call_query(call, "path"), content, written, err) < 0)
        return -1;
    return e2b_reply(call, 200, TAKE(written), err);
}

const struct e2b_route e2b_transfer_routes[] = {
    {"GET", "/files", download, E2B_REST, 0},
    {"POST", "/files", upload, E2B_REST, 0},
    {0},
};
