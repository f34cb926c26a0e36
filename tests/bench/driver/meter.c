#include "meter.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/wait.h"

enum {
    IDLE_SLICE_MS = 100,
    IDLE_SLICES = 3, /* longer than the daemon puts off a refill */
    IDLE_BUSY_MS = 25,
    SETTLE_LIMIT_MS = 5000,
    STAT_IDLE_FIELD = 4,
};

static const char *const count_names[METER_COUNTS] = {
    [METER_CPU_MS] = "cpu_ms",
    [METER_PAGE_FAULTS] = "page_faults",
    [METER_CONTEXT_SWITCHES] = "context_switches",
    [METER_VM_EXITS] = "vm_exits",
    [METER_GUEST_FAULTS] = "guest_faults",
};

static char *exits_path;
static char *guest_faults_path;
static const char *current_row;
static struct buffer unwritten;

static char *find_label(const char *path, const char *label, struct buffer *text)
{
    struct error ignored;
    char *found = NULL;

    if (file_read(AT_FDCWD, path, MIB, text, &ignored) == 0)
        found = strstr(buffer_string(text), label);
    return found ? found + strlen(label) : NULL;
}

int64_t meter_read_number(const char *path, const char *label)
{
    AUTO_BUFFER struct buffer text = {0};
    const char *number = find_label(path, label, &text);

    return number ? strtoll(number, NULL, 10) : -1;
}

/* Since some fixed time. The kernel measures idleness exactly, and only samples the rest. */
static int64_t busy_ms(void)
{
    AUTO_BUFFER struct buffer text = {0};
    char *at = find_label("/proc/stat", "cpu ", &text);
    int64_t idle_ticks = 0;

    for (int field = 1; at && field <= STAT_IDLE_FIELD; field++)
        idle_ticks = strtoll(at, &at, 10);
    return clock_now_ms() * sysconf(_SC_NPROCESSORS_ONLN) -
           idle_ticks * MS_PER_S / sysconf(_SC_CLK_TCK);
}

static void read_counts(int64_t counts[METER_COUNTS])
{
    counts[METER_PAGE_FAULTS] = meter_read_number("/proc/vmstat", "\npgfault ");
    counts[METER_CONTEXT_SWITCHES] = meter_read_number("/proc/stat", "\nctxt ");
    counts[METER_VM_EXITS] = meter_read_number(exits_path, "");
    counts[METER_GUEST_FAULTS] = meter_read_number(guest_faults_path, "");
    counts[METER_CPU_MS] = busy_ms();
}

void meter_init(const char *debug_folder)
{
    exits_path = alloc_printf("%s/kvm/exits", debug_folder);
    guest_faults_path = alloc_printf("%s/kvm/pf_fixed", debug_folder);
}

void meter_begin_row(const char *row)
{
    current_row = row;
}

void meter_settle(void)
{
    int64_t deadline = clock_deadline(SETTLE_LIMIT_MS);
    int64_t before = busy_ms();

    for (int idle_slices = 0; idle_slices < IDLE_SLICES;) {
        if (clock_now_ms() > deadline) {
            meter_tell("unsettled", json_object_new_boolean(true));
            return;
        }
        wait_ms(IDLE_SLICE_MS);

        int64_t after = busy_ms();
        idle_slices = after - before <= IDLE_BUSY_MS ? idle_slices + 1 : 0;
        before = after;
    }
}

struct meter meter_start(void)
{
    struct meter meter;

    read_counts(meter.counts);
    meter.started_ns = clock_now_ns();
    return meter;
}

static void write_line(json_object *line)
{
    json_put_string(line, "row", current_row);
    buffer_printf(&unwritten, "%s\n", json_text(line));
    json_object_put(line);
}

static json_object *new_sample(const char *series, double value)
{
    json_object *sample = json_object_new_object();

    json_put_string(sample, "series", series);
    json_put(sample, "value", json_object_new_double(value));
    return sample;
}

void meter_stop(const struct meter *meter, const char *series, int64_t ended_ns)
{
    int64_t now[METER_COUNTS];

    read_counts(now);

    json_object *sample = new_sample(series, (double)(ended_ns - meter->started_ns) / NS_PER_MS);
    json_object *counts = json_put_object(sample, "counts");
    for (size_t i = 0; i < METER_COUNTS; i++)
        if (meter->counts[i] >= 0)
            json_put_int(counts, count_names[i], now[i] - meter->counts[i]);
    write_line(sample);
}

void meter_record(const char *series, double value)
{
    write_line(new_sample(series, value));
}

void meter_record_ns(const char *series, int64_t duration_ns)
{
    meter_record(series, (double)duration_ns / NS_PER_MS);
}

void meter_tell(const char *key, json_object *value)
{
    json_object *line = json_object_new_object();

    json_put(line, key, value);
    write_line(line);
}

void meter_flush(void)
{
    fputs(buffer_string(&unwritten), stdout);
    fflush(stdout);
    buffer_free(&unwritten);
}
