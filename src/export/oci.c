#include "export/oci.h"

#include <string.h>

#include <archive_entry.h>

#include "base/alloc.h"
#include "export/rootfs.h"
#include "image/digest.h"

#define MEDIA_TYPE(name) "application/vnd.oci.image." name
#define BLOB_FOLDER "blobs/sha256/"

/* An image has no time of its own, and the same image should give the same archive. */
#define CREATED "1970-01-01T00:00:00Z"

enum {
    BLOCK_SIZE = 256 * KIB
};

struct blob {
    struct digest digest;
    uint64_t size;
};

/* Where a layer goes: into a digest, or into the archive. */
struct layer_sink {
    EVP_MD_CTX *digest;
    struct archive *archive;
    uint64_t size;
};

static struct archive *new_tar(void)
{
    struct archive *tar = archive_write_new();

    archive_write_set_format_pax(tar);
    archive_write_set_options(tar, "xattrheader=SCHILY");
    archive_write_set_bytes_per_block(tar, BLOCK_SIZE);
    archive_write_set_bytes_in_last_block(tar, 1);
    return tar;
}

static int fail(struct archive *tar, struct error *err)
{
    return error_set(err, ERROR_INTERNAL, "writing the archive: %s", archive_error_string(tar));
}

static la_ssize_t take_layer(struct archive *tar, void *context, const void *data, size_t size)
{
    struct layer_sink *sink = context;

    sink->size += size;
    if (sink->digest)
        digest_add(sink->digest, data, size);
    else if (archive_write_data(sink->archive, data, size) != (la_ssize_t)size) {
        archive_set_error(tar, ARCHIVE_FATAL, "the archive took no more");
        return -1;
    }
    return (la_ssize_t)size;
}

static int make_layer(int image_fd, struct layer_sink *sink, struct error *err)
{
    struct archive *tar = new_tar();
    int result = archive_write_open(tar, sink, NULL, take_layer, NULL) == ARCHIVE_OK
                     ? rootfs_write(image_fd, tar, err)
                     : fail(tar, err);

    if (result == 0 && archive_write_close(tar) != ARCHIVE_OK)
        result = fail(tar, err);
    archive_write_free(tar);
    return result;
}

static int begin_file(struct archive *archive, const char *path, uint64_t size, struct error *err)
{
    struct archive_entry *header = archive_entry_new();

    archive_entry_copy_pathname(header, path);
    archive_entry_set_mode(header, AE_IFREG | 0644);
    archive_entry_set_size(header, (int64_t)size);

    int status = archive_write_header(archive, header);
    archive_entry_free(header);
    return status == ARCHIVE_OK ? 0 : fail(archive, err);
}

static json_object *path_of(const struct blob *blob)
{
    AUTO_FREE char *path = alloc_printf(BLOB_FOLDER "%s", blob->digest.hex);

    return json_object_new_string(path);
}

/* A tar has each file's name and size before its content, so the layer is made twice. */
static int add_layer(struct archive *archive, int image_fd, struct blob *blob, struct error *err)
{
    struct layer_sink measure = {.digest = digest_start()};
    int result = make_layer(image_fd, &measure, err);

    *blob = (struct blob){digest_finish(measure.digest), measure.size};

    AUTO_JSON json_object *path = path_of(blob);
    if (result < 0 || begin_file(archive, json_object_get_string(path), blob->size, err) < 0)
        return -1;
    return make_layer(image_fd, &(struct layer_sink){.archive = archive}, err);
}

/* Takes `value` over. */
static int add_json(struct archive *archive, const char *path, json_object *value,
                    struct error *err)
{
    AUTO_JSON json_object *owned = value;
    struct bytes text = bytes_of_string(json_text(owned));

    if (begin_file(archive, path, text.size, err) < 0)
        return -1;
    return archive_write_data(archive, text.data, text.size) < 0 ? fail(archive, err) : 0;
}

static struct blob blob_of(json_object *value)
{
    struct bytes text = bytes_of_string(json_text(value));
    EVP_MD_CTX *state = digest_start();

    digest_add(state, text.data, text.size);
    return (struct blob){digest_finish(state), text.size};
}

static int add_json_blob(struct archive *archive, json_object *value, struct blob *blob,
                         struct error *err)
{
    *blob = blob_of(value);

    AUTO_JSON json_object *path = path_of(blob);
    return add_json(archive, json_object_get_string(path), value, err);
}

static json_object *list_of(json_object *item)
{
    json_object *list = json_object_new_array();

    json_object_array_add(list, item);
    return list;
}

static json_object *digest_of(const struct blob *blob)
{
    AUTO_FREE char *text = alloc_printf("sha256:%s", blob->digest.hex);

    return json_object_new_string(text);
}

static json_object *descriptor_of(const struct blob *blob, const char *media_type)
{
    json_object *descriptor = json_object_new_object();

    json_put_string(descriptor, "mediaType", media_type);
    json_put(descriptor, "digest", digest_of(blob));
    json_put_int(descriptor, "size", (int64_t)blob->size);
    return descriptor;
}

static json_object *make_config(json_object *image, const struct blob *layer)
{
    json_object *config = json_object_new_object();
    json_object *step = json_object_new_object();

    json_put_string(config, "created", CREATED);
    json_put_string(config, "architecture", "amd64");
    json_put_string(config, "os", "linux");
    json_merge(json_put_object(config, "config"), json_get(image, "config", json_type_object));

    json_object *rootfs = json_put_object(config, "rootfs");
    json_put_string(rootfs, "type", "layers");
    json_put(rootfs, "diff_ids", list_of(digest_of(layer)));
    json_put_string(step, "created", CREATED);
    json_put_string(step, "created_by", "hutch image export");

    /* Buildah's cache tells images apart by their layers and history, and not by their settings. */
    const struct blob settings = blob_of(json_get(config, "config", json_type_object));
    json_put(step, "comment", digest_of(&settings));
    json_put(config, "history", list_of(step));
    return config;
}

static json_object *new_document(const char *media_type)
{
    json_object *document = json_object_new_object();

    json_put_int(document, "schemaVersion", 2);
    json_put_string(document, "mediaType", media_type);
    return document;
}

static json_object *make_manifest(const struct blob *config, const struct blob *layer)
{
    json_object *manifest = new_document(MEDIA_TYPE("manifest.v1+json"));

    json_put(manifest, "config", descriptor_of(config, MEDIA_TYPE("config.v1+json")));
    json_put(manifest, "layers", list_of(descriptor_of(layer, MEDIA_TYPE("layer.v1.tar"))));
    return manifest;
}

/* NULL unless the name is REPOSITORY:TAG. */
static const char *tag_of(const char *name)
{
    const char *colon = name ? strrchr(name, ':') : NULL;

    return colon && !strchr(colon, '/') && !strchr(name, '@') ? colon + 1 : NULL;
}

static json_object *make_index(const char *name, const struct blob *manifest)
{
    json_object *index = new_document(MEDIA_TYPE("index.v1+json"));
    json_object *descriptor = descriptor_of(manifest, MEDIA_TYPE("manifest.v1+json"));
    json_object *annotations = json_put_object(descriptor, "annotations");
    const char *tag = tag_of(name);

    if (tag)
        json_put_string(annotations, "io.containerd.image.name", name);
    json_put_string(annotations, "org.opencontainers.image.ref.name", tag ? tag : "latest");
    json_put(index, "manifests", list_of(descriptor));
    return index;
}

static json_object *make_docker_manifest(const char *name, const struct blob *config,
                                         const struct blob *layer)
{
    json_object *image = json_object_new_object();

    json_put(image, "Config", path_of(config));
    json_put(image, "RepoTags", tag_of(name) ? list_of(json_object_new_string(name)) : NULL);
    json_put(image, "Layers", list_of(path_of(layer)));
    return list_of(image);
}

static json_object *make_layout(void)
{
    json_object *layout = json_object_new_object();

    json_put_string(layout, "imageLayoutVersion", "1.0.0");
    return layout;
}

static int add_all(struct archive *archive, int image_fd, json_object *image, struct error *err)
{
    const char *name = json_get_string(image, "name");
    struct blob layer, config, manifest;

    if (add_layer(archive, image_fd, &layer, err) < 0 ||
        add_json_blob(archive, make_config(image, &layer), &config, err) < 0 ||
        add_json_blob(archive, make_manifest(&config, &layer), &manifest, err) < 0 ||
        add_json(archive, "index.json", make_index(name, &manifest), err) < 0 ||
        add_json(archive, "manifest.json", make_docker_manifest(name, &config, &layer), err) < 0 ||
        add_json(archive, "oci-layout", make_layout(), err) < 0)
        return -1;
    return archive_write_close(archive) == ARCHIVE_OK ? 0 : fail(archive, err);
}

int oci_export(int image_fd, json_object *image, int output_fd, struct error *err)
{
    struct archive *archive = new_tar();
    int result = archive_write_open_fd(archive, output_fd) == ARCHIVE_OK
                     ? add_all(archive, image_fd, image, err)
                     : fail(archive, err);

    if (result < 0)
        archive_write_fail(archive);
    archive_write_free(archive);
    return result;
}
