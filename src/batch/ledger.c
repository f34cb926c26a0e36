#include "batch/ledger.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "batch/result.h"
#include "batch/scratch.h"

#define RESULT_START "{\"id\":"

int ledger_open(struct ledger *ledger, const char *path, struct error *err)
{
    struct stat ours, output;

    *ledger = (struct ledger){.path = path, .file = fopen(path, "a+e")};
    if (!ledger->file || fstat(fileno(ledger->file), &ours) < 0)
        return error_errno(err, "opening %s", path);
    if (!S_ISREG(ours.st_mode))
        return error_set(err, ERROR_INVALID, "%s is not a regular file", path);
    if (flock(fileno(ledger->file), LOCK_EX | LOCK_NB) < 0 && errno == EWOULDBLOCK)
        return error_set(err, ERROR_CONFLICT,
                         "another batch is using %s; give each run a file of its own", path);
    ledger->is_stdout = fstat(STDOUT_FILENO, &output) == 0 && output.st_dev == ours.st_dev &&
                        output.st_ino == ours.st_ino;
    return 0;
}

void ledger_close(struct ledger *ledger)
{
    scratch_close(&ledger->file);
}

static json_object *parse_result(struct bytes line, struct error *err)
{
    AUTO_JSON json_object *result = json_parse_object(line, err);

    if (result && (!result_name(result) || result_status(result) == JOB_STATUS_COUNT)) {
        error_set(err, ERROR_INVALID, "it is not a result, which has an \"id\" and a \"status\"");
        return NULL;
    }
    return TAKE(result);
}

static bool is_cut_short(struct bytes line)
{
    struct error ignored;
    AUTO_JSON json_object *whole = json_parse_object(line, &ignored);

    return !whole && line.data[line.size - 1] != '\n' &&
           memcmp(line.data, RESULT_START, MIN(line.size, strlen(RESULT_START))) == 0;
}

static int drop_tail(struct ledger *ledger, size_t size, struct error *err)
{
    if (ftruncate(fileno(ledger->file), ftello(ledger->file) - (off_t)size) < 0)
        return error_errno(err, "removing an unfinished line from %s", ledger->path);
    return 0;
}

int ledger_replay(struct ledger *ledger, struct job_file *jobs,
                  void (*recall)(void *context, json_object *result), void *context,
                  struct error *err)
{
    AUTO_FREE char *text = NULL;
    size_t capacity = 0;
    bool ends_in_newline = true;
    ssize_t size;

    for (size_t number = 1; (size = getline(&text, &capacity, ledger->file)) > 0; number++) {
        const struct bytes line = {(const uint8_t *)text, (size_t)size};
        bool is_blank = strspn(text, " \t\r\n") == line.size;
        AUTO_JSON json_object *result = is_blank ? NULL : parse_result(line, err);
        int struck = 0;

        if (!result && !is_blank)
            return is_cut_short(line) ? drop_tail(ledger, line.size, err)
                                      : error_wrap(err, "%s: line %zu", ledger->path, number);
        if (result && result_status(result) != JOB_ERROR)
            struck =
                job_file_strike(jobs, result_name(result), json_get_string(result, "digest"), err);
        if (struck < 0)
            return -1;
        if (struck > 0)
            recall(context, result);
        ends_in_newline = text[size - 1] == '\n';
    }
    if (ferror(ledger->file))
        return error_errno(err, "reading %s", ledger->path);
    return ends_in_newline ? 0 : ledger_append(ledger, bytes_of_string("\n"), err);
}

int ledger_append(struct ledger *ledger, struct bytes line, struct error *err)
{
    if (fd_write_all(fileno(ledger->file), line.data, line.size, err) < 0)
        return error_wrap(err, "adding to %s", ledger->path);
    return 0;
}
