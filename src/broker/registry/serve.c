#include "broker/registry/serve.h"

#include "broker/registry/errand.h"

static void copy_field(struct buffer *out, struct bytes record, enum registry_field tag)
{
    struct bytes value = wire_bytes(record, tag);

    buffer_append(out, value.data, value.size);
}

static int serve(struct registry_errand *errand, const struct config *config, struct error *err)
{
    const struct registry_config *policy = &config->network.registry;
    struct egress_target registry;
    struct wire_field request;

    if (registry_receive(errand->link, &request, err) < 0)
        return -1;

    const char *reference = wire_string(request.value, REGISTRY_FIELD_REFERENCE);
    enum registry_use use = request.tag == REGISTRY_PUSH_OPEN ? REGISTRY_PUSH : REGISTRY_PULL;
    if (reference_parse(&errand->reference, reference, err) < 0 ||
        registry_config_judge(policy, use, &errand->reference, &registry, err) < 0)
        return -1;
    errand->is_insecure = registry_config_is_insecure(policy, &registry);
    copy_field(&errand->logins, request.value, REGISTRY_FIELD_LOGINS);
    copy_field(&errand->manifest, request.value, REGISTRY_FIELD_MANIFEST);
    tunnel_init(&errand->tunnel, config, &registry);
    return (use == REGISTRY_PUSH ? registry_serve_push : registry_serve_pull)(errand, err);
}

void registry_serve(const struct config *config, struct stream *link)
{
    struct registry_errand errand = {.link = link};
    struct error err;

    link->deadline = NO_DEADLINE;
    if (serve(&errand, config, &err) < 0)
        registry_send_failure(link, &err);
    tunnel_close(&errand.tunnel);
    buffer_free(&errand.logins);
    buffer_free(&errand.manifest);
}
