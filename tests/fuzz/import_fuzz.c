/*
 * Imports archives that the input describes. Checksums and digests would turn nearly all random
 * bytes away at the door, so each kind of input is wrapped in ones that are right.
 */
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "image/archives.h"
#include "image/import.h"

enum {
    TAR_BLOCK_SIZE = 512,
    TAR_CHECKSUM_OFFSET = 148,
    TAR_CHECKSUM_SIZE = 8,
    TAR_MAGIC_OFFSET = 257,
    MAX_LAYERS = 4,
};

/* Each three bytes of input are an offset and the byte to put there. */
static struct bytes patched(struct bytes original, struct bytes input, struct buffer *copy)
{
    buffer_append(copy, original.data, original.size);
    for (const uint8_t *patch = input.data; input.size >= 3; patch += 3, input.size -= 3)
        copy->data[(size_t)(patch[0] << 8 | patch[1]) % copy->size] = patch[2];
    return buffer_bytes(copy);
}

static void mend_checksum(uint8_t *header)
{
    unsigned sum = 0;

    memset(header + TAR_CHECKSUM_OFFSET, ' ', TAR_CHECKSUM_SIZE);
    for (size_t i = 0; i < TAR_BLOCK_SIZE; i++)
        sum += header[i];
    snprintf((char *)header + TAR_CHECKSUM_OFFSET, TAR_CHECKSUM_SIZE, "%06o", sum);
}

static struct bytes damaged_tar(struct bytes input, struct buffer *scratch)
{
    struct archive *tar = tar_start();
    struct archive_entry *file = tar_entry("d/file", S_IFREG | 0644);
    struct archive_entry *link = tar_entry("link", S_IFLNK | 0777);

    archive_entry_xattr_add_entry(file, "user.name", "value", 5);
    archive_entry_xattr_add_entry(file, "system.posix_acl_access", "\2\0\0\0\1\0\7\0\0\0\0\0", 12);
    archive_entry_sparse_add_entry(file, 2, 3);
    archive_entry_set_mtime(file, 1, 1);
    archive_entry_set_symlink(link, "d");
    tar_add(tar, file, bytes_of_string("contents"));
    tar_add(tar, link, (struct bytes){0});
    tar_add(tar, tar_entry("link/disk", S_IFBLK), (struct bytes){0});

    patched(tar_finish(tar), input, scratch);
    for (size_t at = 0; at + TAR_BLOCK_SIZE <= scratch->size; at += TAR_BLOCK_SIZE)
        if (memcmp(scratch->data + at + TAR_MAGIC_OFFSET, "ustar", 5) == 0)
            mend_checksum(scratch->data + at);
    return buffer_bytes(scratch);
}

/* Each byte is a piece of a description for tar_of(), or the end of a layer. */
static struct bytes tangled_layers(struct bytes input, struct buffer *words)
{
    static const char *const pieces[] = {
        " a",   " b",     " /",     " ..",           "/a", "/b",  "/..",
        "/.",   "/.wh.a", "/.wh.b", "/.wh..wh..opq", "/ ", "->a", "->/b",
        "->..", "=>a",    "=>b",    "=data",         NULL,
    };
    struct bytes layers[MAX_LAYERS + 1] = {0};
    size_t count = 0;

    for (size_t i = 0; i <= input.size && count < MAX_LAYERS; i++) {
        const char *piece = i < input.size ? pieces[input.data[i] % ARRAY_SIZE(pieces)] : NULL;

        if (piece) {
            bool starts_word = words->size == 0 || words->data[words->size - 1] == ' ';
            buffer_printf(words, "%s%s", starts_word ? "./a" : "", piece);
        } else {
            layers[count++] = tar_of(buffer_string(words));
            words->size = 0;
        }
    }
    return oci_of(layers);
}

static struct bytes damaged_config(struct bytes input, struct buffer *scratch)
{
    const struct bytes *layers = LAYERS(tar_of("a=1"));
    struct bytes config = config_for(layers, "'os':'linux','architecture':'amd64','config':{"
                                             "'User':'a','Env':['A=b'],'Labels':{'a':'b'}}");
    struct archive *tar = tar_start();

    return oci_finish(tar,
                      quoted("{%s}", oci_add_image(tar, patched(config, input, scratch), layers)));
}

static struct bytes damaged_index(struct bytes input, struct buffer *scratch)
{
    const struct bytes *layers = LAYERS(tar_of("a=1"));
    struct archive *tar = tar_start();
    const char *image = oci_add_image(tar, config_for(layers, "'os':'linux'"), layers);
    struct bytes index =
        quoted("{'manifests':[{%s,'platform':{'os':'plan9'}},{%s}]}", image, image);

    return oci_finish(tar,
                      quoted("{%s}", oci_add_blob(tar, "index", patched(index, input, scratch))));
}

static struct bytes damaged_docker_manifest(struct bytes input, struct buffer *scratch)
{
    const struct bytes *layers = LAYERS(tar_of("a=1"));
    struct archive *tar = tar_start();

    tar_add_file(tar, "c", config_for(layers, "'os':'linux'"));
    tar_add_file(tar, "l", layers[0]);
    tar_add_file(tar, "manifest.json",
                 patched(quoted("[{'Config':'c','Layers':['l']}]"), input, scratch));
    return tar_finish(tar);
}

static struct bytes damaged_gzip(struct bytes input, struct buffer *scratch)
{
    return patched(compressed(tar_of("a=1"), "gzip"), input, scratch);
}

static struct bytes damaged_zstd(struct bytes input, struct buffer *scratch)
{
    return patched(compressed(tar_of("a=1"), "zstd"), input, scratch);
}

static struct bytes verbatim(struct bytes input, struct buffer *scratch)
{
    (void)scratch;
    return input;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static struct bytes (*const makers[])(struct bytes, struct buffer *) = {
        damaged_tar,  tangled_layers, damaged_config, damaged_index, damaged_docker_manifest,
        damaged_gzip, damaged_zstd,   verbatim,
    };
    const struct image_limits limits = {
        .bytes = MIB, .metadata_bytes = MIB, .entries = 500, .depth = 16};
    AUTO_BUFFER struct buffer scratch = {0};
    struct error err = {0};

    if (size == 0)
        return 0;

    struct bytes archive =
        makers[data[0] % ARRAY_SIZE(makers)]((struct bytes){data + 1, size - 1}, &scratch);
    AUTO_FD int input = memfd_create("archive", MFD_CLOEXEC);
    AUTO_FD int image = memfd_create("image", MFD_CLOEXEC);
    if (fd_pwrite_all(input, archive.data, archive.size, 0, &err) < 0)
        abort();
    archives_free(NULL);

    /* Whatever is wrong with an archive, the blame is never Hutch's. */
    AUTO_JSON json_object *result = import_image(input, image, &limits, &err);
    if (!result && (err.code == ERROR_NONE || err.code == ERROR_INTERNAL)) {
        fprintf(stderr, "%s\n", err.message);
        abort();
    }
    return 0;
}
