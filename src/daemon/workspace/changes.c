#include "daemon/workspace/changes.h"

#include <string.h>

#include "base/alloc.h"
#include "base/text.h"
#include "daemon/workspace/records.h"

enum {
    MAX_CHANGES = 200000,
    MAX_STORAGE = 64 * MIB,
};

const char *changes_relative_path(const char *root, const char *path)
{
    size_t length = strcmp(root, "/") == 0 ? 0 : strlen(root);

    if (!text_starts_with(path, root) || (path[length] != '/' && path[length] != '\0'))
        return NULL;
    return path + length + (path[length] == '/');
}

static int compare_paths(const void *one, const void *other)
{
    return strcmp(((const struct change *)one)->path, ((const struct change *)other)->path);
}

static void sort_items(void *argument)
{
    struct changes *changes = argument;
    struct bytes rest = buffer_bytes(&changes->storage);
    struct wire_field item;
    size_t unique = 0;

    changes->items = alloc_array(changes->count + 1, sizeof(*changes->items));
    for (size_t i = 0; wire_next(&rest, &item); i++)
        changes->items[i] = (struct change){
            .path = record_string(item.value, AGENT_FIELD_PATH),
            .original = wire_bytes(item.value, AGENT_FIELD_ORIGINAL),
            .current = wire_bytes(item.value, AGENT_FIELD_CURRENT),
        };
    qsort(changes->items, changes->count, sizeof(*changes->items), compare_paths);
    for (size_t i = 0; i < changes->count; i++)
        if (unique == 0 || compare_paths(&changes->items[unique - 1], &changes->items[i]) != 0)
            changes->items[unique++] = changes->items[i];
    changes->count = unique;
}

static int gather(struct guest *guest, const char *root, struct changes *changes, struct error *err)
{
    struct wire_field frame;

    while (guest_receive(guest, &frame, err) == 0) {
        const char *path = record_string(frame.value, AGENT_FIELD_PATH);

        if (frame.tag == AGENT_DONE)
            return 0;
        if (frame.tag != AGENT_ITEM || !path || !changes_relative_path(root, path))
            return workspace_protocol_error(err);
        changes->truncated =
            changes->count == MAX_CHANGES ||
            changes->storage.size + WIRE_HEADER_SIZE + frame.value.size > MAX_STORAGE;
        if (changes->truncated)
            return 0;
        wire_put(&changes->storage, frame.tag, frame.value.data, frame.value.size);
        changes->count++;
    }
    return -1;
}

int changes_read(const struct workspace *workspace, const char *root, struct changes *changes,
                 struct error *err)
{
    AUTO_GUEST struct guest guest = {0};
    AUTO_BUFFER struct buffer request = {0};

    wire_put_string(&request, AGENT_FIELD_PATH, root);
    if (workspace_open(workspace, &guest, err) < 0)
        return -1;
    workspace_allow_silence(&guest, WORKSPACE_TREE_MS);
    if (guest_send(&guest, AGENT_CHANGES, buffer_bytes(&request), err) < 0 ||
        gather(&guest, root, changes, err) < 0)
        return -1;
    fiber_offload(sort_items, changes);
    return 0;
}

void changes_free(struct changes *changes)
{
    free(changes->items);
    buffer_free(&changes->storage);
}
