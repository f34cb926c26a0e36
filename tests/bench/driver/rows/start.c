/* From asking for a sandbox to its first output. */
#include "base/alloc.h"
#include "rows.h"

enum {
    USUAL_POOL_SIZE = 2,
    SAMPLES_PER_BURST = 10,
    SUSTAINED_CLIENTS = 4,
};

/* A NULL series warms the platform up. */
static int time_start(struct platform *platform, const char *series, struct error *err)
{
    int64_t answered_ns;

    if (platform->prepare(platform, err) < 0)
        return -1;

    struct meter meter = meter_start();
    AUTO_BOX struct box *box = box_create(platform, err);
    if (!box || box_answer(box, &answered_ns, err) < 0)
        return -1;
    if (series)
        meter_stop(&meter, series, answered_ns);
    return 0;
}

static int warm_up(const struct field *field, struct error *err)
{
    for (size_t i = 0; i < field->count; i++)
        if (time_start(field->each[i], NULL, err) < 0)
            return -1;
    return 0;
}

/* Platforms take turns, so that a drift in the host's speed touches all of them alike. */
static int time_round(const struct field *field, size_t round, struct error *err)
{
    for (size_t i = 0; i < field->count; i++) {
        struct platform *platform = field->each[i];

        if (round % platform->stride == 0 && time_start(platform, platform->name, err) < 0)
            return -1;
    }
    return 0;
}

static int time_burst(struct platform *platform, size_t size, struct error *err)
{
    AUTO_FREE char *series = alloc_printf("%s burst", platform->name);
    AUTO_FREE int64_t *answered_ns = alloc_array(size, sizeof(*answered_ns));
    AUTO_BOXES struct boxes boxes = boxes_new(size);

    if (platform->prepare(platform, err) < 0)
        return -1;

    int64_t started_ns = clock_now_ns();
    if (boxes_answer(&boxes, platform, answered_ns, err) < 0)
        return -1;
    for (size_t i = 0; i < size; i++)
        meter_record_ns(series, answered_ns[i] - started_ns);
    return 0;
}

static size_t count_bursts(const struct bench *bench)
{
    return bench->size ? howmany(bench->samples, SAMPLES_PER_BURST) : 0;
}

static int time_bursts(const struct bench *bench, const struct field *field, struct error *err)
{
    for (size_t round = 0; round < count_bursts(bench); round++)
        for (size_t i = 0; i < field->count; i++)
            if (round % field->each[i]->stride == 0 &&
                time_burst(field->each[i], bench->size, err) < 0)
                return -1;
    return 0;
}

static int time_command(struct box *box, struct error *err)
{
    int64_t answered_ns;

    if (box->platform->prepare(box->platform, err) < 0)
        return -1;

    struct meter meter = meter_start();
    if (box_answer(box, &answered_ns, err) < 0)
        return -1;
    meter_stop(&meter, "in use", answered_ns);
    return 0;
}

int row_hit(const struct bench *bench, struct error *err)
{
    AUTO_BOX struct box *used = box_create(&bench->hutch->platform, err);
    int64_t ignored, hits_before, hits_after;

    if (!used || box_answer(used, &ignored, err) < 0 ||
        hutch_resize_pool(bench->hutch, USUAL_POOL_SIZE, err) < 0 ||
        warm_up(&bench->containers, err) < 0 ||
        hutch_count_hits(bench->hutch, &hits_before, err) < 0)
        return -1;
    for (size_t round = 0; round < bench->samples; round++)
        if (time_command(used, err) < 0 || time_round(&bench->containers, round, err) < 0)
            return -1;
    if (hutch_resize_pool(bench->hutch, bench->size, err) < 0 ||
        time_bursts(bench, &bench->containers, err) < 0 ||
        hutch_count_hits(bench->hutch, &hits_after, err) < 0)
        return -1;
    if ((size_t)(hits_after - hits_before) != bench->samples + count_bursts(bench) * bench->size)
        return error_set(err, ERROR_INTERNAL, "some sandboxes did not come from the pool");
    return 0;
}

static int time_hits(const struct bench *bench, const struct field *field, struct error *err)
{
    int64_t hits_before, hits_after;

    if (hutch_resize_pool(bench->hutch, bench->size, err) < 0 || warm_up(field, err) < 0 ||
        hutch_count_hits(bench->hutch, &hits_before, err) < 0)
        return -1;
    for (size_t round = 0; round < bench->samples; round++)
        if (time_round(field, round, err) < 0)
            return -1;
    if (hutch_count_hits(bench->hutch, &hits_after, err) < 0)
        return -1;
    if ((size_t)(hits_after - hits_before) != bench->samples)
        return error_set(err, ERROR_INTERNAL, "some sandboxes did not come from the pool");
    return hutch_resize_pool(bench->hutch, 0, err);
}

int row_static(const struct bench *bench, struct error *err)
{
    json_object *crun = json_get(bench->static_image, "crun", json_type_object);
    struct field field = {{&bench->hutch->platform}, 1};
    const char *usual_image = bench->hutch->image;

    if (crun)
        field.each[field.count++] = container_open(crun);
    bench->hutch->image = json_get_string(bench->static_image, "image");

    int result = time_hits(bench, &field, err);
    bench->hutch->image = usual_image;
    return result;
}

int row_miss(const struct bench *bench, struct error *err)
{
    if (hutch_resize_pool(bench->hutch, 0, err) < 0 || warm_up(&bench->microvms, err) < 0)
        return -1;
    for (size_t round = 0; round < bench->samples; round++)
        if (time_round(&bench->microvms, round, err) < 0)
            return -1;
    return time_bursts(bench, &bench->microvms, err);
}

static int live_briefly(void *platform, size_t index, struct error *err)
{
    AUTO_BOX struct box *box = box_create(platform, err);
    int64_t ignored;

    (void)index;
    return box ? box_answer(box, &ignored, err) : -1;
}

/* `head_start` were made before the clock began, and are not counted. */
static int measure_rate(struct platform *platform, size_t count, size_t head_start,
                        struct error *err)
{
    if (platform->prepare(platform, err) < 0)
        return -1;

    int64_t started_ms = clock_now_ms();
    if (box_jobs(live_briefly, platform, head_start + count, SUSTAINED_CLIENTS, err) < 0)
        return -1;
    meter_record(platform->name, (double)count * MS_PER_S / (double)(clock_now_ms() - started_ms));
    return 0;
}

static int measure_peers_rates(const struct field *field, size_t count, struct error *err)
{
    for (size_t i = 1; i < field->count; i++)
        if (measure_rate(field->each[i], howmany(count, field->each[i]->stride), 0, err) < 0)
            return -1;
    return 0;
}

int row_sustained(const struct bench *bench, struct error *err)
{
    if (hutch_resize_pool(bench->hutch, USUAL_POOL_SIZE, err) < 0)
        return -1;
    for (size_t round = 0; round < bench->samples; round++)
        if (measure_rate(&bench->hutch->platform, bench->size, USUAL_POOL_SIZE, err) < 0 ||
            measure_peers_rates(&bench->microvms, bench->size, err) < 0 ||
            measure_peers_rates(&bench->containers, bench->size, err) < 0)
            return -1;
    return 0;
}
