#include "e2b/envd/entries.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

static bool has_type(json_object *file, const char *type)
{
    return file && strcmp(json_get_string(file, "type"), type) == 0;
}

static json_object *stat_file(struct client *client, const char *sandbox, const char *path,
                              bool follows, struct error *err)
{
    return client_call(client, err, NULL, "GET /v1/sandboxes/%s/files/stat?path=%s&follow=%s",
                       sandbox, path, follows ? "true" : "false");
}

static void put_account(json_object *entry, const char *key, json_object *file, const char *name,
                        const char *number)
{
    const char *text = json_get_string(file, name);

    json_put_string(entry, key, text ? text : json_text(json_object_object_get(file, number)));
}

static void put_mode(json_object *entry, json_object *file)
{
    long mode = strtol(json_get_string(file, "mode"), NULL, 8) & ACCESSPERMS;
    char text[] = "-rwxrwxrwx";

    for (size_t i = 1; text[i]; i++)
        if (!(mode & S_IRUSR >> (i - 1)))
            text[i] = '-';
    text[0] = has_type(file, "directory") ? 'd' : has_type(file, "symlink") ? 'L' : '-';
    json_put_int(entry, "mode", mode);
    json_put_string(entry, "permissions", text);
}

json_object *e2b_entry_of(struct client *client, const char *sandbox, json_object *file)
{
    const char *path = json_get_string(file, "path");
    bool is_link = has_type(file, "symlink");
    struct error ignored;
    AUTO_JSON json_object *target =
        is_link ? stat_file(client, sandbox, path, true, &ignored) : json_object_get(file);
    json_object *entry = json_object_new_object();

    json_put_string(entry, "name", json_get_string(file, "name"));
    json_put_string(entry, "path", path);
    json_put_string(entry, "type",
                    has_type(target, "directory") ? "FILE_TYPE_DIRECTORY"
                    : is_link && !target          ? "FILE_TYPE_SYMLINK"
                                                  : "FILE_TYPE_FILE");
    json_put_string(entry, "size", json_text(json_object_object_get(file, "size_bytes")));
    json_put_string(entry, "modifiedTime", json_get_string(file, "modified_at"));
    put_mode(entry, file);
    put_account(entry, "owner", file, "user", "uid");
    put_account(entry, "group", file, "group", "gid");
    if (is_link) {
        json_put_bool(entry, "isSymlink", true);
        json_put_string(entry, "symlinkTarget", json_get_string(file, "link_target"));
    }
    return entry;
}

json_object *e2b_entry_at(struct client *client, const char *sandbox, const char *path,
                          struct error *err)
{
    AUTO_JSON json_object *file = stat_file(client, sandbox, path, false, err);

    return file ? e2b_entry_of(client, sandbox, file) : NULL;
}
