#include "daemon/api/idempotency.h"

#include <openssl/sha.h>
#include <string.h>

#include "base/alloc.h"
#include "base/text.h"
#include "daemon/api/exchange.h"
#include "daemon/api/limits.h"
#include "daemon/trim.h"

enum {
    TRIMS_PER_BUDGET = 8
};

static const char record_kind[] = "idempotency";

/* A key whose request is in flight. */
struct claim {
    owner_id owner;
    const char *key;
    char request[2 * SHA256_DIGEST_LENGTH + 1];
    LIST_ENTRY(claim) link;
};

static LIST_HEAD(, claim) claims;
static struct fiber_signal claim_released;

static bool is_claimed(const struct claim *wanted)
{
    const struct claim *claim;

    LIST_FOREACH (claim, &claims, link)
        if (claim->owner == wanted->owner && strcmp(claim->key, wanted->key) == 0)
            return true;
    return false;
}

static bool is_valid_key(const char *key)
{
    for (const char *at = key; *at; at++)
        if (*at < ' ' || *at > '~')
            return false;
    return *key && strlen(key) <= API_MAX_IDEMPOTENCY_KEY;
}

/* A registry's login is left out, or passwords could be tried against the stored digest. */
static void digest_request(const struct call *call, struct claim *claim)
{
    const struct http_head *head = &call->exchange->reader->head;
    AUTO_JSON json_object *body = json_object_new_object();
    AUTO_BUFFER struct buffer text = {0};
    uint8_t digest[SHA256_DIGEST_LENGTH];

    json_merge(body, call->body);
    json_object_object_del(body, "auth");
    buffer_printf(&text, "%s %s %s", head->method, head->target, json_text(body));
    SHA256(text.data, text.size, digest);
    text_hex(claim->request, (struct bytes){digest, sizeof(digest)});
}

static int replay(struct call *call, const struct claim *claim, json_object *first,
                  struct error *err)
{
    const char *request = json_get_string(first, "request");

    if (!request || strcmp(request, claim->request) != 0)
        return error_set(err, ERROR_CONFLICT,
                         "Idempotency-Key \"%s\" was used for another request; choose a new key",
                         claim->key);
    call_add_header(call, "Idempotent-Replayed", "true");
    call_reply(call, (int)json_get_int(first, "status"),
               json_object_get(json_get(first, "body", json_type_object)));
    return 1;
}

int idempotency_claim(struct call *call, struct error *err)
{
    const char *key = call_header(call, "Idempotency-Key");

    if (!key)
        return 0;
    if (!is_valid_key(key))
        return error_set(err, ERROR_INVALID,
                         "Idempotency-Key must be 1 to %d printable ASCII characters",
                         API_MAX_IDEMPOTENCY_KEY);

    AUTO_FREE struct claim *claim = NEW(struct claim);
    *claim = (struct claim){.owner = call->caller.owner, .key = key};
    digest_request(call, claim);
    while (is_claimed(claim))
        fiber_signal_wait(&claim_released, NO_DEADLINE);

    const struct record *first = store_record(call->daemon->store, record_kind, claim->owner, key);
    if (first)
        return replay(call, claim, first->value, err);
    LIST_INSERT_HEAD(&claims, claim, link);
    call->exchange->claim = TAKE(claim);

    /* A daemon that stops must not do the work and then leave without a record of it. */
    fiber_group_enter(&call->daemon->chores);
    return 0;
}

static uint64_t size_of(const struct record *record)
{
    return (uint64_t)json_get_int(record->value, "size");
}

static void forget_the_oldest(void *daemon)
{
    trim_records(((struct daemon *)daemon)->store, record_kind, API_IDEMPOTENCY_BYTES, size_of);
}

/* A trim looks at every record, so there is one only now and then. */
static void count_growth(struct daemon *daemon, size_t size)
{
    static size_t grown;

    if ((grown += size) < API_IDEMPOTENCY_BYTES / TRIMS_PER_BUDGET)
        return;
    grown = 0;
    fiber_group_spawn(&daemon->chores, forget_the_oldest, daemon);
}

void idempotency_remember(struct call *call, int status, json_object *body)
{
    const struct claim *claim = call->exchange->claim;
    AUTO_JSON json_object *value = json_object_new_object();
    struct record record = {
        .kind = record_kind,
        .owner = claim->owner,
        .key = claim->key,
        .value = value,
        .expires_ms = clock_wall_ms() + API_IDEMPOTENCY_S * MS_PER_S,
    };
    struct error err;

    json_put_string(value, "request", claim->request);
    json_put_int(value, "status", status);
    json_put(value, "body", json_object_get(body));

    size_t size = strlen(json_text(value));
    json_put_int(value, "size", (int64_t)size);
    count_growth(call->daemon, size);

    /* The work is done, so its reply must go out whatever happens here. */
    if (store_record_put(call->daemon->store, &record, &err) < 0)
        log_warning("remembering an Idempotency-Key: %s", err.message);
    idempotency_release(call);
}

void idempotency_release(struct call *call)
{
    AUTO_FREE struct claim *claim = TAKE(call->exchange->claim);

    if (!claim)
        return;
    LIST_REMOVE(claim, link);
    fiber_signal_raise(&claim_released);
    fiber_group_leave(&call->daemon->chores);
}
