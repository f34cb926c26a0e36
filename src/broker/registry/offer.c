/*
 * A push. `skopeo copy` copies from a registry that the broker stands in for, behind a door of the
 * tunnel. skopeo asks it only for the blobs that the real registry lacks, and it asks the daemon
 * for those, so nothing else is ever read or compressed.
 */
#include <string.h>

#include "base/alloc.h"
#include "base/json.h"
#include "base/pace.h"
#include "base/text.h"
#include "broker/registry/skopeo.h"
#include "http/reader.h"
#include "http/writer.h"

struct offer {
    struct registry_errand *errand;
    json_object *manifest;
    struct id repository; /* without a namespace, this keeps the host's other users out */
    struct fiber_lock link_lock;
    struct error failure; /* of the link, which is of no more use then */
    int64_t last_progress_ms;
};

/* -1 if the manifest has no such blob. */
static int64_t size_of_blob(json_object *manifest, const char *digest)
{
    json_object *layers = json_get(manifest, "layers", json_type_array);

    for (size_t i = 0; i <= json_length(layers); i++) {
        json_object *blob = i < json_length(layers)
                                ? json_object_array_get_idx(layers, i)
                                : json_get(manifest, "config", json_type_object);
        const char *listed = json_get_string(blob, "digest");

        if (listed && strcmp(listed, digest) == 0)
            return json_get_int(blob, "size");
    }
    return -1;
}

/* If skopeo hangs up, the rest of the blob is still read, so that the next one can follow. */
static int relay_blob(struct offer *offer, struct http_writer *writer, const char *digest,
                      int64_t size, struct error *err)
{
    struct stream *link = offer->errand->link;
    struct wire_field frame;
    struct error ignored;
    bool is_heard = true;

    if (registry_send_want(link, digest, (uint64_t)size, err) < 0)
        return -1;
    http_start_response(writer, 200);
    http_begin_body(writer, size);
    while (registry_receive(link, &frame, err) == 0) {
        if (frame.tag != REGISTRY_DATA)
            return 0;
        if (offer->errand->tunnel.closing)
            return error_set(err, ERROR_CANCELLED, "skopeo has ended");
        is_heard =
            is_heard && http_write(writer, frame.value.data, frame.value.size, &ignored) == 0;
        offer->last_progress_ms = clock_now_ms();
        pace(frame.value.size);
    }
    return -1;
}

static void answer_blob(struct offer *offer, struct http_writer *writer, const char *digest,
                        int64_t size)
{
    FIBER_LOCKED(&offer->link_lock);
    struct error err;

    if (offer->failure.code == ERROR_NONE && !offer->errand->tunnel.closing &&
        relay_blob(offer, writer, digest, size, &err) < 0)
        offer->failure = err;
}

static int answer(struct offer *offer, const char *path, struct http_writer *writer,
                  struct error *err)
{
    AUTO_FREE char *manifests = alloc_printf("/v2/%s/manifests/", offer->repository.text);
    AUTO_FREE char *blobs = alloc_printf("/v2/%s/blobs/", offer->repository.text);
    bool is_manifest = text_starts_with(path, manifests);
    int64_t size =
        text_starts_with(path, blobs) ? size_of_blob(offer->manifest, path + strlen(blobs)) : -1;

    if (size >= 0) {
        answer_blob(offer, writer, path + strlen(blobs), size);
        return offer->failure.code == ERROR_NONE ? http_end_body(writer, err) : -1;
    }
    http_start_response(writer, is_manifest || strcmp(path, "/v2/") == 0 ? 200 : 404);
    if (!is_manifest)
        return http_send(writer, (struct bytes){0}, err);
    http_add_header(writer, "Content-Type", OCI_MANIFEST_TYPE);
    return http_send(writer, buffer_bytes(&offer->errand->manifest), err);
}

/* skopeo tries TLS first, which is no HTTP, and is hung up on. */
static void serve_source(struct door *door, struct stream *inside, struct stream *outside)
{
    AUTO(http_writer_free) struct http_writer writer = {.stream = inside};
    AUTO(http_reader_free) struct http_reader reader;
    AUTO_BUFFER struct buffer body = {0};
    struct error err;

    (void)outside;
    http_reader_init(&reader, inside, HTTP_READ_REQUESTS);
    while (http_read_head(&reader, &err) == 0 && http_read_all(&reader, 0, &body, &err) == 0 &&
           answer(door->context, reader.head.target, &writer, &err) == 0)
        continue;
}

static int copy(struct offer *offer, const struct door *door, struct error *err)
{
    struct registry_errand *errand = offer->errand;
    AUTO_FREE char *source = alloc_printf("docker://%s:%u/%s", door->place.host.text,
                                          door->place.port, offer->repository.text);
    AUTO_FREE char *destination = alloc_printf("docker://%s", errand->reference.text);
    const char *const arguments[] = {
        "copy",
        "--quiet",
        "--preserve-digests",
        "--remove-signatures",
        "--src-no-creds",
        "--src-tls-verify=false",
        ("--dest-authfile=" SKOPEO_LOGINS),
        ("--dest-cert-dir=" SKOPEO_NO_FOLDER),
        errand->is_insecure ? "--dest-tls-verify=false" : "--dest-tls-verify=true",
        source,
        destination,
        NULL,
    };
    AUTO_SKOPEO struct skopeo skopeo = NO_SKOPEO;

    if (skopeo_start(&skopeo, errand, arguments, -1, err) < 0)
        return -1;
    while (skopeo_wait(&skopeo, err) < 0) {
        if (offer->failure.code != ERROR_NONE)
            *err = offer->failure;
        if (err->code != ERROR_TIMEOUT || errand->tunnel.failure.code != ERROR_NONE ||
            offer->failure.code != ERROR_NONE)
            return -1;
        if (clock_now_ms() - offer->last_progress_ms >= SKOPEO_PATIENCE_MS)
            return error_set(err, ERROR_TIMEOUT, "the registry does not answer");
    }
    return 0;
}

int registry_serve_push(struct registry_errand *errand, struct error *err)
{
    AUTO_JSON json_object *manifest = json_parse_object(buffer_bytes(&errand->manifest), err);
    struct offer offer = {errand, manifest, id_new(), .last_progress_ms = clock_now_ms()};
    struct door *door = tunnel_add_service(&errand->tunnel);

    door->serve = serve_source;
    door->context = &offer;
    if (!manifest || tunnel_prepare(&errand->tunnel, err) < 0 || copy(&offer, door, err) < 0)
        return -1;
    return stream_write_frame(errand->link, REGISTRY_DONE, (struct bytes){0}, err);
}
