/* Many sandboxes at once. */
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "rows.h"

/* Returns once it listens. With no interval, an idle server never wakes. */
#define SERVER_SCRIPT                                                                              \
    "import http.server, os\n"                                                                     \
    "server = http.server.HTTPServer(('127.0.0.1', 8000), http.server.SimpleHTTPRequestHandler)\n" \
    "if os.fork() == 0:\n"                                                                         \
    "    server.serve_forever(poll_interval=None)\n"
#define SERVER_REQUEST "GET / HTTP/1.0\r\n\r\n"
#define SERVER_REPLY "HTTP/1.0 200"

enum {
    SERVER_PORT = 8000,
    FEW_PER_MANY = 10,
};

struct usage {
    int64_t held_kib;   /* all that cannot be dropped, in the kernel or outside it */
    int64_t cached_kib; /* of files */
};

/* Free pages that wait on the CPUs' own lists. MemFree leaves them out, and they can be many. */
static int64_t listed_free_kib(void)
{
    AUTO_BUFFER struct buffer zones = {0};
    struct error ignored;
    int64_t pages = 0;

    file_read(AT_FDCWD, "/proc/zoneinfo", 16 * MIB, &zones, &ignored);
    for (char *at = buffer_string(&zones); (at = strstr(at, " count:"));)
        pages += strtoll(at + strlen(" count:"), &at, 10);
    return pages * getpagesize() / (int64_t)KIB;
}

static struct usage measure_usage(void)
{
    const char *path = "/proc/meminfo";

    meter_settle();

    int64_t cached =
        meter_read_number(path, "Active(file):") + meter_read_number(path, "Inactive(file):");
    int64_t used = meter_read_number(path, "MemTotal:") - meter_read_number(path, "MemFree:");
    return (struct usage){used - listed_free_kib() - cached, cached};
}

/* A cache that grew counts against the sandboxes, and one that shrank does not count for them. */
static void record_growth(const char *series, struct usage before, size_t count)
{
    struct usage after = measure_usage();
    int64_t kib = after.held_kib - before.held_kib + MAX(after.cached_kib - before.cached_kib, 0);

    meter_record(series, (double)kib / KIB / (double)count);
}

static int start_and_answer(struct hutch *hutch, struct box **box, int64_t *answered_ns,
                            struct error *err)
{
    *box = box_create(&hutch->platform, err);
    return *box ? box_answer(*box, answered_ns, err) : -1;
}

static int weigh_idle(const struct bench *bench, struct error *err)
{
    AUTO_BOXES struct boxes boxes = boxes_new(bench->size);
    AUTO_BOX struct box *first = NULL;
    int64_t ignored;

    /* It brings what all of them share into the cache. */
    if (start_and_answer(bench->hutch, &first, &ignored, err) < 0)
        return -1;

    struct usage before = measure_usage();
    for (size_t i = 0; i < boxes.count; i++)
        if (start_and_answer(bench->hutch, &boxes.each[i], &ignored, err) < 0)
            return -1;
    record_growth("idle", before, boxes.count);
    return 0;
}

static int fetch_page(struct hutch *hutch, struct box *box, struct error *err)
{
    AUTO(stream_close) struct stream stream = STREAM_CLOSED;
    ssize_t size;

    if (client_open_port(hutch_client(hutch), hutch_id(box), SERVER_PORT, &stream, err) < 0 ||
        stream_write(&stream, SERVER_REQUEST, strlen(SERVER_REQUEST), err) < 0)
        return -1;
    while ((size = stream_fill(&stream, err)) > 0)
        continue;
    if (size < 0)
        return -1;

    struct bytes reply = stream_buffered(&stream);
    reply.size = MIN(reply.size, strlen(SERVER_REPLY));
    if (!bytes_equal(reply, bytes_of_string(SERVER_REPLY)))
        return error_set(err, ERROR_INTERNAL, "the server in %s did not answer", hutch_id(box));
    return 0;
}

static int weigh_clones(const struct bench *bench, const char *checkpoint, struct error *err)
{
    AUTO_BOXES struct boxes boxes = boxes_new(bench->size);
    struct usage before = measure_usage();

    for (size_t i = 0; i < boxes.count; i++)
        if (!(boxes.each[i] = hutch_create(bench->hutch, 0, checkpoint, err)))
            return -1;
    record_growth("server", before, boxes.count);
    for (size_t i = 0; i < boxes.count; i++)
        if (fetch_page(bench->hutch, boxes.each[i], err) < 0)
            return -1;
    record_growth("served", before, boxes.count);
    return 0;
}

static int weigh_servers(const struct bench *bench, struct error *err)
{
    struct hutch *hutch = bench->hutch;
    AUTO_BOX struct box *origin = box_create(&hutch->platform, err);

    if (!origin || box_run(origin, ARGV("python3", "-c", (SERVER_SCRIPT)), NULL, err) < 0 ||
        fetch_page(hutch, origin, err) < 0)
        return -1;

    AUTO_JSON json_object *checkpoint = client_call(
        hutch_client(hutch), err, NULL, "POST /v1/sandboxes/%s/checkpoints", hutch_id(origin));
    const char *id = json_get_string(checkpoint, "id");
    if (!checkpoint || weigh_clones(bench, id, err) < 0)
        return -1;

    AUTO_JSON json_object *removed =
        client_call(hutch_client(hutch), err, NULL, "DELETE /v1/checkpoints/%s", id);
    return removed ? 0 : -1;
}

int row_memory(const struct bench *bench, struct error *err)
{
    if (hutch_resize_pool(bench->hutch, 0, err) < 0)
        return -1;
    for (size_t round = 0; round < bench->samples; round++)
        if (weigh_idle(bench, err) < 0 || weigh_servers(bench, err) < 0)
            return -1;
    return 0;
}

static int time_lists(const struct bench *bench, const char *level, struct error *err)
{
    AUTO_FREE char *page_series = alloc_printf("page %s", level);
    AUTO_FREE char *all_series = alloc_printf("all %s", level);
    const long long few = (long long)howmany(bench->size, FEW_PER_MANY);

    for (size_t i = 0; i < bench->samples; i++) {
        struct client *client = hutch_client(bench->hutch);
        int64_t started_ns = clock_now_ns();
        AUTO_JSON json_object *page =
            client_call(client, err, NULL, "GET /v1/sandboxes?limit=%lld", few);
        int64_t paged_ns = clock_now_ns();
        AUTO_JSON json_object *all =
            page ? client_list(client, err, "sandboxes", "GET /v1/sandboxes") : NULL;

        if (!all)
            return -1;
        meter_record_ns(all_series, clock_now_ns() - paged_ns);
        meter_record_ns(page_series, paged_ns - started_ns);
    }
    return 0;
}

/* The last creates before `to` are timed. All are back to back. */
static int grow(const struct bench *bench, struct boxes *boxes, size_t from, size_t to,
                const char *level, struct error *err)
{
    AUTO_FREE char *series = alloc_printf("create %s", level);

    for (size_t i = from; i < to; i++) {
        int64_t started_ns = clock_now_ns();
        int64_t answered_ns;

        if (start_and_answer(bench->hutch, &boxes->each[i], &answered_ns, err) < 0)
            return error_wrap(err, "sandbox %zu", i + 1);
        if (to - i <= bench->samples)
            meter_record_ns(series, answered_ns - started_ns);
    }
    meter_settle();
    return time_lists(bench, level, err);
}

int row_scale(const struct bench *bench, struct error *err)
{
    AUTO_BOXES struct boxes boxes = boxes_new(bench->size);
    const size_t few = howmany(bench->size, FEW_PER_MANY);
    size_t silent = 0;
    int64_t ignored;

    if (hutch_resize_pool(bench->hutch, 0, err) < 0 ||
        grow(bench, &boxes, 0, few, "few", err) < 0 ||
        grow(bench, &boxes, few, boxes.count, "many", err) < 0)
        return -1;
    for (size_t i = 0; i < boxes.count; i++)
        silent += box_answer(boxes.each[i], &ignored, err) < 0;
    meter_record("silent", (double)silent);
    return 0;
}
