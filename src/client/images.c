#include "client/images.h"

#include <string.h>

#include "client/login.h"

int images_address(json_object *request, const char *reference, struct error *err)
{
    AUTO_JSON json_object *login = login_find(reference, err);

    if (!login)
        return -1;
    json_put_string(request, "reference", reference);
    if (json_object_object_length(login) > 0)
        json_put(request, "auth", TAKE(login));
    return 0;
}

json_object *images_follow(struct exchange *stream, progress_fn *on_progress, struct error *err)
{
    AUTO_EXCHANGE struct exchange *events = stream;

    while (events) {
        AUTO_JSON json_object *event = exchange_read_event(events, err);

        if (!event || event_is(event, "done"))
            return TAKE(event);
        if (on_progress && event_is(event, "progress"))
            on_progress((uint64_t)json_get_int(event, "done_bytes"),
                        (uint64_t)json_get_int(event, "total_bytes"));
    }
    return NULL;
}

json_object *images_pull(struct client *client, const char *reference, const char *name,
                         progress_fn *on_progress, struct error *err)
{
    AUTO_JSON json_object *request = json_object_new_object();

    if (images_address(request, reference, err) < 0)
        return NULL;
    json_put_string(request, "name", name);

    AUTO_JSON json_object *done =
        images_follow(client_open(client, err, request, "POST /v1/images/pull"), on_progress, err);
    return json_object_get(json_get(done, "image", json_type_object));
}

int images_ensure(struct client *client, const char *reference, bool always,
                  progress_fn *on_progress, struct error *err)
{
    if (!reference || !*reference || strcmp(reference, "default") == 0)
        return 0;

    AUTO_JSON json_object *known = client_call(client, err, NULL, "GET /v1/images/%s", reference);
    if (known ? !always : err->code != ERROR_NOT_FOUND)
        return known ? 0 : -1;

    AUTO_JSON json_object *pulled = images_pull(client, reference, NULL, on_progress, err);
    if (pulled || known)
        return pulled ? 0 : -1;
    return error_wrap(err, "image \"%s\" is not here (see \"hutch image ls\")", reference);
}
