#include "daemon/workspace/files.h"

#include "daemon/workspace/records.h"

static const char *const change_names[] = {
    [AGENT_CHANGE_CREATED] = "created",   [AGENT_CHANGE_MODIFIED] = "modified",
    [AGENT_CHANGE_REMOVED] = "removed",   [AGENT_CHANGE_MOVED_FROM] = "moved_from",
    [AGENT_CHANGE_MOVED_TO] = "moved_to", [AGENT_CHANGE_ATTRIBUTES] = "attributes",
    [AGENT_CHANGE_OVERFLOW] = "overflow",
};

static void put_if_set(struct buffer *record, enum agent_field tag, uint64_t value)
{
    if (value != FILE_UNSET)
        wire_put_u64(record, tag, value);
}

/* Opens a conversation and sends the request. */
static int ask(struct guest *guest, const struct workspace *workspace, enum agent_message type,
               const struct file_request *request, struct error *err)
{
    AUTO_BUFFER struct buffer record = {0};
    bool walks_a_tree = request->recursive || request->depth > 1 || type == AGENT_FILE_MOVE ||
                        type == AGENT_ARCHIVE_READ || type == AGENT_ARCHIVE_WRITE;

    wire_put_string(&record, AGENT_FIELD_PATH, request->path);
    wire_put_string(&record, AGENT_FIELD_CWD, guest_default_cwd(workspace->sandbox));
    wire_put_string(&record, AGENT_FIELD_USER, request->user);
    wire_put_string(&record, AGENT_FIELD_OWNER, request->owner);
    wire_put_string(&record, AGENT_FIELD_DESTINATION, request->destination);
    put_if_set(&record, AGENT_FIELD_MODE, request->mode);
    put_if_set(&record, AGENT_FIELD_OFFSET, request->offset);
    put_if_set(&record, AGENT_FIELD_LENGTH, request->length);
    workspace_put_nonzero(&record, AGENT_FIELD_DEPTH, request->depth);
    workspace_put_nonzero(&record, AGENT_FIELD_FROM_END, request->from_end);
    workspace_put_nonzero(&record, AGENT_FIELD_FROM_IMAGE, request->from_image);
    workspace_put_nonzero(&record, AGENT_FIELD_APPEND, request->append);
    workspace_put_nonzero(&record, AGENT_FIELD_RECURSIVE, request->recursive);
    workspace_put_nonzero(&record, AGENT_FIELD_FOLLOW, request->follow);

    if (workspace_open(workspace, guest, err) < 0)
        return -1;
    if (walks_a_tree)
        workspace_allow_silence(guest, WORKSPACE_TREE_MS);
    return guest_send(guest, type, buffer_bytes(&record), err);
}

static json_object *new_event(const struct file_request *request)
{
    json_object *event = json_object_new_object();

    json_put(event, "path", workspace_excerpt(request->path));
    if (request->destination)
        json_put(event, "destination", workspace_excerpt(request->destination));
    return event;
}

static void log_transfer(const struct workspace *workspace, const char *type,
                         const struct file_request *request, uint64_t size, bool complete)
{
    if (!complete && size == 0)
        return;

    json_object *event = new_event(request);
    json_put_int(event, "size_bytes", (int64_t)size);
    json_put_bool(event, "complete", complete);
    sandbox_event(workspace->sandbox, type, event);
}

/* A request that is answered with a file record. */
static json_object *ask_for_file(const struct workspace *workspace, enum agent_message type,
                                 const struct file_request *request, bool *created,
                                 struct error *err)
{
    AUTO_GUEST struct guest guest = {0};
    struct bytes record;

    if (ask(&guest, workspace, type, request, err) < 0 ||
        guest_expect(&guest, AGENT_DONE, &record, err) < 0)
        return NULL;
    if (created)
        *created = record_flag(record, AGENT_FIELD_CREATED);
    return record_file(record);
}

json_object *files_stat(const struct workspace *workspace, const struct file_request *request,
                        struct error *err)
{
    return ask_for_file(workspace, AGENT_FILE_STAT, request, NULL, err);
}

json_object *files_make_folder(const struct workspace *workspace,
                               const struct file_request *request, bool *created, struct error *err)
{
    return ask_for_file(workspace, AGENT_FILE_MAKE_FOLDER, request, created, err);
}

json_object *files_change(const struct workspace *workspace, const struct file_request *request,
                          struct error *err)
{
    return ask_for_file(workspace, AGENT_FILE_CHANGE, request, NULL, err);
}

json_object *files_move(const struct workspace *workspace, const struct file_request *request,
                        struct error *err)
{
    json_object *file = ask_for_file(workspace, AGENT_FILE_MOVE, request, NULL, err);

    if (file)
        sandbox_event(workspace->sandbox, "file_moved", new_event(request));
    return file;
}

int files_remove(const struct workspace *workspace, const struct file_request *request,
                 struct error *err)
{
    AUTO_GUEST struct guest guest = {0};

    if (ask(&guest, workspace, AGENT_FILE_REMOVE, request, err) < 0 ||
        guest_expect(&guest, AGENT_DONE, NULL, err) < 0)
        return -1;
    sandbox_event(workspace->sandbox, "file_removed", new_event(request));
    return 0;
}

json_object *files_list(const struct workspace *workspace, const struct file_request *request,
                        bool *truncated, struct error *err)
{
    AUTO_GUEST struct guest guest = {0};
    AUTO(listing_free) struct listing files = {0};
    struct wire_field frame;

    if (ask(&guest, workspace, AGENT_FILE_LIST, request, err) < 0)
        return NULL;
    do {
        if (guest_receive(&guest, &frame, err) < 0)
            return NULL;
    } while (frame.tag == AGENT_ITEM && listing_add(&files, record_file(frame.value)));
    *truncated = frame.tag == AGENT_ITEM;
    if (frame.tag == AGENT_DONE || *truncated)
        return listing_take(&files);
    workspace_protocol_error(err);
    return NULL;
}

static int on_data(void *context, const struct wire_field *frame, struct error *err)
{
    struct data_sink *sink = context;

    if (frame->tag != AGENT_DATA)
        return workspace_protocol_error(err);
    sink->total += frame->value.size;
    return sink->write(sink->context, frame->value, err);
}

static int download(const struct workspace *workspace, enum agent_message type,
                    const struct file_request *request, struct data_sink *sink, struct error *err)
{
    AUTO_GUEST struct guest guest = {0};
    struct bytes record;

    if (ask(&guest, workspace, type, request, err) < 0 ||
        guest_expect(&guest, AGENT_STARTED, &record, err) < 0)
        return -1;
    if (sink->begin &&
        sink->begin(sink->context, (uint64_t)record_number(record, AGENT_FIELD_SIZE), err) < 0)
        return -1;
    return workspace_receive(&guest, on_data, sink, NULL, err);
}

int files_read_quietly(const struct workspace *workspace, const struct file_request *request,
                       struct data_sink *sink, struct error *err)
{
    return download(workspace, AGENT_FILE_READ, request, sink, err);
}

int files_read(const struct workspace *workspace, const struct file_request *request,
               struct data_sink *sink, struct error *err)
{
    int result = download(workspace, AGENT_FILE_READ, request, sink, err);

    log_transfer(workspace, "file_read", request, sink->total, result == 0);
    return result;
}

int files_read_archive(const struct workspace *workspace, const struct file_request *request,
                       struct data_sink *sink, struct error *err)
{
    int result = download(workspace, AGENT_ARCHIVE_READ, request, sink, err);

    log_transfer(workspace, "archive_read", request, sink->total, result == 0);
    return result;
}

int files_read_root(const struct workspace *workspace, struct data_sink *sink, struct error *err)
{
    return download(workspace, AGENT_ROOT_READ, &FILE_REQUEST("/"), sink, err);
}

static int upload(struct guest *guest, const struct workspace *workspace, enum agent_message type,
                  const struct file_request *request, struct data_source *source,
                  struct bytes *answer, struct error *err)
{
    bool complete = ask(guest, workspace, type, request, err) == 0 &&
                    workspace_send_data(guest, source, err) == 0 &&
                    guest_expect(guest, AGENT_DONE, answer, err) == 0;

    log_transfer(workspace, type == AGENT_FILE_WRITE ? "file_written" : "archive_written", request,
                 source->total, complete);
    return complete ? 0 : -1;
}

json_object *files_write(const struct workspace *workspace, const struct file_request *request,
                         struct data_source *source, struct error *err)
{
    AUTO_GUEST struct guest guest = {0};
    struct bytes record;

    if (upload(&guest, workspace, AGENT_FILE_WRITE, request, source, &record, err) < 0)
        return NULL;
    return record_file(record);
}

int files_write_archive(const struct workspace *workspace, const struct file_request *request,
                        struct data_source *source, struct error *err)
{
    AUTO_GUEST struct guest guest = {0};

    return upload(&guest, workspace, AGENT_ARCHIVE_WRITE, request, source, NULL, err);
}

struct watch {
    watch_handler *handle;
    void *context;
};

static int on_change(void *context, const struct wire_field *frame, struct error *err)
{
    struct watch *watch = context;
    uint64_t change = wire_u64(frame->value, AGENT_FIELD_CHANGE, 0);
    const char *path = record_string(frame->value, AGENT_FIELD_PATH);

    if (frame->tag != AGENT_ITEM || change >= ARRAY_SIZE(change_names) || !change_names[change])
        return workspace_protocol_error(err);
    return watch->handle(watch->context, change_names[change], path ? path : "", err);
}

int files_watch(const struct workspace *workspace, const struct file_request *request,
                watch_handler *handle, void *context, struct error *err)
{
    AUTO_GUEST struct guest guest = {0};

    if (ask(&guest, workspace, AGENT_FILE_WATCH, request, err) < 0 ||
        guest_expect(&guest, AGENT_STARTED, NULL, err) < 0 ||
        handle(context, "started", NULL, err) < 0)
        return -1;
    workspace_allow(&guest, 0);
    return workspace_receive(&guest, on_change, &(struct watch){handle, context}, NULL, err);
}
