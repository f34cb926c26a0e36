#include "daemon/users/audit.h"

#include <arpa/inet.h>
#include <string.h>

#include "base/alloc.h"
#include "base/text.h"
#include "daemon/sandbox/sandbox.h"

enum {
    LONGEST_QUEUE = 8 * MIB,

    /* Of a member, as JSON. A whole record must fit one of the journal's datagrams. */
    LONGEST_MEMBER = 16 * KIB,
    COST_OF_VALUE = 4,
    COST_OF_ESCAPE = 6,

    TRAIL_MS = 60 * 1000,
    TRAIL_MAX_HOSTS = 1024,
    /* They cost a guest nothing, and could crowd the rest out of the log. */
    TRAIL_MAX_REFUSALS = 64,
};

bool audit_is_on(const struct daemon *daemon)
{
    return audit_config_is_on(&daemon->config->users.audit);
}

/* ---- Records */

json_object *audit_new_record(const char *action, const struct caller *caller,
                              const struct sandbox *sandbox)
{
    json_object *record = json_object_new_object();

    json_put_time(record, "time", clock_wall_ms());
    json_put_string(record, "action", action);
    if (caller) {
        json_put_int(record, "uid", caller->uid);
        json_put_string(record, "user", NULL); /* the broker knows the name */
        json_put_string(record, "owner", owner_text(caller->owner).text);
    }
    if (sandbox) {
        json_put_string(record, "owner", owner_text(sandbox->owner).text);
        json_put_string(record, "sandbox", sandbox->id.text);
    }
    return record;
}

struct budget {
    int64_t left;
    bool was_short;
};

static bool spend(struct budget *budget, int64_t cost)
{
    budget->left -= cost;
    budget->was_short |= budget->left < 0;
    return budget->left >= 0;
}

static json_object *abridge_text(json_object *value, struct budget *budget)
{
    const uint8_t *text = (const uint8_t *)json_object_get_string(value);
    size_t size = (size_t)json_object_get_string_len(value);
    struct bytes kept = {text, 0};

    while (kept.size < size && spend(budget, text[kept.size] < ' '             ? COST_OF_ESCAPE
                                             : strchr("\"\\", text[kept.size]) ? 2
                                                                               : 1))
        kept.size++;
    kept.size -= text_unfinished_utf8(kept);
    return json_new_text(kept);
}

static json_object *abridge(json_object *value, struct budget *budget)
{
    json_object *copy;

    switch (json_object_get_type(value)) {
    case json_type_string:
        return abridge_text(value, budget);
    case json_type_array:
        copy = json_object_new_array();
        for (size_t i = 0; i < json_length(value) && spend(budget, COST_OF_VALUE); i++)
            json_object_array_add(copy, abridge(json_object_array_get_idx(value, i), budget));
        return copy;
    case json_type_object:
        copy = json_object_new_object();
        json_object_object_foreach (value, key, member)
            if (spend(budget, COST_OF_VALUE + COST_OF_ESCAPE * (int64_t)strlen(key)))
                json_put(copy, key, abridge(member, budget));
        return copy;
    default:
        return json_object_get(value);
    }
}

static json_object *names_in(json_object *env)
{
    json_object *names = json_object_new_array();

    json_object_object_foreach (env, name, value) {
        (void)value;
        json_add_string(names, name);
    }
    return names;
}

static json_object *without_secrets(const char *key, json_object *value)
{
    bool is_object = json_object_is_type(value, json_type_object);

    if (strcmp(key, "env") == 0 && is_object)
        return names_in(value);
    if (strcmp(key, "stdin") == 0)
        return json_object_new_int64(json_object_get_string_len(value));
    if (strcmp(key, "image") != 0 || !is_object)
        return json_object_get(value);

    json_object *image = json_object_new_object();
    json_put_string(image, "name", json_get_string(value, "name"));
    json_put_string(image, "digest", json_get_string(value, "digest"));
    return image;
}

void audit_put_request(json_object *record, json_object *request)
{
    json_object *copy = json_put_object(record, "request");

    json_object_object_foreach (request, key, value) {
        AUTO_JSON json_object *harmless = value ? without_secrets(key, value) : NULL;
        struct budget budget = {.left = LONGEST_MEMBER};

        if (harmless)
            json_put(copy, strcmp(key, "stdin") == 0 ? "stdin_bytes" : key,
                     abridge(harmless, &budget));
        if (budget.was_short)
            json_put_bool(record, "truncated", true);
    }
}

/* ---- The queue */

static void append_line(struct buffer *lines, json_object *record)
{
    buffer_printf(lines, "%s\n", json_text(record));
    json_object_put(record);
}

/* The caller holds the lock. */
static void write_batch(struct daemon *daemon)
{
    struct audit_queue *queue = &daemon->audit;
    AUTO_BUFFER struct buffer lines = queue->lines;
    int64_t count = queue->count;
    int64_t lost = queue->lost;
    struct error err;

    queue->lines = (struct buffer){0};
    queue->count = queue->lost = 0;
    queue->batch++;
    if (lost > 0) {
        json_object *record = audit_new_record("lost", NULL, NULL);

        json_put_int(record, "count", lost);
        append_line(&lines, record);
    }
    if (outside_audit(&daemon->outside, buffer_bytes(&lines), &err) == 0)
        return;
    if (lost == 0)
        log_error("no command runs until the audit log can be written: %s", err.message);
    queue->lost += lost + count;
    queue->failed_batches = queue->batch;
}

void audit_flush(struct daemon *daemon)
{
    FIBER_LOCKED(&daemon->audit.writing);

    if (daemon->audit.count > 0)
        write_batch(daemon);
}

static bool enqueue(struct audit_queue *queue, json_object *record)
{
    if (queue->lines.size >= LONGEST_QUEUE) {
        json_object_put(record);
        queue->lost++;
        return false;
    }
    append_line(&queue->lines, record);
    queue->count++;
    return true;
}

int audit_write(struct daemon *daemon, json_object *record, struct error *err)
{
    struct audit_queue *queue = &daemon->audit;
    int64_t batch = queue->batch;

    if (enqueue(queue, record)) {
        FIBER_LOCKED(&queue->writing);

        if (queue->batch == batch)
            write_batch(daemon);
        if (queue->failed_batches <= batch)
            return 0;
    }
    return error_set(err, ERROR_UNAVAILABLE,
                     "the audit log cannot be written, so this was not done; tell the operator");
}

static void write_in_background(void *argument)
{
    struct daemon *daemon = argument;

    while (daemon->audit.count > 0)
        audit_flush(daemon);
    daemon->audit.has_writer = false;
}

void audit_note(struct daemon *daemon, json_object *record)
{
    if (!enqueue(&daemon->audit, record) || daemon->audit.has_writer)
        return;
    daemon->audit.has_writer = true;
    fiber_group_spawn(&daemon->chores, write_in_background, daemon);
}

/* ---- Hosts */

static void note_host(struct sandbox *sandbox, const struct egress_target *target,
                      const char *address, bool reached)
{
    struct audit_trail *trail = &sandbox->trail;

    if (!audit_is_on(sandbox->daemon))
        return;
    if (!trail->seen || clock_now_ms() - trail->began_ms >= TRAIL_MS) {
        json_cleanup(&trail->seen);
        *trail = (struct audit_trail){json_object_new_object(), clock_now_ms(), 0};
    }

    AUTO_FREE char *key = alloc_printf("%s %u %s %d", target->host.text, target->port,
                                       address ? address : "", reached);
    if (json_get_bool(trail->seen, key) || (!reached && trail->refusals == TRAIL_MAX_REFUSALS))
        return;
    trail->refusals += !reached;
    if (json_object_object_length(trail->seen) < TRAIL_MAX_HOSTS)
        json_put_bool(trail->seen, key, true);

    json_object *record = audit_new_record("connect", NULL, sandbox);
    json_put_string(record, "verdict", reached ? "allowed" : "denied");
    json_put_string(record, "host", target->host.text);
    json_put_int(record, "port", target->port);
    json_put_string(record, "address", address);
    audit_note(sandbox->daemon, record);
}

void audit_reached(struct sandbox *sandbox, const struct egress_target *target,
                   const struct egress_address *address)
{
    char text[INET6_ADDRSTRLEN];

    note_host(sandbox, target, address ? egress_address_format(address, text) : NULL, true);
}

void audit_refused(struct sandbox *sandbox, const struct egress_target *target)
{
    note_host(sandbox, target, NULL, false);
}
