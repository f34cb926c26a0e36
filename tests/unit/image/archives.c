#include "image/archives.h"

#include <stdio.h>
#include <string.h>

#include "base/alloc.h"
#include "image/digest.h"
#include "image/limits.h"
#include "testing.h"

#define MEDIA_TYPE "application/vnd.oci.image."

static struct kept {
    struct buffer buffer;
    struct kept *next;
} * all_kept;

static struct buffer *new_buffer(void)
{
    struct kept *kept = NEW(struct kept);

    kept->next = all_kept;
    all_kept = kept;
    buffer_string(&kept->buffer);
    return &kept->buffer;
}

int archives_free(void **state)
{
    (void)state;
    while (all_kept) {
        struct kept *next = all_kept->next;
        buffer_free(&all_kept->buffer);
        free(all_kept);
        all_kept = next;
    }
    return 0;
}

static la_ssize_t append_output(struct archive *writer, void *buffer, const void *data, size_t size)
{
    (void)writer;
    buffer_append(buffer, data, size);
    return (la_ssize_t)size;
}

static struct buffer *open_output(struct archive *writer)
{
    struct buffer *output = new_buffer();

    archive_write_set_bytes_per_block(writer, 0);
    assert_int_equal(archive_write_open(writer, output, NULL, append_output, NULL), ARCHIVE_OK);
    return output;
}

/* Tars may be begun inside one another, as long as the inner ones end first. */
static struct buffer *open_tars[4];
static size_t open_tar_count;

struct archive *tar_start(void)
{
    struct archive *tar = archive_write_new();

    archive_write_set_format_pax(tar);
    assert_in_range(open_tar_count, 0, ARRAY_SIZE(open_tars) - 1);
    open_tars[open_tar_count++] = open_output(tar);
    return tar;
}

struct archive_entry *tar_entry(const char *path, mode_t mode)
{
    struct archive_entry *entry = archive_entry_new();

    archive_entry_copy_pathname(entry, path);
    archive_entry_set_mode(entry, mode);
    return entry;
}

void tar_add(struct archive *tar, struct archive_entry *entry, struct bytes data)
{
    archive_entry_set_size(entry, (la_int64_t)data.size);
    assert_true(archive_write_header(tar, entry) >= ARCHIVE_WARN);
    if (data.size > 0)
        assert_int_equal(archive_write_data(tar, data.data, data.size), data.size);
    archive_entry_free(entry);
}

void tar_add_file(struct archive *tar, const char *path, struct bytes data)
{
    tar_add(tar, tar_entry(path, S_IFREG | 0644), data);
}

struct bytes tar_finish(struct archive *tar)
{
    assert_int_equal(archive_write_free(tar), ARCHIVE_OK);
    return buffer_bytes(open_tars[--open_tar_count]);
}

/* Cuts `word` at the separator and returns what follows, or NULL if there is none. */
static char *split(char *word, const char *separator)
{
    char *found = strstr(word, separator);

    if (!found)
        return NULL;
    *found = '\0';
    return found + strlen(separator);
}

static void add_word(struct archive *tar, char *word)
{
    struct archive_entry *entry;
    const char *rest;

    if ((rest = split(word, "->"))) {
        archive_entry_copy_symlink(entry = tar_entry(word, S_IFLNK | 0777), rest);
        tar_add(tar, entry, (struct bytes){0});
    } else if ((rest = split(word, "=>"))) {
        archive_entry_copy_hardlink(entry = tar_entry(word, S_IFREG | 0644), rest);
        tar_add(tar, entry, (struct bytes){0});
    } else if (word[strlen(word) - 1] == '/') {
        tar_add(tar, tar_entry(word, S_IFDIR | 0755), (struct bytes){0});
    } else {
        rest = split(word, "=");
        tar_add_file(tar, word, bytes_of_string(rest ? rest : ""));
    }
}

struct bytes tar_of(const char *words)
{
    AUTO_FREE char *copy = alloc_string(words);
    struct archive *tar = tar_start();
    char *rest = copy;

    for (char *word; (word = strtok_r(rest, " ", &rest));)
        add_word(tar, word);
    return tar_finish(tar);
}

struct bytes compressed(struct bytes plain, const char *filter)
{
    struct archive *writer = archive_write_new();

    archive_write_set_format_raw(writer);
    assert_int_equal(archive_write_add_filter_by_name(writer, filter), ARCHIVE_OK);

    struct buffer *output = open_output(writer);
    tar_add_file(writer, "data", plain);
    assert_int_equal(archive_write_free(writer), ARCHIVE_OK);
    return buffer_bytes(output);
}

struct bytes quoted(const char *format, ...)
{
    AUTO_FREE char *text = NULL;
    struct buffer *buffer = new_buffer();
    va_list arguments;

    va_start(arguments, format);
    assert_true(vasprintf(&text, format, arguments) >= 0);
    va_end(arguments);
    for (char *quote = text; (quote = strchr(quote, '\''));)
        *quote = '"';
    buffer_printf(buffer, "%s", text);
    return bytes_of_string(buffer_string(buffer));
}

const char *sha256_of(struct bytes data)
{
    EVP_MD_CTX *state = digest_start();

    digest_add(state, data.data, data.size);
    struct digest digest = digest_finish(state);
    return text_of("%s", digest.hex);
}

struct bytes altered(struct bytes data, const char *from, const char *to)
{
    struct buffer *copy = new_buffer();
    size_t size = strlen(from);

    buffer_append(copy, data.data, data.size);
    uint8_t *found = memmem(copy->data, copy->size, from, size);
    assert_non_null(found);
    assert_int_equal(strlen(to), size);
    memmove(found, to, size);
    return buffer_bytes(copy);
}

struct bytes config_for(const struct bytes *layers, const char *members)
{
    struct buffer *ids = new_buffer();

    for (size_t i = 0; layers[i].data; i++)
        buffer_printf(ids, "%s'sha256:%s'", i ? "," : "", sha256_of(layers[i]));
    return quoted("{%s,'rootfs':{'type':'layers','diff_ids':[%s]}}", members, buffer_string(ids));
}

const char *oci_add_blob(struct archive *tar, const char *type, struct bytes blob)
{
    const char *digest = sha256_of(blob);

    tar_add_file(tar, text_of("blobs/sha256/%s", digest), blob);
    return text_of("'mediaType':'" MEDIA_TYPE "%s','digest':'sha256:%s','size':%zu", type, digest,
                   blob.size);
}

const char *oci_add_image(struct archive *tar, struct bytes config, const struct bytes *blobs)
{
    struct buffer *layers = new_buffer();

    for (size_t i = 0; blobs[i].data; i++)
        buffer_printf(layers, "%s{%s}", i ? "," : "",
                      oci_add_blob(tar, "layer.v1.tar+gzip", blobs[i]));
    return oci_add_blob(tar, "manifest.v1+json",
                        quoted("{'schemaVersion':2,'config':{%s},'layers':[%s]}",
                               oci_add_blob(tar, "config.v1+json", config), buffer_string(layers)));
}

struct bytes oci_finish(struct archive *tar, struct bytes descriptors)
{
    tar_add_file(tar, "index.json",
                 quoted("{'schemaVersion':2,'manifests':[%s]}", descriptors.data));
    tar_add_file(tar, "oci-layout", quoted("{'imageLayoutVersion':'1.0.0'}"));
    return tar_finish(tar);
}

struct bytes oci_of(const struct bytes *layers)
{
    struct bytes blobs[IMAGE_MAX_LAYERS + 2] = {0};
    struct bytes config = config_for(layers, "'os':'linux','architecture':'amd64'");
    struct archive *tar = tar_start();

    for (size_t i = 0; layers[i].data; i++)
        blobs[i] = compressed(layers[i], "gzip");
    return oci_finish(tar,
                      quoted("{%s,'annotations':{'org.opencontainers.image.ref.name':'latest'}}",
                             oci_add_image(tar, config, blobs)));
}
