#include "batch/job_file.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/text.h"
#include "batch/scratch.h"

#define UTF8_BOM "\xef\xbb\xbf"

enum {
    LONGEST_LINE = 64 * MIB,
    PIECE_SIZE = 32 * KIB,
    MOST_COMPLAINTS = 20,
};

struct copying {
    FILE *out;
    uint64_t lines; /* that have been begun */
    size_t line_size;
    bool after_return;
};

/* CRLF and CR become LF. JSON allows neither within a string. */
static int copy_piece(struct copying *copying, struct bytes piece, struct error *err)
{
    for (size_t i = 0; i < piece.size; i++) {
        uint8_t byte = piece.data[i];
        bool ends_line = byte == '\r' || byte == '\n';

        if (byte != '\n' || !copying->after_return) {
            putc_unlocked(ends_line ? '\n' : byte, copying->out);
            copying->lines += ends_line;
        }
        copying->after_return = byte == '\r';
        copying->line_size = ends_line ? 0 : copying->line_size + 1;
        if (copying->line_size > LONGEST_LINE)
            return error_set(err, ERROR_TOO_LARGE,
                             "line %" PRIu64 " is longer than %d MiB; bring large files in with "
                             "--copy",
                             copying->lines, (int)(LONGEST_LINE / MIB));
    }
    return 0;
}

static int make_copy(struct job_file *file, int fd, struct error *err)
{
    struct copying copying = {.out = file->copy = scratch_open(err), .lines = 1};
    uint8_t piece[PIECE_SIZE];
    ssize_t size;

    if (!file->copy)
        return -1;
    while ((size = TEMP_FAILURE_RETRY(read(fd, piece, sizeof(piece)))) > 0)
        if (copy_piece(&copying, (struct bytes){piece, (size_t)size}, err) < 0)
            return -1;
    if (size < 0)
        return error_errno(err, "reading it");
    if (scratch_rewind(file->copy, err) < 0)
        return -1;
    return roster_open(&file->roster, copying.lines, err);
}

/* Passes over blank lines. Returns 1, or 0 at the end. */
static int read_line(struct job_file *file, struct bytes *line, struct error *err)
{
    ssize_t size;

    while ((size = getline(&file->line, &file->line_capacity, file->copy)) >= 0) {
        /* Files that were joined have a mark wherever each began. */
        size_t start = text_starts_with(file->line, UTF8_BOM) ? strlen(UTF8_BOM) : 0;

        file->line_number++;
        if (start + strspn(file->line + start, " \t\n") < (size_t)size) {
            *line = (struct bytes){(const uint8_t *)file->line, (size_t)size};
            return 1;
        }
    }
    return ferror(file->copy) ? error_errno(err, "reading a temporary file") : 0;
}

/* Mistakes that would otherwise be reported, obscurely, on every line. */
static int check_form(const char *first_line, struct error *err)
{
    if (text_starts_with(first_line, "\xff\xfe") || text_starts_with(first_line, "\xfe\xff"))
        return error_set(err, ERROR_INVALID, "it is UTF-16 text; save it as UTF-8");
    first_line += strspn(first_line, UTF8_BOM " \t");
    if (*first_line == '[')
        return error_set(err, ERROR_INVALID,
                         "it is a JSON array, not one job a line; \"jq -c '.[]'\" converts it");
    if (strcmp(first_line, "{\n") == 0)
        return error_set(err, ERROR_INVALID,
                         "a job is spread over several lines; \"jq -c .\" puts each on one");
    return 0;
}

/* A fault of the line is ERROR_INVALID. */
static int enrol(struct job_file *file, struct bytes line, bool ours, struct error *err)
{
    AUTO_JOB struct job job = {0};
    struct roster_entry entry;

    if (job_parse(&job, line, err) < 0 || roster_find(&file->roster, job.name, &entry, err) < 0)
        return -1;
    if (entry.line != 0)
        return error_set(err, ERROR_INVALID, "line %" PRIu64 " already has the id \"%.200s\"",
                         entry.line, job.name);
    entry.line = file->line_number;
    entry.pending = ours;
    TEXT_COPY(entry.digest, job.digest);
    file->count += ours;
    file->code_count += ours && job.code;
    return roster_put(&file->roster, &entry, err);
}

static int check_lines(struct job_file *file, struct error *err)
{
    uint64_t seen = 0;
    uint64_t bad = 0;
    struct bytes line;
    int more;

    for (; (more = read_line(file, &line, err)) > 0; seen++) {
        if (seen == 0 && check_form(file->line, err) < 0)
            return -1;
        if (enrol(file, line, seen % file->shard_count == file->shard, err) == 0)
            continue;
        if (err->code != ERROR_INVALID)
            return -1;
        if (bad++ < MOST_COMPLAINTS)
            file->on_bad_line(file->context, file->line_number, err->message);
    }
    if (more < 0)
        return -1;
    if (bad > 0)
        return error_set(err, ERROR_INVALID, "%" PRIu64 " bad line%s; no job was run", bad,
                         bad == 1 ? "" : "s");
    return seen > 0 ? 0 : error_set(err, ERROR_INVALID, "it holds no jobs");
}

int job_file_load(struct job_file *file, int fd, struct error *err)
{
    if (make_copy(file, fd, err) < 0 || check_lines(file, err) < 0)
        return -1;
    file->line_number = 0;
    return scratch_rewind(file->copy, err);
}

void job_file_close(struct job_file *file)
{
    roster_close(&file->roster);
    scratch_close(&file->copy);
    free(TAKE(file->line));
}

int job_file_strike(struct job_file *file, const char *id, const char *digest, struct error *err)
{
    struct roster_entry entry;

    if (roster_find(&file->roster, id, &entry, err) < 0)
        return -1;
    if (!entry.pending || (digest && strcmp(digest, entry.digest) != 0))
        return 0;
    entry.pending = false;
    return roster_put(&file->roster, &entry, err) < 0 ? -1 : 1;
}

int job_file_next(struct job_file *file, struct job *job, struct error *err)
{
    struct roster_entry entry;
    struct bytes line;
    int more;

    while ((more = read_line(file, &line, err)) > 0) {
        if (job_parse(job, line, err) < 0 || roster_find(&file->roster, job->name, &entry, err) < 0)
            return -1;
        if (entry.pending)
            break;
        job_free(job);
    }
    return more;
}
