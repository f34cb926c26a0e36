/* What the store does to files. All of these block, and are for worker threads. */
#pragma once

#include "base/fd.h"
#include "format/manifest.h"

#define TEMPORARY_SUFFIX ".tmp"

/* Consecutive pages of a file. */
struct page_run {
    uint32_t page;
    struct bytes data; /* whole pages */
};

/* Reads those pages in some ranges of a file that are not all zeros, without reading holes. */
struct page_reader {
    int fd;
    uint64_t size;
    struct extent_table ranges; /* only `page` and `count` matter */
    size_t range;
    uint64_t next_page;
    uint64_t data_end; /* no hole lies between `next_page` and this */
    uint8_t *chunk;
    struct page_run unseen; /* in `chunk` */
};

#define AUTO_PAGE_READER AUTO(page_reader_close)

/* Borrows `fd`, and takes over `ranges`; NULL stands for all `size` bytes. */
struct page_reader page_reader_open(int fd, uint64_t size, struct extent_table *ranges);

/* Returns 1 with a run that is valid until the next call, or 0 at the end. */
int page_reader_next(struct page_reader *reader, struct page_run *run, struct error *err);
void page_reader_close(struct page_reader *reader);

/* A layer's digest: XXH3-128 of each page that is not all zeros, after its number; then the size.
 */
struct page_digest {
    void *state;
};

#define AUTO_PAGE_DIGEST AUTO(page_digest_free)

struct page_digest page_digest_start(void);
void page_digest_add(struct page_digest *digest, struct page_run run);
void page_digest_finish(struct page_digest *digest, uint64_t size, char text[DIGEST_TEXT_SIZE]);
void page_digest_free(struct page_digest *digest);

int files_page_digest(int fd, char text[DIGEST_TEXT_SIZE], struct error *err);
int files_sha256(int fd, char text[DIGEST_TEXT_SIZE], struct error *err);

/* Makes a file that must not exist yet, and returns it open for reading and writing. */
int files_create(int dir_fd, const char *name, struct error *err);

/* Copies `size` bytes, with their holes. The copy takes its name only when it is whole. */
int files_copy(int fd, uint64_t size, int dir_fd, const char *name, struct error *err);

/* Makes a hard link, in place of any file of that name. errno tells the cause of a failure. */
int files_link(int from_dir_fd, const char *from, int dir_fd, const char *name, struct error *err);

struct file_list {
    char **names; /* sorted */
    size_t count;
};

#define AUTO_FILE_LIST AUTO(file_list_free)

/* A folder that does not exist is empty. */
int file_list_read(int dir_fd, const char *path, struct file_list *list, struct error *err);
void file_list_free(struct file_list *list);
