#include "agent/files/fields.h"

#include <fcntl.h>
#include <unistd.h>

#include "agent/account.h"
#include "agent/workload.h"
#include "base/alloc.h"

char *file_field_path(const struct exchange *exchange, enum agent_field field, struct error *err)
{
    const char *path = exchange_string(exchange, field);
    const char *cwd = exchange_string(exchange, AGENT_FIELD_CWD);

    if (!path || !*path) {
        error_set(err, ERROR_INVALID, "a path must be given, and cannot hold a NUL");
        return NULL;
    }

    AUTO_FREE char *folder = place_join(WORKLOAD_FOLDER, cwd ? cwd : "");
    return place_join(folder, path);
}

int file_field_place(const struct exchange *exchange, unsigned flags, struct place *place,
                     struct error *err)
{
    AUTO_FREE char *path = file_field_path(exchange, AGENT_FIELD_PATH, err);

    return path ? place_find(place, workload.root_fd, path, flags, NULL, err) : -1;
}

int file_field_settings(const struct exchange *exchange, struct file_settings *settings,
                        struct error *err)
{
    const char *owner = exchange_string(exchange, AGENT_FIELD_OWNER);
    uint64_t mode = exchange_number(exchange, AGENT_FIELD_MODE);
    struct account account;

    *settings = (struct file_settings){FILE_NO_MODE, PLACE_NO_OWNER};
    if (mode > ALLPERMS)
        return error_set(err, ERROR_INVALID, "a mode is at most %#o", ALLPERMS);
    if (exchange_has(exchange, AGENT_FIELD_MODE))
        settings->mode = (mode_t)mode;
    if (!owner || !*owner)
        return 0;
    if (account_find(owner, &account, err) < 0)
        return -1;
    settings->owner = (struct place_owner){account.uid, account.gid};
    return 0;
}

/* The owner comes first, since changing it clears the set-id bits. */
int file_settings_apply(const struct file_settings *settings, const struct place *place,
                        struct error *err)
{
    const struct place_owner *owner = &settings->owner;

    if (owner->uid != (uid_t)-1 &&
        fchownat(place->folder_fd, place->name, owner->uid, owner->gid, AT_SYMLINK_NOFOLLOW) < 0)
        return place_error(err, "changing the owner of", place->path);
    if (settings->mode != FILE_NO_MODE &&
        fchmodat(place->folder_fd, place->name, settings->mode, 0) < 0)
        return place_error(err, "changing the mode of", place->path);
    return 0;
}

void file_record_put(struct buffer *record, const struct walk_entry *entry)
{
    const struct stat *status = &entry->status;
    uint64_t seconds = (uint64_t)MAX(status->st_mtim.tv_sec, 0);
    char name[ACCOUNT_NAME_SIZE];

    wire_put_string(record, AGENT_FIELD_PATH, entry->path);
    wire_put_u64(record, AGENT_FIELD_MODE, status->st_mode);
    wire_put_u64(record, AGENT_FIELD_SIZE, (uint64_t)status->st_size);
    wire_put_u64(record, AGENT_FIELD_UID, status->st_uid);
    wire_put_u64(record, AGENT_FIELD_GID, status->st_gid);
    wire_put_u64(record, AGENT_FIELD_MODIFIED_MS,
                 seconds * MS_PER_S + (uint64_t)(status->st_mtim.tv_nsec / NS_PER_MS));
    account_user_name(status->st_uid, name);
    wire_put_string(record, AGENT_FIELD_USER_NAME, *name ? name : NULL);
    account_group_name(status->st_gid, name);
    wire_put_string(record, AGENT_FIELD_GROUP_NAME, *name ? name : NULL);
    if (S_ISLNK(status->st_mode)) {
        AUTO_FREE char *target = place_read_link(entry->folder_fd, entry->name);

        wire_put_string(record, AGENT_FIELD_LINK_TARGET, target);
    }
}

void file_record_queue(struct exchange *exchange, enum agent_message type,
                       const struct walk_entry *entry)
{
    size_t frame = wire_begin(&exchange->queue, type);

    file_record_put(&exchange->queue, entry);
    wire_end(&exchange->queue, frame);
}

int file_record_answer(struct exchange *exchange, const struct place *place, const char *path,
                       struct error *err)
{
    struct walk_entry entry = {.folder_fd = place->folder_fd, .name = place->name, .path = path};

    if (place_stat(place, &entry.status, err) < 0)
        return -1;
    file_record_put(&exchange->answer, &entry);
    return 0;
}
