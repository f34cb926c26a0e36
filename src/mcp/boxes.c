#include "mcp/boxes.h"

#include <stdio.h>
#include <string.h>

#include "base/alloc.h"
#include "base/text.h"

/* The daemon knows a passing checkpoint as "mcp-LEASE-NUMBER". */
#define CHECKPOINT_PREFIX "mcp-"

enum {
    MOST_CHECKPOINTS = 256,
    LONGEST_CHECKPOINT_NAME = 64,
    CLOSING_TIMEOUT_MS = 30 * 1000,
};

static struct box *add(struct boxes *boxes, const char *id)
{
    struct box *box = NEW(struct box);

    if (TAILQ_EMPTY(&boxes->all))
        TEXT_COPY(box->name, MAIN_BOX);
    else
        snprintf(box->name, sizeof(box->name), "fork-%u", ++boxes->forks_made);
    box->id = alloc_string(id);
    TAILQ_INSERT_TAIL(&boxes->all, box, link);
    return box;
}

static bool is_main(const struct boxes *boxes, const struct box *box)
{
    return box == TAILQ_FIRST(&boxes->all);
}

static void list_add(struct buffer *list, const char *name)
{
    buffer_printf(list, "%s%s", list->size > 0 ? ", " : "", name);
}

void boxes_init(struct boxes *boxes)
{
    TAILQ_INIT(&boxes->all);
    add(boxes, NULL);
    boxes->checkpoints = json_object_new_object();
}

/* ---- Cleaning up */

static bool is_passing(const char *checkpoint)
{
    const size_t id_length = 20;

    if (!checkpoint || !text_starts_with(checkpoint, CHECKPOINT_PREFIX))
        return false;

    const char *lease = checkpoint + strlen(CHECKPOINT_PREFIX);
    return strspn(lease, "0123456789abcdef") == id_length && lease[id_length] == '-';
}

static bool is_in_use(const char *checkpoint, json_object *sandboxes)
{
    for (size_t i = 0; i < json_length(sandboxes); i++) {
        const char *lease = json_get_string(json_object_array_get_idx(sandboxes, i), "lease");

        if (lease && text_starts_with(checkpoint + strlen(CHECKPOINT_PREFIX), lease))
            return true;
    }
    return false;
}

/* No lease covers checkpoints, so those of a server that was killed wait for the next one. */
static void sweep_checkpoints(struct client *client)
{
    struct error ignored;
    AUTO_JSON json_object *all =
        client_list(client, &ignored, "checkpoints", "GET /v1/checkpoints");
    AUTO_JSON json_object *sandboxes = NULL;

    for (size_t i = 0; i < json_length(all); i++) {
        json_object *checkpoint = json_object_array_get_idx(all, i);
        const char *name = json_get_string(checkpoint, "name");

        if (!is_passing(name))
            continue;
        if (!sandboxes)
            sandboxes = client_list(client, &ignored, "sandboxes", "GET /v1/sandboxes");
        if (sandboxes && !is_in_use(name, sandboxes))
            json_object_put(client_call(client, &ignored, NULL, "DELETE /v1/checkpoints/%s",
                                        json_get_string(checkpoint, "id")));
    }
}

void boxes_close(struct boxes *boxes)
{
    struct error ignored;

    boxes->client->deadline = clock_deadline(CLOSING_TIMEOUT_MS);
    for (struct box *box = TAILQ_FIRST(&boxes->all); box; box = TAILQ_NEXT(box, link))
        if (box->id && !(is_main(boxes, box) && boxes->borrows_main))
            json_object_put(
                client_call(boxes->client, &ignored, NULL, "DELETE /v1/sandboxes/%s", box->id));
    if (boxes->checkpoints_made > 0)
        sweep_checkpoints(boxes->client);
    for (struct box *box = TAILQ_FIRST(&boxes->all), *next; box; box = next) {
        next = TAILQ_NEXT(box, link);
        free(box->id);
        free(box);
    }
    lease_release(&boxes->lease);
    json_cleanup(&boxes->checkpoints);
}

/* ---- Sandboxes */

struct box *boxes_find(struct boxes *boxes, const char *name, struct error *err)
{
    AUTO_BUFFER struct buffer known = {0};
    struct box *box;

    TAILQ_FOREACH (box, &boxes->all, link) {
        if (!box->id && !is_main(boxes, box))
            continue;
        if (!name || strcmp(box->name, name) == 0)
            return box;
        list_add(&known, box->name);
    }
    error_set(err, ERROR_NOT_FOUND, "there is no sandbox \"%.64s\"; the sandboxes are: %s", name,
              buffer_string(&known));
    return NULL;
}

int boxes_prepare(struct boxes *boxes, struct box *box, struct error *err)
{
    if (!boxes->connected && boxes->connect(boxes->context, err) < 0)
        return -1;
    boxes->connected = true;
    if (box->id)
        return 0;
    if (!is_main(boxes, box))
        return error_set(err, ERROR_NOT_FOUND, "sandbox %s was removed", box->name);
    if (!boxes->lease.id) {
        lease_release(&boxes->lease);
        if (lease_take(&boxes->lease, boxes->client, err) < 0)
            return -1;
        sweep_checkpoints(boxes->client);
    }

    AUTO_JSON json_object *sandbox = boxes->open_main(boxes->context, boxes->lease.id, err);
    box->id = alloc_string(json_get_string(sandbox, "id"));
    return box->id ? 0 : -1;
}

void boxes_recover(struct boxes *boxes, struct box *box, struct client *client, struct error *err)
{
    struct error later;

    boxes->connected &= err->code != ERROR_UNAVAILABLE;
    if (!box->id || (err->code != ERROR_CRASHED && err->code != ERROR_NOT_FOUND))
        return;

    AUTO_JSON json_object *sandbox =
        client_call(client, &later, NULL, "GET /v1/sandboxes/%s", box->id);
    const char *reason = json_get_string(sandbox, "crash_reason");

    if (!sandbox && later.code == ERROR_NOT_FOUND) {
        free(TAKE(box->id));
        error_set(err, ERROR_NOT_FOUND, "sandbox %s was removed from outside, with its files%s",
                  box->name,
                  is_main(boxes, box) && !boxes->borrows_main ? "; the next call gets a new one"
                                                              : "");
    } else if (reason) {
        AUTO_JSON json_object *restarted =
            client_call(client, &later, NULL, "POST /v1/sandboxes/%s/restart", box->id);

        error_set(err, ERROR_CRASHED, "sandbox %s crashed: %.300s. %s", box->name, reason,
                  restarted ? "It was started again from its disk: processes and variables are "
                              "gone, and the latest writes may be."
                            : "It could not be started again; roll it back to a checkpoint.");
    }
}

static size_t count_forks(const struct boxes *boxes)
{
    size_t count = boxes->forks_begun;
    const struct box *box;

    TAILQ_FOREACH (box, &boxes->all, link)
        count += box->id && !is_main(boxes, box);
    return count;
}

int boxes_fork(struct boxes *boxes, struct box *box, size_t count, struct buffer *names,
               struct error *err)
{
    AUTO_JSON json_object *request = json_object_new_object();

    if (count_forks(boxes) + count > boxes->most_forks)
        return error_set(err, ERROR_CAPACITY,
                         "there may be %zu forks at a time, and there are %zu; remove some",
                         boxes->most_forks, count_forks(boxes));
    json_put_int(request, "count", (int64_t)count);
    json_put_string(request, "lease", boxes->lease.id);
    boxes->forks_begun += count;

    AUTO_JSON json_object *reply =
        client_call(boxes->client, err, request, "POST /v1/sandboxes/%s/fork", box->id);
    json_object *children = json_get(reply, "sandboxes", json_type_array);

    boxes->forks_begun -= count;
    for (size_t i = 0; i < json_length(children); i++)
        list_add(names,
                 add(boxes, json_get_string(json_object_array_get_idx(children, i), "id"))->name);
    return reply ? 0 : -1;
}

int boxes_remove(struct boxes *boxes, struct box *box, struct error *err)
{
    if (is_main(boxes, box))
        return error_set(err, ERROR_INVALID,
                         "only forks can be removed; roll " MAIN_BOX " back instead");

    AUTO_JSON json_object *reply =
        client_call(boxes->client, err, NULL, "DELETE /v1/sandboxes/%s", box->id);
    if (!reply)
        return -1;
    free(TAKE(box->id));
    return 0;
}

/* ---- Checkpoints */

int boxes_checkpoint(struct boxes *boxes, struct box *box, const char *name, struct buffer *used,
                     struct error *err)
{
    unsigned number = ++boxes->checkpoints_made;
    AUTO_FREE char *chosen = name ? alloc_string(name) : alloc_printf("checkpoint-%u", number);
    AUTO_FREE char *passing = alloc_printf(CHECKPOINT_PREFIX "%s-%u", boxes->lease.id, number);
    AUTO_JSON json_object *request = json_object_new_object();
    struct error ignored;

    if (*chosen == '\0' || strlen(chosen) > LONGEST_CHECKPOINT_NAME)
        return error_set(err, ERROR_INVALID, "a checkpoint's name has from 1 to %d bytes",
                         LONGEST_CHECKPOINT_NAME);
    if (!json_get_string(boxes->checkpoints, chosen) &&
        json_object_object_length(boxes->checkpoints) >= MOST_CHECKPOINTS)
        return error_set(err, ERROR_CAPACITY,
                         "there are %d checkpoints; give the name of one to replace it",
                         MOST_CHECKPOINTS);
    json_put_string(request, "name", boxes->borrows_main ? NULL : passing);

    AUTO_JSON json_object *checkpoint =
        client_call(boxes->client, err, request, "POST /v1/sandboxes/%s/checkpoints", box->id);
    if (!checkpoint)
        return -1;

    AUTO_FREE char *replaced = alloc_string(json_get_string(boxes->checkpoints, chosen));
    json_put_string(boxes->checkpoints, chosen, json_get_string(checkpoint, "id"));
    buffer_printf(used, "%s", chosen);
    if (replaced)
        json_object_put(
            client_call(boxes->client, &ignored, NULL, "DELETE /v1/checkpoints/%s", replaced));
    return 0;
}

int boxes_rollback(struct boxes *boxes, struct box *box, const char *name, struct error *err)
{
    const char *id = json_get_string(boxes->checkpoints, name);
    AUTO_JSON json_object *request = json_object_new_object();
    AUTO_BUFFER struct buffer known = {0};

    if (!id) {
        json_object_object_foreach (boxes->checkpoints, other, value) {
            (void)value;
            list_add(&known, other);
        }
        return error_set(err, ERROR_INVALID, "there is no checkpoint \"%.64s\"; there are: %s",
                         name, known.size > 0 ? buffer_string(&known) : "none yet");
    }
    json_put_string(request, "checkpoint", id);

    AUTO_JSON json_object *sandbox =
        client_call(boxes->client, err, request, "POST /v1/sandboxes/%s/rollback", box->id);
    return sandbox ? 0 : -1;
}
