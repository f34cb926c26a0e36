/*
 * The benchmark's driver. It runs on the same host as the daemon and its peers, takes a plan as
 * JSON from tests/bench/host.py, and prints samples (meter.h). A row that fails says why, and the
 * next one runs.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <time.h>
#include <unistd.h>

#include "base/fiber.h"
#include "rows/rows.h"

static const struct {
    const char *name;
    row_function *measure;
} rows[] = {
    {"hit", row_hit},           {"miss", row_miss},     {"sustained", row_sustained},
    {"fork", row_fork},         {"fan", row_fan},       {"checkpoint", row_checkpoint},
    {"pause", row_pause},       {"memory", row_memory}, {"scale", row_scale},
    {"transfer", row_transfer}, {"native", row_native}, {"gateway", row_gateway},
    {"batch", row_batch},       {"static", row_static},
};

static void describe_host(void)
{
    json_object *host = json_object_new_object();
    struct timespec tick;
    struct utsname system;

    uname(&system);
    clock_getres(CLOCK_MONOTONIC_COARSE, &tick);
    json_put_string(host, "kernel", system.release);
    json_put_int(host, "hz", NS_PER_MS * MS_PER_S / tick.tv_nsec);
    json_put_int(host, "cpus", sysconf(_SC_NPROCESSORS_ONLN));
    json_put_int(host, "memory_mib",
                 meter_read_number("/proc/meminfo", "MemTotal:") / (int64_t)KIB);
    meter_tell("host", host);
}

static void end_row(int result, const struct error *err)
{
    if (result < 0)
        meter_tell("error", json_new_text(bytes_of_string(err->message)));
    meter_tell("done", json_object_new_boolean(true));
    meter_flush();
}

static void enter(struct field *field, struct platform *platform)
{
    if (platform && field->count < BENCH_MAX_PLATFORMS)
        field->each[field->count++] = platform;
}

static void open_platforms(struct bench *bench, json_object *plan)
{
    json_object *containers = json_get(plan, "containers", json_type_array);
    const char *folder = json_get_string(plan, "firecracker");
    struct error err;

    bench->hutch = hutch_open(json_get_string(plan, "socket"), json_get_string(plan, "state"));
    enter(&bench->microvms, &bench->hutch->platform);
    enter(&bench->containers, &bench->hutch->platform);
    for (size_t i = 0; i < json_length(containers); i++)
        enter(&bench->containers, container_open(json_object_array_get_idx(containers, i)));
    if (!folder)
        return;

    meter_begin_row("Firecracker's template");
    struct platform *firecracker = firecracker_open(folder, bench->hutch, &err);
    enter(&bench->microvms, firecracker);
    end_row(firecracker ? 0 : -1, &err);
}

static int measure_row(struct bench *bench, json_object *order, struct error *err)
{
    const char *name = json_get_string(order, "name");

    meter_begin_row(name);
    bench->samples = (size_t)json_get_int(order, "samples");
    bench->size = (size_t)json_get_int(order, "size");
    for (size_t i = 0; i < ARRAY_SIZE(rows); i++)
        if (strcmp(rows[i].name, name) == 0)
            return rows[i].measure(bench, err);
    return error_set(err, ERROR_NOT_FOUND, "the driver has no such row");
}

static void follow_plan(void *plan)
{
    json_object *orders = json_get(plan, "rows", json_type_array);
    struct bench bench = {
        .folder = json_get_string(plan, "folder"),
        .vmm_path = json_get_string(plan, "vmm"),
        .gateway_path = json_get_string(plan, "gateway"),
        .native_guest_path = json_get_string(plan, "native_guest"),
        .static_image = json_get(plan, "static", json_type_object),
        .batch = json_get(plan, "batch", json_type_object),
    };
    struct error err;

    meter_init(json_get_string(plan, "debugfs"));
    describe_host();
    open_platforms(&bench, plan);
    for (size_t i = 0; i < json_length(orders); i++)
        end_row(measure_row(&bench, json_object_array_get_idx(orders, i), &err), &err);
}

int main(int argc, char **argv)
{
    struct error err;
    AUTO_JSON json_object *plan =
        argc == 2 ? json_parse_object(bytes_of_string(argv[1]), &err) : NULL;

    if (!plan) {
        fputs("This is the benchmark's driver; run \"make bench\"\n", stderr);
        return EXIT_FAILURE;
    }
    umask(0); /* Firecracker runs as another user, below a folder that only root can enter */
    fiber_run(follow_plan, plan);
    return EXIT_SUCCESS;
}
