#include "store/files.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include <openssl/evp.h>
#include <openssl/sha.h>
#include <xxhash.h>

#include "base/alloc.h"
#include "base/text.h"

enum {
    CHUNK_PAGES = 64,
    CHUNK_SIZE = CHUNK_PAGES * LAYER_PAGE_SIZE,
};

struct page_reader page_reader_open(int fd, uint64_t size, struct extent_table *ranges)
{
    struct page_reader reader = {.fd = fd, .size = size};
    uint64_t pages = howmany(size, LAYER_PAGE_SIZE);

    reader.chunk = alloc_resize(NULL, CHUNK_SIZE, 1);
    if (ranges) {
        reader.ranges = *ranges;
        *ranges = (struct extent_table){0};
    } else if (pages > 0) {
        extent_table_append(&reader.ranges, (struct extent){.count = MIN(pages, UINT32_MAX)});
    }
    return reader;
}

/* Moves past a hole. Where holes cannot be found, as on a block device, all counts as data. */
static void find_data(struct page_reader *reader)
{
    off_t start = lseek(reader->fd, (off_t)(reader->next_page * LAYER_PAGE_SIZE), SEEK_DATA);
    off_t end = start < 0 ? -1 : lseek(reader->fd, start, SEEK_HOLE);

    if (start >= 0)
        reader->next_page = (uint64_t)start / LAYER_PAGE_SIZE;
    else if (errno == ENXIO)
        reader->next_page = UINT32_MAX;
    reader->data_end = end > start ? howmany((uint64_t)end, LAYER_PAGE_SIZE) : UINT64_MAX;
}

/* Returns 0 at the end. A last page that is cut short is filled with zeros. */
static int read_chunk(struct page_reader *reader, struct error *err)
{
    for (; reader->range < reader->ranges.count; reader->range++) {
        const struct extent *range = &reader->ranges.extents[reader->range];
        uint64_t end = MIN(extent_end(range), howmany(reader->size, LAYER_PAGE_SIZE));

        reader->next_page = MAX(reader->next_page, range->page);
        if (reader->next_page < end && reader->next_page >= reader->data_end)
            find_data(reader);
        if (reader->next_page >= end)
            continue;

        uint64_t pages = MIN(MIN(end, reader->data_end) - reader->next_page, CHUNK_PAGES);
        uint64_t offset = reader->next_page * LAYER_PAGE_SIZE;
        size_t size = MIN(pages * LAYER_PAGE_SIZE, reader->size - offset);

        memset(reader->chunk + size, 0, pages * LAYER_PAGE_SIZE - size);
        reader->unseen =
            (struct page_run){reader->next_page, {reader->chunk, pages * LAYER_PAGE_SIZE}};
        reader->next_page += pages;
        return fd_pread_all(reader->fd, reader->chunk, size, offset, err) < 0 ? -1 : 1;
    }
    return 0;
}

static bool is_zero_page(const uint8_t *page)
{
    static const uint8_t zeros[LAYER_PAGE_SIZE];

    return memcmp(page, zeros, sizeof(zeros)) == 0;
}

/* Takes the pages at the front that are zero, or that are not. */
static struct page_run take_pages(struct page_run *from, bool zero)
{
    struct page_run taken = {from->page, {from->data.data, 0}};

    while (from->data.size > 0 && is_zero_page(from->data.data) == zero) {
        from->page++;
        from->data.data += LAYER_PAGE_SIZE;
        from->data.size -= LAYER_PAGE_SIZE;
        taken.data.size += LAYER_PAGE_SIZE;
    }
    return taken;
}

int page_reader_next(struct page_reader *reader, struct page_run *run, struct error *err)
{
    for (;;) {
        take_pages(&reader->unseen, true);
        *run = take_pages(&reader->unseen, false);
        if (run->data.size > 0)
            return 1;

        int found = read_chunk(reader, err);
        if (found <= 0)
            return found;
    }
}

void page_reader_close(struct page_reader *reader)
{
    extent_table_free(&reader->ranges);
    free(TAKE(reader->chunk));
}

struct page_digest page_digest_start(void)
{
    XXH3_state_t *state = XXH3_createState();

    if (!state)
        abort();
    XXH3_128bits_reset(state);
    return (struct page_digest){state};
}

void page_digest_add(struct page_digest *digest, struct page_run run)
{
    for (size_t at = 0; at < run.data.size; at += LAYER_PAGE_SIZE, run.page++) {
        XXH3_128bits_update(digest->state, &run.page, sizeof(run.page));
        XXH3_128bits_update(digest->state, run.data.data + at, LAYER_PAGE_SIZE);
    }
}

void page_digest_finish(struct page_digest *digest, uint64_t size, char text[DIGEST_TEXT_SIZE])
{
    XXH128_canonical_t hash;

    XXH3_128bits_update(digest->state, &size, sizeof(size));
    XXH128_canonicalFromHash(&hash, XXH3_128bits_digest(digest->state));
    text_hex(text, (struct bytes){hash.digest, sizeof(hash.digest)});
}

void page_digest_free(struct page_digest *digest)
{
    XXH3_freeState(TAKE(digest->state));
}

int files_page_digest(int fd, char text[DIGEST_TEXT_SIZE], struct error *err)
{
    struct page_run run;
    uint64_t size;
    int found;

    if (fd_size(fd, &size, err) < 0)
        return -1;

    AUTO_PAGE_READER struct page_reader reader = page_reader_open(fd, size, NULL);
    AUTO_PAGE_DIGEST struct page_digest digest = page_digest_start();
    while ((found = page_reader_next(&reader, &run, err)) > 0)
        page_digest_add(&digest, run);
    if (found == 0)
        page_digest_finish(&digest, size, text);
    return found;
}

static void sha256_cleanup(EVP_MD_CTX **state)
{
    EVP_MD_CTX_free(*state);
}

int files_sha256(int fd, char text[DIGEST_TEXT_SIZE], struct error *err)
{
    AUTO(sha256_cleanup) EVP_MD_CTX *state = EVP_MD_CTX_new();
    AUTO_FREE uint8_t *chunk = alloc_resize(NULL, CHUNK_SIZE, 1);
    uint8_t hash[SHA256_DIGEST_LENGTH];
    uint64_t size;

    if (fd_size(fd, &size, err) < 0)
        return -1;
    if (!state || !EVP_DigestInit(state, EVP_sha256()))
        return error_set(err, ERROR_INTERNAL, "OpenSSL offers no SHA-256");
    for (uint64_t done = 0; done < size; done += CHUNK_SIZE) {
        size_t step = MIN(size - done, CHUNK_SIZE);

        if (fd_pread_all(fd, chunk, step, done, err) < 0)
            return -1;
        EVP_DigestUpdate(state, chunk, step);
    }
    EVP_DigestFinal(state, hash, NULL);
    text_hex(text, (struct bytes){hash, sizeof(hash)});
    return 0;
}

int files_create(int dir_fd, const char *name, struct error *err)
{
    int fd = openat(dir_fd, name, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);

    return fd < 0 ? error_errno(err, "making %s", name) : fd;
}

static int copy_pages(int from, uint64_t size, int to, struct error *err)
{
    AUTO_PAGE_READER struct page_reader reader = page_reader_open(from, size, NULL);
    struct page_run run;
    int found;

    while ((found = page_reader_next(&reader, &run, err)) > 0)
        if (fd_pwrite_all(to, run.data.data, run.data.size, (uint64_t)run.page * LAYER_PAGE_SIZE,
                          err) < 0)
            return -1;
    if (found == 0 && ftruncate(to, (off_t)size) < 0)
        return error_errno(err, "setting its size");
    return found;
}

int files_copy(int fd, uint64_t size, int dir_fd, const char *name, struct error *err)
{
    AUTO_FREE char *temporary = alloc_printf("%s" TEMPORARY_SUFFIX, id_new().text);
    AUTO_FD int copy = files_create(dir_fd, temporary, err);
    int result = copy < 0 ? -1 : copy_pages(fd, size, copy, err);

    if (result == 0 && renameat(dir_fd, temporary, dir_fd, name) < 0)
        result = error_errno(err, "naming the copy");
    if (result < 0) {
        unlinkat(dir_fd, temporary, 0);
        return error_wrap(err, "copying %s", name);
    }
    return 0;
}

int files_link(int from_dir_fd, const char *from, int dir_fd, const char *name, struct error *err)
{
    int result = linkat(from_dir_fd, from, dir_fd, name, AT_SYMLINK_FOLLOW);

    if (result < 0 && errno == EEXIST && unlinkat(dir_fd, name, 0) == 0)
        result = linkat(from_dir_fd, from, dir_fd, name, AT_SYMLINK_FOLLOW);
    return result < 0 ? error_errno(err, "linking %s", name) : 0;
}

static int is_listed(const struct dirent *entry)
{
    return entry->d_name[0] != '.';
}

static int compare_entries(const struct dirent **a, const struct dirent **b)
{
    return strcmp((*a)->d_name, (*b)->d_name);
}

int file_list_read(int dir_fd, const char *path, struct file_list *list, struct error *err)
{
    struct dirent **entries;
    int count = scandirat(dir_fd, path, &entries, is_listed, compare_entries);

    *list = (struct file_list){0};
    if (count < 0)
        return errno == ENOENT ? 0 : error_errno(err, "listing the folder %s", path);

    list->names = alloc_array((size_t)count, sizeof(*list->names));
    for (; list->count < (size_t)count; list->count++) {
        list->names[list->count] = alloc_string(entries[list->count]->d_name);
        free(entries[list->count]);
    }
    free(entries);
    return 0;
}

void file_list_free(struct file_list *list)
{
    for (size_t i = 0; i < list->count; i++)
        free(list->names[i]);
    free(list->names);
    *list = (struct file_list){0};
}
