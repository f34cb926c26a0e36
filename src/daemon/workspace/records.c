#include "daemon/workspace/records.h"

#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/wire.h"
#include "daemon/workspace/limits.h"
#include "http/url.h"

#define LARGEST_EXACT ((UINT64_C(1) << 53) - 1)
#define LATEST_TIME_MS INT64_C(253402300799999) /* RFC 3339 ends with the year 9999 */

enum {
    LONGEST_STRING = 64 * KIB,
    MAX_ARGUMENTS = 4096,
    LARGEST_EXIT_CODE = 255,
};

int64_t record_number(struct bytes record, enum agent_field tag)
{
    return (int64_t)MIN(wire_u64(record, tag, 0), LARGEST_EXACT);
}

bool record_flag(struct bytes record, enum agent_field tag)
{
    return wire_u64(record, tag, 0) != 0;
}

const char *record_string(struct bytes record, enum agent_field tag)
{
    struct bytes value = wire_bytes(record, tag);

    return value.size <= LONGEST_STRING ? wire_as_string(value) : NULL;
}

static const char *string_or_empty(struct bytes record, enum agent_field tag)
{
    const char *text = record_string(record, tag);

    return text ? text : "";
}

/* A time before 1970 arrives as a huge number. */
static void put_time(json_object *object, const char *key, struct bytes record,
                     enum agent_field tag)
{
    int64_t wall_ms = (int64_t)wire_u64(record, tag, 0);
    char text[CLOCK_TEXT_SIZE];

    json_put_string(object, key, clock_format(MIN(MAX(wall_ms, 0), LATEST_TIME_MS), text));
}

struct process_end record_process_end(struct bytes record)
{
    int signal = (int)MIN(record_number(record, AGENT_FIELD_SIGNAL), LARGEST_SIGNAL);
    uint64_t code = wire_u64(record, AGENT_FIELD_EXIT_CODE, LARGEST_EXIT_CODE);

    return (struct process_end){
        .exit_code = signal ? SIGNAL_EXIT_BASE + signal : (int)MIN(code, LARGEST_EXIT_CODE),
        .signal = signal,
        .timed_out = record_flag(record, AGENT_FIELD_TIMED_OUT),
        .oom_killed = record_flag(record, AGENT_FIELD_OOM_KILLED),
        .disk_full = record_flag(record, AGENT_FIELD_DISK_FULL),
        .duration_ms = record_number(record, AGENT_FIELD_DURATION_MS),
    };
}

void record_put_process_end(json_object *object, const struct process_end *end)
{
    json_put_int(object, "exit_code", end->exit_code);
    json_put(object, "signal", end->signal ? json_object_new_int(end->signal) : NULL);
    json_put_bool(object, "timed_out", end->timed_out);
    json_put_bool(object, "oom_killed", end->oom_killed);
    json_put_bool(object, "disk_full", end->disk_full);
    json_put_int(object, "duration_ms", end->duration_ms);
}

static json_object *arguments_of(struct bytes record)
{
    json_object *list = NULL;
    struct wire_field field;

    while (wire_next(&record, &field) && json_length(list) < MAX_ARGUMENTS) {
        const char *text = wire_as_string(field.value);

        if (field.tag != AGENT_FIELD_ARGUMENT || !text)
            continue;
        list = list ? list : json_object_new_array();
        json_object_array_add(list, json_new_text(bytes_of_string(text)));
    }
    return list;
}

static json_object *terminal_of(struct bytes record)
{
    if (!record_flag(record, AGENT_FIELD_ROWS))
        return NULL;

    json_object *terminal = json_object_new_object();
    json_put_int(terminal, "rows", MIN(record_number(record, AGENT_FIELD_ROWS), UINT16_MAX));
    json_put_int(terminal, "columns",
                 MAX(MIN(record_number(record, AGENT_FIELD_COLUMNS), UINT16_MAX), 1));
    return terminal;
}

json_object *record_process(struct bytes record)
{
    json_object *process = json_object_new_object();
    struct process_end end = record_process_end(record);
    bool running = record_flag(record, AGENT_FIELD_RUNNING);

    json_put_int(process, "id", record_number(record, AGENT_FIELD_PROCESS));
    json_put_int(process, "pid", record_number(record, AGENT_FIELD_PID));
    json_put_string(process, "command", record_string(record, AGENT_FIELD_COMMAND));
    json_put(process, "argv", arguments_of(record));
    json_put_string(process, "cwd", string_or_empty(record, AGENT_FIELD_CWD));
    json_put_string(process, "user", string_or_empty(record, AGENT_FIELD_USER));
    json_put(process, "terminal", terminal_of(record));
    json_put_bool(process, "running", running);
    record_put_process_end(process, &end);
    if (running)
        json_put(process, "exit_code", NULL);
    put_time(process, "started_at", record, AGENT_FIELD_STARTED_MS);
    json_put_int(process, "stdout_bytes", record_number(record, AGENT_FIELD_STDOUT_SIZE));
    json_put_int(process, "stderr_bytes", record_number(record, AGENT_FIELD_STDERR_SIZE));
    return process;
}

void record_put_path(json_object *object, const char *path)
{
    AUTO_BUFFER struct buffer encoded = {0};

    url_encode_path(&encoded, bytes_of_string(path));
    json_put_string(object, "path", path);
    json_put_string(object, "path_encoded", buffer_string(&encoded));
}

const char *record_file_type(uint64_t mode)
{
    return S_ISREG(mode)   ? "file"
           : S_ISDIR(mode) ? "directory"
           : S_ISLNK(mode) ? "symlink"
                           : "other";
}

json_object *record_file(struct bytes record)
{
    json_object *file = json_object_new_object();
    const char *path = string_or_empty(record, AGENT_FIELD_PATH);
    const char *slash = strrchr(path, '/');
    uint64_t mode = wire_u64(record, AGENT_FIELD_MODE, 0);
    char octal[sizeof("7777")];

    snprintf(octal, sizeof(octal), "%04o", (unsigned)(mode & ALLPERMS));
    record_put_path(file, path);
    json_put_string(file, "name", slash && slash[1] ? slash + 1 : path);
    json_put_string(file, "type", record_file_type(mode));
    json_put_int(file, "size_bytes", record_number(record, AGENT_FIELD_SIZE));
    json_put_string(file, "mode", octal);
    json_put_int(file, "uid", record_number(record, AGENT_FIELD_UID));
    json_put_int(file, "gid", record_number(record, AGENT_FIELD_GID));
    json_put_optional(file, "user", record_string(record, AGENT_FIELD_USER_NAME));
    json_put_optional(file, "group", record_string(record, AGENT_FIELD_GROUP_NAME));
    put_time(file, "modified_at", record, AGENT_FIELD_MODIFIED_MS);
    json_put_string(file, "link_target", record_string(record, AGENT_FIELD_LINK_TARGET));
    return file;
}

bool listing_add(struct listing *listing, json_object *item)
{
    const char *text = json_text(item);
    size_t length = strlen(text);
    bool fits = listing->text.size + length < WORKSPACE_MAX_LISTING;

    if (fits) {
        buffer_append(&listing->text, listing->text.size ? "," : "[", 1);
        buffer_append(&listing->text, text, length);
    }
    json_object_put(item);
    return fits;
}

json_object *listing_take(struct listing *listing)
{
    json_object *array = json_object_new_array();

    if (listing->text.size > 0) {
        buffer_append(&listing->text, "]", 1);
        json_object_set_serializer(array, json_object_userdata_to_json_string,
                                   buffer_string(&listing->text), json_object_free_userdata);
        listing->text = (struct buffer){0};
    }
    return array;
}

void listing_free(struct listing *listing)
{
    buffer_free(&listing->text);
}
