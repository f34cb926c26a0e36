/* Where a batch's results go: standard output, the files that were asked for, progress and a
 * summary.
 */
#pragma once

#include "base/fiber.h"
#include "batch/junit.h"
#include "batch/ledger.h"

/* Zeroed at first. The caller opens the JUnit report and the ledger, if they are wanted. */
struct batch_report {
    struct junit junit;
    struct ledger ledger;
    uint64_t total;
    uint64_t done;
    uint64_t recalled; /* of those done, by earlier runs */
    uint64_t counts[JOB_STATUS_COUNT];
    int64_t began_ms;
    struct fiber_lock printing;
};

/* Counts the result of an earlier run. */
void batch_report_recall(void *context, json_object *result);

void batch_report_begin(struct batch_report *report);
int batch_report_add(void *context, json_object *result, struct error *err);

/* `cause` says why some jobs have no result, if they have not. */
int batch_report_finish(struct batch_report *report, const char *cause, struct error *err);
void batch_report_close(struct batch_report *report);
