/* The input is what skopeo sends to the broker's proxy. */
#include <stdlib.h>
#include <string.h>

#include "broker/registry/socks.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static ssize_t read_nothing(struct stream_layer *layer, void *data, size_t size, struct error *err)
{
    (void)layer, (void)data, (void)size, (void)err;
    return 0;
}

static int discard(struct stream_layer *layer, const struct iovec *parts, size_t count,
                   struct error *err)
{
    (void)layer, (void)parts, (void)count, (void)err;
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct stream_layer layer = {read_nothing, discard};
    AUTO(stream_close) struct stream client = STREAM_CLOSED;
    struct egress_target target;
    struct error err;

    client.layer = &layer;
    buffer_append(&client.input, data, size);
    if (socks_read_request(&client, "secret", &target, &err) == 0 &&
        (target.port == 0 || !memmem(data, size, "secret", strlen("secret"))))
        abort();
    return 0;
}
