/*
 * Builds tars and container images in memory. All results last until archives_free().
 *
 * A tar is described by words, in order: "etc/" is a folder, "etc/a=text" a file, "lib->usr/lib" a
 * symlink, "b=>a" a hard link, and any other word an empty file, such as a whiteout.
 */
#pragma once

#include <archive.h>
#include <archive_entry.h>

#include "base/buffer.h"

/* Null-terminated lists of tars, as arguments. */
#define LAYERS(...) ((const struct bytes[]){__VA_ARGS__, {0}})

struct bytes tar_of(const char *words);

/* For what words cannot say. tar_add() frees the entry, and sets its size from the data. */
struct archive *tar_start(void);
struct archive_entry *tar_entry(const char *path, mode_t mode);
void tar_add(struct archive *tar, struct archive_entry *entry, struct bytes data);
void tar_add_file(struct archive *tar, const char *path, struct bytes data);
struct bytes tar_finish(struct archive *tar);

/* `filter` is "gzip" or "zstd". */
struct bytes compressed(struct bytes plain, const char *filter);

/* Text in which ' stands for ", so that JSON is easy to read. */
struct bytes quoted(const char *format, ...) PRINTF_LIKE(1, 2);
#define text_of(...) ((const char *)quoted(__VA_ARGS__).data)

const char *sha256_of(struct bytes data);

/* A copy with the first `from` changed to `to`, which has the same length. */
struct bytes altered(struct bytes data, const char *from, const char *to);

/* `members` goes into the config beside `rootfs`. */
struct bytes config_for(const struct bytes *layers, const char *members);

/* Each adds blobs to an OCI layout, and returns a descriptor's members, without the braces. */
const char *oci_add_blob(struct archive *tar, const char *type, struct bytes blob);
const char *oci_add_image(struct archive *tar, struct bytes config, const struct bytes *blobs);
struct bytes oci_finish(struct archive *tar, struct bytes descriptors);

/* An OCI archive of one image for linux/amd64, with gzip layers. */
struct bytes oci_of(const struct bytes *layers);

/* A cmocka teardown. */
int archives_free(void **state);
