#include "daemon/images.h"

#include <fcntl.h>
#include <string.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/text.h"

enum {
    MAX_DESCRIPTION_SIZE = 1 * MIB
};

static json_object *read_description(const char *share_dir, const char *name, struct error *err)
{
    AUTO_FREE char *path = alloc_printf("%s/%s", share_dir, name);
    AUTO_BUFFER struct buffer text = {0};

    if (file_read(AT_FDCWD, path, MAX_DESCRIPTION_SIZE, &text, err) < 0) {
        error_wrap(err, "Hutch is not completely built or installed (run \"make\")");
        return NULL;
    }

    AUTO_JSON json_object *description = json_parse_object(buffer_bytes(&text), err);
    if (!description)
        error_wrap(err, "%s", path);
    else if (!json_get_string(description, "digest"))
        error_set(err, ERROR_CORRUPT, "%s has no digest", path);
    else
        return TAKE(description);
    return NULL;
}

int shipped_load(struct shipped *shipped, const char *share_dir, struct error *err)
{
    AUTO_JSON json_object *kernel = read_description(share_dir, "kernel.json", err);
    AUTO_JSON json_object *image = kernel ? read_description(share_dir, "default.json", err) : NULL;

    if (!image)
        return -1;
    shipped->kernel_path = alloc_printf("%s/vmlinux", share_dir);
    shipped->initrd_path = alloc_printf("%s/initrd", share_dir);
    TEXT_COPY(shipped->kernel_digest, json_get_string(kernel, "digest"));
    TEXT_COPY(shipped->kernel_release, json_get_string(kernel, "release"));
    TEXT_COPY(shipped->image_digest, json_get_string(image, "digest"));
    shipped->image_config = json_object_get(json_get(image, "config", json_type_object));
    return 0;
}

json_object *image_describe(const char *name, const char *digest, json_object *config)
{
    json_object *image = json_object_new_object();

    json_put_string(image, "name", name);
    json_put_string(image, "digest", digest);
    json_put(image, "config", config ? json_object_get(config) : json_object_new_object());
    return image;
}

json_object *image_find(struct daemon *daemon, const char *name, struct error *err)
{
    if (name && strcmp(name, DEFAULT_IMAGE) != 0) {
        error_set(err, ERROR_NOT_FOUND, "image \"%.200s\" not found; this daemon has \"%s\"", name,
                  DEFAULT_IMAGE);
        return NULL;
    }
    return image_describe(DEFAULT_IMAGE, daemon->shipped.image_digest,
                          daemon->shipped.image_config);
}
