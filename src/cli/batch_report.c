#include "cli/batch_report.h"

#include <inttypes.h>
#include <unistd.h>

#include "base/alloc.h"
#include "cli/interrupt.h"
#include "cli/output.h"
#include "cli/progress.h"
#include "cli/units.h"

enum {
    FEWEST_FOR_AN_ESTIMATE = 10
};

static const char *const verbs[JOB_STATUS_COUNT] = {
    [JOB_PASSED] = "passed",       [JOB_FAILED] = "failed",
    [JOB_TIMED_OUT] = "timed out", [JOB_OOM_KILLED] = "ran out of memory",
    [JOB_CRASHED] = "crashed",     [JOB_ERROR] = "could not be run",
};

static void count(struct batch_report *report, json_object *result)
{
    report->done++;
    report->counts[result_status(result)]++;
    if (report->junit.file)
        junit_add(&report->junit, result);
}

void batch_report_recall(void *context, json_object *result)
{
    struct batch_report *report = context;

    report->recalled++;
    count(report, result);
}

static void show_progress(const struct batch_report *report)
{
    uint64_t run = report->done - report->recalled;
    uint64_t unpassed = report->done - report->counts[JOB_PASSED];
    uint64_t elapsed_ms = (uint64_t)(clock_now_ms() - report->began_ms);
    AUTO_BUFFER struct buffer label = {0};

    buffer_printf(&label, "%" PRIu64 " of %" PRIu64 " jobs done", report->done, report->total);
    if (unpassed > 0)
        buffer_printf(&label, ", %" PRIu64 " not passed", unpassed);
    if (run >= FEWEST_FOR_AN_ESTIMATE)
        buffer_printf(
            &label, ", about %s left",
            units_duration((int64_t)((report->total - report->done) * elapsed_ms / run)).text);
    progress_relabel(buffer_string(&label));
}

void batch_report_begin(struct batch_report *report)
{
    report->began_ms = clock_now_ms();
    progress_begin("running the jobs");
    show_progress(report);
}

static void note_unpassed(json_object *result)
{
    const char *checkpoint = json_get_string(result, "checkpoint");
    AUTO_BUFFER struct buffer why = {0};

    result_explain(result, &why);
    if (checkpoint)
        buffer_printf(&why, "; for a shell in it: hutch run --from %s -it -- sh", checkpoint);
    output_note("job \"%s\" %s: %s", result_name(result), verbs[result_status(result)],
                buffer_string(&why));
}

int batch_report_add(void *context, json_object *result, struct error *err)
{
    struct batch_report *report = context;
    AUTO_BUFFER struct buffer line = {0};
    FIBER_LOCKED(&report->printing);

    output_append_json(&line, json_text(result));
    buffer_append(&line, "\n", 1);
    count(report, result);
    progress_erase();
    if ((report->ledger.file && ledger_append(&report->ledger, buffer_bytes(&line), err) < 0) ||
        (!report->ledger.is_stdout && output_raw(STDOUT_FILENO, buffer_bytes(&line), err) < 0)) {
        interrupt_raise(); /* the results of the jobs in flight would be lost too */
        return -1;
    }
    if (result_status(result) != JOB_PASSED)
        note_unpassed(result);
    show_progress(report);
    return 0;
}

static void summarise(const struct batch_report *report)
{
    uint64_t run = report->done - report->recalled;
    int64_t now_ms = clock_now_ms();
    int64_t elapsed_ms = MAX(now_ms - report->began_ms, 1);
    AUTO_BUFFER struct buffer line = {0};

    buffer_printf(&line, "%" PRIu64 " job%s: %" PRIu64 " passed", report->total,
                  report->total == 1 ? "" : "s", report->counts[JOB_PASSED]);
    for (enum job_status status = JOB_FAILED; status < JOB_STATUS_COUNT; status++)
        if (report->counts[status] > 0)
            buffer_printf(&line, ", %" PRIu64 " %s", report->counts[status], verbs[status]);
    if (report->done < report->total)
        buffer_printf(&line, ", %" PRIu64 " left to run", report->total - report->done);
    if (report->recalled > 0)
        buffer_printf(&line, "; %" PRIu64 " from earlier runs", report->recalled);
    if (run > 0)
        buffer_printf(&line, "; %" PRIu64 " in %s, %.1f a second", run,
                      units_duration(elapsed_ms).text, (double)run * MS_PER_S / (double)elapsed_ms);
    output_note("%s", buffer_string(&line));
}

int batch_report_finish(struct batch_report *report, const char *cause, struct error *err)
{
    AUTO_FREE char *unfinished = NULL;

    progress_end();
    summarise(report);
    if (report->done < report->total)
        unfinished = alloc_printf("%" PRIu64 " of the jobs were not run: %s",
                                  report->total - report->done, cause);
    return report->junit.file ? junit_finish(&report->junit, unfinished, err) : 0;
}

void batch_report_close(struct batch_report *report)
{
    junit_close(&report->junit);
    ledger_close(&report->ledger);
}
