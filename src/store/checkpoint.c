#include "store/checkpoint.h"

#include <string.h>

#include "base/alloc.h"
#include "base/text.h"
#include "store/janitor.h"
#include "store/owned.h"

static void queue_row(const struct checkpoint *checkpoint)
{
    const struct stored_checkpoint *self = stored(checkpoint);
    AUTO_BUFFER struct buffer blobs = {0};

    for (size_t i = 0; i < self->set.count; i++)
        buffer_printf(&blobs, "%s%s", i > 0 ? " " : "", self->set.blobs[i]->name);
    catalog_queue(
        self->store->catalog,
        STATEMENT("REPLACE INTO checkpoints VALUES "
                  "(?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                  {.text = checkpoint->id.text}, {.text = checkpoint->name},
                  {.number = checkpoint->owner}, {.number = checkpoint->kept},
                  {.text = checkpoint->parent.text}, {.text = checkpoint->sandbox.text},
                  {.number = checkpoint->created_ms}, {.number = checkpoint->shape.cpus},
                  {.number = checkpoint->shape.memory_mib}, {.number = checkpoint->shape.disk_mib},
                  {.number = checkpoint->has_memory}, {.text = checkpoint->cpu},
                  {.text = checkpoint->kernel_digest}, {.number = checkpoint->agent_version},
                  {.number = (int64_t)checkpoint->added_memory},
                  {.number = (int64_t)checkpoint->added_disk}, {.text = buffer_string(&blobs)},
                  {.text = self->fallback ? self->fallback->id.text : ""},
                  {.text = self->machine.text}, {.number = self->saved_ns},
                  {.text = json_text(checkpoint->details)}, {.number = self->position}));
    janitor_wake(self->store);
}

struct checkpoint_list *store_checkpoints(struct store *store)
{
    return &store->checkpoints;
}

struct checkpoint *store_checkpoint(struct store *store, const struct id *id)
{
    return INDEX_FIND(&store->checkpoints_by_id, id->text, struct checkpoint, id.text);
}

/* Lists a checkpoint whose id and set are filled in, with one reference. */
static struct checkpoint *add(struct store *store, struct stored_checkpoint *self)
{
    self->store = store;
    self->references = 1;
    store->last_position = MAX(store->last_position, self->position);
    TEXT_COPY(self->public.image_digest, self->set.blobs[AT_IMAGE]->id);
    index_add(&store->checkpoints_by_id, self->public.id.text);
    TAILQ_INSERT_TAIL(&store->checkpoints, &self->public, link);
    return &self->public;
}

static void destroy(struct stored_checkpoint *self)
{
    index_remove(&self->store->checkpoints_by_id, self->public.id.text);
    TAILQ_REMOVE(&self->store->checkpoints, &self->public, link);
    blob_set_release(&self->set);
    json_object_put(self->public.details);
    free(self);
}

struct checkpoint *checkpoint_hold(struct checkpoint *checkpoint)
{
    if (checkpoint)
        stored(checkpoint)->references++;
    return checkpoint;
}

void checkpoint_release(struct checkpoint **checkpoint)
{
    struct stored_checkpoint *self = stored(TAKE(*checkpoint));

    while (self && --self->references == 0) {
        struct checkpoint *fallback = self->fallback;

        catalog_queue(self->store->catalog, STATEMENT("DELETE FROM checkpoints WHERE id = ?",
                                                      {.text = self->public.id.text}));
        janitor_wake(self->store);
        destroy(self);
        self = stored(fallback);
    }
}

/* ---- Publishing */

static json_object *parse_details(const char *text)
{
    json_object *details = json_parse_object(bytes_of_string(text ? text : ""), &(struct error){0});

    return details ? details : json_object_new_object();
}

/* The space that its layers of this kind take, but for those that `base` has. */
static uint64_t added_bytes(enum blob_kind kind, const struct blob_set *set,
                            const struct checkpoint *base)
{
    uint64_t added = 0;

    for (size_t i = AT_LAYERS; i < set->count; i++)
        if (set->blobs[i]->kind == kind &&
            !(base && blob_set_has(&stored(base)->set, set->blobs[i])))
            added += set->stored_bytes[i];
    return added;
}

static struct id nearest_kept(struct store *store, const struct id *id)
{
    struct checkpoint *checkpoint = store_checkpoint(store, id);

    if (!checkpoint)
        return (struct id){0};
    return checkpoint->kept ? checkpoint->id : checkpoint->parent;
}

struct checkpoint *stored_publish(struct store *store, const struct save_origin *origin,
                                  int64_t saved_ns, const struct manifest *manifest,
                                  struct blob_set *set)
{
    struct stored_checkpoint *self = NEW(struct stored_checkpoint);
    struct checkpoint *base = origin->base;

    self->public = (struct checkpoint){
        .owner = origin->owner,
        .parent = nearest_kept(store, &origin->parent),
        .sandbox = origin->sandbox,
        .created_ms = clock_wall_ms(),
        .shape = manifest->shape,
        .agent_version = manifest->agent_version,
        .has_memory = manifest->state.size > 0,
        .added_memory = added_bytes(BLOB_MEMORY, set, base),
        .added_disk = added_bytes(BLOB_DISK, set, base),
        .details = parse_details(origin->details ? json_text(origin->details) : NULL),
    };
    id_parse(set->blobs[AT_MANIFEST]->id, &self->public.id);
    TEXT_COPY(self->public.kernel_digest, manifest->kernel_digest);
    TEXT_COPY(self->public.cpu, manifest->cpu);
    self->position = store->last_position + 1;
    self->machine = origin->machine;
    self->saved_ns = saved_ns;
    if (base) {
        self->base = base->id;
        self->fallback = checkpoint_hold(base->durable ? base : stored(base)->fallback);
    }
    for (size_t i = 0; i < set->count; i++)
        if (!set->blobs[i]->present)
            set->blobs[i]->present = set->blobs[i]->verified = true;
    self->set = *set;
    set->count = 0;

    queue_row(add(store, self));
    return &self->public;
}

/* ---- Durability and keeping */

static bool descends_from(const struct stored_checkpoint *self,
                          const struct stored_checkpoint *ancestor)
{
    return id_equal(&self->base, &ancestor->public.id) ||
           (id_is_set(&self->machine) && id_equal(&self->machine, &ancestor->machine) &&
            self->saved_ns > ancestor->saved_ns);
}

/* Its descendants now fall back on it, rather than on something older. */
static void note_durable(struct checkpoint *checkpoint)
{
    if (checkpoint->durable)
        return;

    AUTO_CHECKPOINT struct checkpoint *older = TAKE(stored(checkpoint)->fallback);
    checkpoint->durable = true;
    for (struct checkpoint *later = checkpoint; (later = TAILQ_NEXT(later, link));) {
        struct stored_checkpoint *self = stored(later);

        if (later->durable || self->fallback != older || !descends_from(self, stored(checkpoint)))
            continue;
        AUTO_CHECKPOINT struct checkpoint *replaced = self->fallback;
        self->fallback = checkpoint_hold(checkpoint);
        queue_row(later);
    }
}

int store_make_durable(struct store *store, struct checkpoint *checkpoint, struct error *err)
{
    AUTO_CHECKPOINT struct checkpoint *held = checkpoint_hold(checkpoint);
    const struct blob_set *set = &stored(held)->set;

    if (held->durable)
        return 0;
    if (blobs_make_durable(set->blobs, set->count, err) < 0 ||
        catalog_sync(store->catalog, err) < 0)
        return error_wrap(err, "writing the checkpoint to disk");
    note_durable(held);
    return 0;
}

static int check_name(struct store *store, const struct checkpoint *checkpoint, const char *name,
                      struct error *err)
{
    const struct checkpoint *other;

    if (strlen(name) >= NAME_SIZE)
        return error_set(err, ERROR_INVALID, "a checkpoint's name may have at most %d bytes",
                         NAME_SIZE - 1);
    if (name[0] == '\0')
        return 0;
    TAILQ_FOREACH (other, &store->checkpoints, link)
        if (other != checkpoint && other->owner == checkpoint->owner &&
            strcmp(other->name, name) == 0)
            return error_set(err, ERROR_EXISTS,
                             "checkpoint %s is already named \"%s\"; remove it or choose another "
                             "name",
                             other->id.text, name);
    return 0;
}

/* The caller holds it too. */
static void unkeep(struct store *store, struct checkpoint *checkpoint)
{
    struct checkpoint *other;

    checkpoint->kept = false;
    checkpoint->name[0] = '\0';
    stored(checkpoint)->references--;
    queue_row(checkpoint);
    TAILQ_FOREACH (other, &store->checkpoints, link) {
        if (!id_equal(&other->parent, &checkpoint->id))
            continue;
        other->parent = checkpoint->parent;
        queue_row(other);
    }
}

int store_keep(struct store *store, struct checkpoint *checkpoint, const char *name,
               struct error *err)
{
    AUTO_CHECKPOINT struct checkpoint *held = checkpoint_hold(checkpoint);
    const struct blob_set *set = &stored(held)->set;

    FIBER_LOCKED(&stored(held)->keep_lock);
    name = name ? name : "";
    if (held->kept)
        return error_set(err, ERROR_CONFLICT, "checkpoint %s is kept already", held->id.text);
    if (check_name(store, held, name, err) < 0)
        return -1;
    if (blobs_make_durable(set->blobs, set->count, err) < 0)
        return error_wrap(err, "writing the checkpoint to disk");

    /* The name may have gone while the files were synced. */
    if (check_name(store, held, name, err) < 0)
        return -1;
    held->kept = true;
    TEXT_COPY(held->name, name);
    queue_row(checkpoint_hold(held));
    if (catalog_sync(store->catalog, err) < 0) {
        unkeep(store, held);
        return -1;
    }
    note_durable(held);
    return 0;
}

int store_give(struct store *store, struct checkpoint *checkpoint, owner_id owner,
               struct error *err)
{
    AUTO_CHECKPOINT struct checkpoint *held = checkpoint_hold(checkpoint);

    FIBER_LOCKED(&stored(held)->keep_lock);
    owner_id before = held->owner;
    if (!held->kept)
        return error_set(err, ERROR_NOT_FOUND, "checkpoint %s was removed", held->id.text);

    held->owner = owner;
    if (check_name(store, held, held->name, err) == 0) {
        queue_row(held);
        if (catalog_sync(store->catalog, err) == 0)
            return 0;
    }
    held->owner = before;
    queue_row(held);
    return -1;
}

int store_forget(struct store *store, struct checkpoint *checkpoint, struct error *err)
{
    AUTO_CHECKPOINT struct checkpoint *held = checkpoint_hold(checkpoint);

    FIBER_LOCKED(&stored(held)->keep_lock);
    if (held->kept)
        unkeep(store, held);
    return catalog_sync(store->catalog, err);
}

/* ---- Opening and closing */

static struct id row_id(json_object *row, const char *column)
{
    struct id id = {0};

    id_parse(json_get_string(row, column), &id);
    return id;
}

static bool parse_blobs(struct store *store, const char *names, struct blob_set *set)
{
    AUTO_FREE char *copy = alloc_string(names);

    for (char *rest = copy; rest;) {
        struct blob *blob =
            set->count < CHECKPOINT_MAX_BLOBS ? blob_get_named(store, strsep(&rest, " ")) : NULL;

        if (!blob)
            return false;
        set->blobs[set->count++] = blob;
    }
    return set->count >= AT_LAYERS;
}

static void parse_row(json_object *row, struct checkpoint *checkpoint)
{
    *checkpoint = (struct checkpoint){
        .id = row_id(row, "id"),
        .owner = json_get_int(row, "owner"),
        .parent = row_id(row, "parent"),
        .sandbox = row_id(row, "sandbox"),
        .created_ms = json_get_int(row, "created_ms"),
        .shape = {json_get_int(row, "cpus"), json_get_int(row, "memory_mib"),
                  json_get_int(row, "disk_mib")},
        .agent_version = json_get_int(row, "agent_version"),
        .has_memory = json_get_int(row, "has_memory") != 0,
        .kept = json_get_int(row, "kept") != 0,
        .added_memory = json_get_int(row, "added_memory"),
        .added_disk = json_get_int(row, "added_disk"),
        .details = parse_details(json_get_string(row, "details")),
    };
    TEXT_COPY(checkpoint->name, json_get_string(row, "name"));
    TEXT_COPY(checkpoint->kernel_digest, json_get_string(row, "kernel_digest"));
    TEXT_COPY(checkpoint->cpu, json_get_string(row, "cpu"));
}

static int load_row(struct store *store, json_object *row, bool rebooted, struct error *err)
{
    struct stored_checkpoint *self = NEW(struct stored_checkpoint);
    struct id fallback = row_id(row, "fallback");

    if (!parse_blobs(store, json_get_string(row, "blobs"), &self->set)) {
        free(self);
        return error_set(err, ERROR_CORRUPT, "the catalog's row for checkpoint %s is damaged",
                         row_id(row, "id").text);
    }
    parse_row(row, &self->public);
    self->position = json_get_int(row, "position");
    self->machine = row_id(row, "machine");
    self->saved_ns = json_get_int(row, "saved_ns");
    self->public.durable = true;
    for (size_t i = 0; i < self->set.count; i++) {
        self->public.durable &= self->set.blobs[i]->durable;
        self->set.blobs[i]->present |= !rebooted;
    }
    if (!self->public.durable)
        self->fallback = checkpoint_hold(store_checkpoint(store, &fallback));
    add(store, self);
    if (self->public.kept)
        checkpoint_hold(&self->public);
    return 0;
}

int stored_load(struct store *store, bool rebooted, struct error *err)
{
    AUTO_JSON json_object *rows = catalog_query(
        store->catalog, (struct statement){.sql = "SELECT * FROM checkpoints ORDER BY position"},
        err);

    for (size_t i = 0; i < json_length(rows); i++)
        if (load_row(store, json_object_array_get_idx(rows, i), rebooted, err) < 0)
            return -1;
    return rows ? 0 : -1;
}

/* A fallback is older than what holds it, so only those already passed can go with one. */
void stored_finish_loading(struct store *store)
{
    for (struct checkpoint *next = TAILQ_FIRST(&store->checkpoints); next;) {
        AUTO_CHECKPOINT struct checkpoint *loaded = next;

        next = TAILQ_NEXT(loaded, link);
    }
}

void stored_free(struct store *store)
{
    while (!TAILQ_EMPTY(&store->checkpoints))
        destroy(stored(TAILQ_FIRST(&store->checkpoints)));
}
