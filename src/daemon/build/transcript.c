#include "daemon/build/transcript.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/alloc.h"
#include "base/text.h"

#define CACHED_MARK "--> Using cache "
#define ERROR_MARK "Error: "
#define STEP_ERROR_MARK "building at STEP \""
#define RUNTIME_MARK "while running runtime: "

enum {
    LONGEST_LINE = 16 * KIB,
    LONGEST_COMPLAINT = 64 * KIB,
    LONGEST_MARK = 64,
    QUOTED_STEP_LENGTH = 200,
};

json_object *build_event(const char *type)
{
    json_object *event = json_object_new_object();

    json_put_string(event, "type", type);
    return event;
}

/* ---- Steps. Their lines come straight after what was printed, even in the middle of a line. */

/* What the line starts with that comes after the latest step: "[1/2] STEP 3/", say. */
static void next_mark(const struct transcript *transcript, char mark[LONGEST_MARK])
{
    size_t stages = json_length(transcript->stages);
    bool stage_is_over = transcript->number >= transcript->count;
    uint64_t stage = transcript->stage + stage_is_over;
    int length = stages > 1 ? sprintf(mark, "[%" PRIu64 "/%zu] ", MIN(stage, stages), stages) : 0;

    if (stage > stages)
        sprintf(mark + length, "COMMIT\n");
    else
        sprintf(mark + length, "STEP %" PRIu64 "/", stage_is_over ? 1 : transcript->number + 1);
}

/* ONBUILD's instructions come between the FROM and the plan's, and have Buildah's own text. */
static json_object *describe_step(const struct transcript *transcript, const char *text)
{
    json_object *steps = json_object_array_get_idx(transcript->stages, transcript->stage - 1);
    uint64_t triggers = transcript->count - MIN(transcript->count, json_length(steps));
    uint64_t index = transcript->number - 1 - MIN(transcript->number - 1, triggers);
    bool is_trigger = transcript->number > 1 && index == 0;
    json_object *written = is_trigger ? NULL : json_object_array_get_idx(steps, index);
    uint64_t number = transcript->number;
    uint64_t count = transcript->count;

    if (!written && !is_trigger)
        return NULL;
    for (size_t i = 0; i < MIN(json_length(steps), transcript->count); i++) {
        bool is_added = !json_object_array_get_idx(steps, i);

        number -= is_added && i < index;
        count -= is_added;
    }

    json_object *event = build_event("step");
    json_put_int(event, "stage", (int64_t)transcript->stage);
    json_put_int(event, "stages", (int64_t)json_length(transcript->stages));
    json_put_int(event, "number", (int64_t)number);
    json_put_int(event, "count", (int64_t)count);
    json_put(event, "line", json_object_get(json_get(written, "line", json_type_int)));
    json_put_string(event, "instruction", written ? json_get_string(written, "text") : text);
    return event;
}

/* `rest` follows the mark: "5: RUN make". */
static int begin_step(struct transcript *transcript, char *rest, struct error *err)
{
    bool stage_is_over = transcript->number >= transcript->count;
    uint64_t count = strtoull(rest, &rest, 10);

    transcript->stage += stage_is_over;
    transcript->number = stage_is_over ? 1 : transcript->number + 1;
    transcript->count = MAX(MIN(count, UINT16_MAX), transcript->number);
    transcript->complaint.size = 0;
    rest[strcspn(rest, "\n")] = '\0';

    json_object *event = describe_step(transcript, rest + strspn(rest, ": "));
    transcript->is_added = !event;
    transcript->is_new = transcript->number > 1;
    if (!event)
        return 0;
    transcript->steps_run += transcript->is_new;
    json_object_put(transcript->step);
    transcript->step = json_object_get(event);
    return transcript->listen(transcript->context, event, err);
}

static int report_cached(struct transcript *transcript, struct error *err)
{
    if (transcript->is_added)
        return 0;
    transcript->steps_run--;
    transcript->steps_cached++;
    return transcript->listen(transcript->context, build_event("cached"), err);
}

/* ---- Lines */

static int report_output(struct transcript *transcript, struct bytes text, struct error *err)
{
    if (text.size == 0)
        return 0;

    json_object *event = build_event("output");
    json_put(event, "text", json_new_text(text));
    return transcript->listen(transcript->context, event, err);
}

static void note_complaint(struct transcript *transcript, const char *line)
{
    struct buffer *complaint = &transcript->complaint;
    const char *start = strstr(line, ERROR_MARK STEP_ERROR_MARK);

    if (start || text_starts_with(line, ERROR_MARK)) {
        complaint->size = 0;
        buffer_printf(complaint, "%s", (start ? start : line) + strlen(ERROR_MARK));
    } else if (complaint->size > 0 && complaint->size < LONGEST_COMPLAINT) {
        buffer_printf(complaint, "%s", line);
    }
}

/* Returns where in the line the next step's begins, or NULL; and sets `*rest` to past its mark. */
static char *find_mark(struct transcript *transcript, char **rest)
{
    char mark[LONGEST_MARK];

    next_mark(transcript, mark);

    char *found =
        memmem(buffer_string(&transcript->line), transcript->line.size, mark, strlen(mark));
    *rest = found ? found + strlen(mark) : NULL;
    return found;
}

static int take_line(struct transcript *transcript, struct error *err)
{
    struct buffer *line = &transcript->line;
    bool is_new = transcript->is_new;
    char *rest;
    char *mark = find_mark(transcript, &rest);

    transcript->is_new = false;
    if (is_new && text_starts_with(buffer_string(line), CACHED_MARK))
        return report_cached(transcript, err);
    if (!mark) {
        note_complaint(transcript, buffer_string(line));
        return report_output(transcript, buffer_bytes(line), err);
    }

    size_t before = (size_t)(mark - (char *)line->data);
    *mark = '\n';
    if (report_output(transcript, (struct bytes){line->data, before + (before > 0)}, err) < 0)
        return -1;
    return rest[-1] == '\n' ? 0 : begin_step(transcript, rest, err);
}

/* Keeps what may be the start of a mark. Of a step's own line, the first part is enough. */
static int take_part_of_line(struct transcript *transcript, struct error *err)
{
    struct buffer *line = &transcript->line;
    char *rest;
    const char *mark = find_mark(transcript, &rest);
    struct bytes part = {line->data,
                         mark ? (size_t)(mark - (char *)line->data) : line->size - LONGEST_MARK};

    part.size -= mark ? 0 : text_unfinished_utf8(part);
    transcript->is_new = false;
    note_complaint(transcript, buffer_string(line));
    if (report_output(transcript, part, err) < 0)
        return -1;
    buffer_consume(line, part.size);
    line->size = MIN(line->size, LONGEST_LINE / 2);
    return 0;
}

int transcript_feed(struct transcript *transcript, struct bytes data, struct error *err)
{
    while (data.size > 0) {
        size_t most = MIN(data.size, LONGEST_LINE);
        const uint8_t *end = memchr(data.data, '\n', most);
        size_t size = end ? (size_t)(end + 1 - data.data) : most;

        buffer_append(&transcript->line, data.data, size);
        data = (struct bytes){data.data + size, data.size - size};
        if (end) {
            if (take_line(transcript, err) < 0)
                return -1;
            transcript->line.size = 0;
        } else if (transcript->line.size >= LONGEST_LINE &&
                   take_part_of_line(transcript, err) < 0) {
            return -1;
        }
    }
    return 0;
}

int transcript_finish(struct transcript *transcript, struct error *err)
{
    return transcript->line.size > 0 ? transcript_feed(transcript, bytes_of_string("\n"), err) : 0;
}

/* ---- Failures */

/* Of `building at STEP "RUN false": while running runtime: exit status 1`, only the end is news. */
static const char *own_reason(struct transcript *transcript)
{
    char *complaint = buffer_string(&transcript->complaint);
    const char *reason = strstr(complaint, RUNTIME_MARK);

    if (reason)
        reason += strlen(RUNTIME_MARK);
    else if (text_starts_with(complaint, STEP_ERROR_MARK) && (reason = strstr(complaint, "\": ")))
        reason += strlen("\": ");
    else
        reason = complaint;
    return *reason ? reason : "Buildah gave no reason";
}

int transcript_blame(struct transcript *transcript, enum error_code code, const char *reason,
                     struct error *err)
{
    json_object *step = transcript->step;
    AUTO_BUFFER struct buffer place = {0};

    reason = reason ? reason : own_reason(transcript);

    int length = (int)strcspn(reason, "\n");
    if (!step)
        return error_set(err, code, "the build failed: %.*s", length, reason);
    if (json_length(transcript->stages) > 1)
        buffer_printf(&place, " of stage %" PRId64, json_get_int(step, "stage"));
    if (json_get_int(step, "line") > 0)
        buffer_printf(&place, ", line %" PRId64, json_get_int(step, "line"));

    const char *instruction = json_get_string(step, "instruction");
    return error_set(err, code, "step %" PRId64 "/%" PRId64 "%s (%.*s%s) failed: %.*s",
                     json_get_int(step, "number"), json_get_int(step, "count"),
                     buffer_string(&place), QUOTED_STEP_LENGTH, instruction,
                     strlen(instruction) > QUOTED_STEP_LENGTH ? "..." : "", length, reason);
}

void transcript_free(struct transcript *transcript)
{
    json_cleanup(&transcript->step);
    buffer_free(&transcript->line);
    buffer_free(&transcript->complaint);
}
