#include "gateway/settings.h"

#include <string.h>

#include "base/alloc.h"
#include "base/wire.h"
#include "hutch/gateway_protocol.h"

enum {
    DEFAULT_EVENTS_PER_S = 100,
    MAX_EVENTS_PER_S = 1000000,
    MAX_RETIRED = 64,
};

static struct settings current = {.events_per_s = DEFAULT_EVENTS_PER_S};

/* The records of the last secrets to be replaced or taken away. A server may still echo them. */
static struct {
    struct buffer records[MAX_RETIRED];
    size_t next;
} retired;

const struct settings *settings_current(void)
{
    return &current;
}

static void settings_free(struct settings *settings)
{
    buffer_free(&settings->record);
    egress_policy_free(&settings->policy);
    free(settings->secrets);
    buffer_free(&settings->roots);
}

static int add_secret(struct settings *settings, struct bytes record, struct error *err)
{
    settings->secrets =
        alloc_resize(settings->secrets, settings->secret_count + 1, sizeof(*settings->secrets));
    return egress_secret_decode(&settings->secrets[settings->secret_count++], record, err);
}

static int parse(struct settings *settings, struct error *err)
{
    struct bytes record = buffer_bytes(&settings->record), rest = record;
    struct wire_field field;

    if (!wire_is_valid(record))
        return error_set(err, ERROR_INVALID, "the gateway's settings are cut short");
    while (wire_next(&rest, &field)) {
        if (field.tag == GATEWAY_SETTING_SECRET && add_secret(settings, field.value, err) < 0)
            return -1;
        if (field.tag == GATEWAY_SETTING_ROOTS) {
            buffer_append(&settings->roots, field.value.data, field.value.size);
            buffer_printf(&settings->roots, "\n");
        }
    }

    uint64_t connections = wire_u64(record, GATEWAY_SETTING_CONNECTIONS, 0);
    uint64_t events_per_s = wire_u64(record, GATEWAY_SETTING_EVENTS_PER_S, 0);
    settings->connections = MIN(connections ? connections : UINT64_MAX, GATEWAY_MAX_CONNECTIONS);
    settings->events_per_s =
        MIN(events_per_s ? events_per_s : DEFAULT_EVENTS_PER_S, MAX_EVENTS_PER_S);
    settings->bytes_per_s = wire_u64(record, GATEWAY_SETTING_BYTES_PER_S, 0);
    return egress_policy_decode(&settings->policy, wire_bytes(record, GATEWAY_SETTING_POLICY), err);
}

static bool has_secret_record(const struct settings *settings, struct bytes wanted)
{
    struct wire_field field;

    for (struct bytes rest = buffer_bytes(&settings->record); wire_next(&rest, &field);)
        if (field.tag == GATEWAY_SETTING_SECRET && bytes_equal(field.value, wanted))
            return true;
    return false;
}

static void retire_secrets(const struct settings *old, const struct settings *next)
{
    struct wire_field field;

    for (struct bytes rest = buffer_bytes(&old->record); wire_next(&rest, &field);) {
        if (field.tag != GATEWAY_SETTING_SECRET || has_secret_record(next, field.value))
            continue;

        struct buffer *slot = &retired.records[retired.next++ % MAX_RETIRED];
        slot->size = 0;
        buffer_append(slot, field.value.data, field.value.size);
    }
}

int settings_replace(struct bytes record, struct error *err)
{
    struct settings next = {0};

    buffer_append(&next.record, record.data, record.size);
    if (parse(&next, err) < 0) {
        settings_free(&next);
        return -1;
    }
    retire_secrets(&current, &next);
    settings_free(&current);
    current = next;
    return 0;
}

const struct egress_secret *settings_next_secret(const struct egress_target *target, size_t *index)
{
    while (*index < current.secret_count) {
        const struct egress_secret *secret = &current.secrets[(*index)++];

        if (egress_secret_is_for(secret, target))
            return secret;
    }
    return NULL;
}

bool settings_have_secret(const struct egress_target *target)
{
    size_t index = 0;

    return settings_next_secret(target, &index);
}

static void mask_if_bound(const struct egress_secret *secret, const struct egress_host *host,
                          struct mask *mask)
{
    AUTO_BUFFER struct buffer header = {0};
    struct egress_target bound;
    struct error err;

    if (egress_target_parse(&bound, secret->host, &err) < 0 ||
        !egress_host_equal(&bound.host, host))
        return;
    mask_add(mask, secret->value);
    if (secret->user) {
        egress_secret_header(secret, &header);

        char *encoded = strchr(buffer_string(&header), ' ') + 1;
        mask_add(mask, strsep(&encoded, "="));
    }
}

void settings_fill_mask(const struct egress_host *host, struct mask *mask)
{
    struct egress_secret secret;
    struct error err;

    for (size_t i = 0; i < current.secret_count; i++)
        mask_if_bound(&current.secrets[i], host, mask);
    for (size_t i = 0; i < MIN(retired.next, MAX_RETIRED); i++)
        if (egress_secret_decode(&secret, buffer_bytes(&retired.records[i]), &err) == 0)
            mask_if_bound(&secret, host, mask);
}
