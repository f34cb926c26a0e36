#include "e2b/control/metrics.h"

#include <string.h>

#include "base/alloc.h"
#include "base/id.h"
#include "base/text.h"
#include "e2b/router.h"

enum {
    SAMPLE_EVERY_MS = 5000,
    KEPT_SAMPLES = 720,
    SHORTEST_INTERVAL_MS = 100,
    PATIENCE_MS = 30 * 1000,
};

struct sample {
    int64_t wall_ms;
    double cpu_percent;
    int64_t memory_used, memory_total, disk_used, disk_total;
};

struct history {
    struct id sandbox;
    int64_t read_ms; /* when `cpu_ms` was; 0 before the first time */
    int64_t cpu_ms;
    struct sample *samples;
    size_t count;
    LIST_ENTRY(history) link;
};

/* An entry may be removed at any wait. */
static LIST_HEAD(, history) histories;

static struct history *history_of(const char *sandbox)
{
    struct history *history;

    LIST_FOREACH (history, &histories, link)
        if (strcmp(history->sandbox.text, sandbox) == 0)
            return history;
    history = NEW(struct history);
    TEXT_COPY(history->sandbox.text, sandbox);
    LIST_INSERT_HEAD(&histories, history, link);
    return history;
}

static void add_sample(struct history *history, struct sample sample)
{
    if (history->count == KEPT_SAMPLES)
        memmove(history->samples, history->samples + 1, --history->count * sizeof(sample));
    else
        history->samples = alloc_resize(history->samples, history->count + 1, sizeof(sample));
    history->samples[history->count++] = sample;
}

/* The first reading is only what the next is compared with. */
static int measure(struct client *client, const struct e2b_box *box, struct error *err)
{
    AUTO_JSON json_object *stats =
        client_call(client, err, NULL, "GET /v1/sandboxes/%s/stats", box->id);
    json_object *guest = json_get(stats, "guest", json_type_object);

    if (!guest)
        return stats ? 0 : -1;

    struct history *history = history_of(box->id);
    int64_t elapsed_ms = clock_now_ms() - history->read_ms;
    double share = (double)(json_get_int(guest, "cpu_ms") - history->cpu_ms) /
                   (double)MAX(elapsed_ms * json_get_int(box->view, "cpus"), 1);

    if (history->read_ms != 0)
        add_sample(history, (struct sample){
                                .wall_ms = clock_wall_ms(),
                                .cpu_percent = 100 * MIN(MAX(share, 0), 1),
                                .memory_used = json_get_int(guest, "memory_used_bytes"),
                                .memory_total = json_get_int(guest, "memory_total_bytes"),
                                .disk_used = json_get_int(guest, "disk_used_bytes"),
                                .disk_total = json_get_int(guest, "disk_total_bytes"),
                            });
    history->read_ms = clock_now_ms();
    history->cpu_ms = json_get_int(guest, "cpu_ms");
    return 0;
}

static void forget_all_but(json_object *views, int64_t listed_ms)
{
    AUTO_JSON json_object *alive = json_object_new_object();

    for (size_t i = 0; i < json_length(views); i++)
        json_put_bool(alive, json_get_string(json_object_array_get_idx(views, i), "id"), true);
    for (struct history *history = LIST_FIRST(&histories), *next; history; history = next) {
        next = LIST_NEXT(history, link);
        if (json_get_bool(alive, history->sandbox.text) || history->read_ms >= listed_ms)
            continue;
        LIST_REMOVE(history, link);
        free(history->samples);
        free(history);
    }
}

void e2b_metrics_collect(void *server)
{
    AUTO(client_close)
    struct client client = client_at(((const struct e2b_server *)server)->socket_path);

    for (struct error ignored;; wait_ms(SAMPLE_EVERY_MS)) {
        int64_t listed_ms = clock_now_ms();

        client.deadline = clock_deadline(PATIENCE_MS);

        AUTO_JSON json_object *views = e2b_box_list(&client, &ignored);
        if (views)
            forget_all_but(views, listed_ms);
        for (size_t i = 0; i < json_length(views); i++) {
            AUTO_BOX struct e2b_box box = {0};

            client.deadline = clock_deadline(PATIENCE_MS);
            if (!e2b_box_adopt(&box, json_object_array_get_idx(views, i)))
                continue;
            e2b_box_restore_timeout(&box, &client);
            if (e2b_box_is(&box, "running"))
                measure(&client, &box, &ignored);
        }
    }
}

static json_object *describe_sample(const struct sample *sample, const struct e2b_box *box)
{
    json_object *view = json_object_new_object();

    json_put_time(view, "timestamp", sample->wall_ms);
    json_put_int(view, "timestampUnix", sample->wall_ms / MS_PER_S);
    json_put_int(view, "cpuCount", json_get_int(box->view, "cpus"));
    json_put(view, "cpuUsedPct", json_object_new_double(sample->cpu_percent));
    json_put_int(view, "memUsed", sample->memory_used);
    json_put_int(view, "memTotal", sample->memory_total);
    json_put_int(view, "memCache", 0);
    json_put_int(view, "diskUsed", sample->disk_used);
    json_put_int(view, "diskTotal", sample->disk_total);
    return view;
}

static int get_metrics(struct e2b_call *call, struct error *err)
{
    uint64_t start_s = 0, end_s = UINT64_MAX;

    if (e2b_call_query_number(call, "start", &start_s, err) < 0 ||
        e2b_call_query_number(call, "end", &end_s, err) < 0)
        return -1;
    for (int readings = 0; readings < 2 && history_of(call->box.id)->count == 0; readings++) {
        wait_ms(SHORTEST_INTERVAL_MS);
        if (measure(call->client, &call->box, err) < 0)
            return -1;
    }

    const struct history *history = history_of(call->box.id);
    json_object *reply = json_object_new_array();
    for (size_t i = 0; i < history->count; i++) {
        uint64_t taken_s = (uint64_t)(history->samples[i].wall_ms / MS_PER_S);

        if (taken_s >= start_s && taken_s <= end_s)
            json_object_array_add(reply, describe_sample(&history->samples[i], &call->box));
    }
    return e2b_reply(call, 200, reply, err);
}

const struct e2b_route e2b_metrics_routes[] = {
    {"GET", "/sandboxes/*/metrics", get_metrics, E2B_REST, E2B_SANDBOX},
    {0},
};
