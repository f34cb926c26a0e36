/* Descriptors and whole files. These calls block; sockets in the daemon use stream.h instead. */
#pragma once

#include <sys/types.h>

#include "base/buffer.h"
#include "base/error.h"

#define AUTO_FD AUTO(fd_close)

/* Closes `*fd` unless it is -1, and sets it to -1. Keeps errno. */
void fd_close(int *fd);

/* Moves a descriptor out of a scoped variable. */
int fd_take(int *fd);

int fd_set_nonblocking(int fd, struct error *err);
int fd_write_all(int fd, const void *data, size_t size, struct error *err);
int fd_pwrite_all(int fd, const void *data, size_t size, uint64_t offset, struct error *err);

/* A file that ends early is ERROR_CORRUPT. */
int fd_pread_all(int fd, void *data, size_t size, uint64_t offset, struct error *err);

/* Appends all up to the end of the file. More than `limit` bytes is ERROR_TOO_LARGE. */
int fd_read_to_end(int fd, size_t limit, struct buffer *content, struct error *err);

/* Speeds up a large write to a part of a file that is still a hole. It is only a hint. */
void fd_prepare_write(int fd, uint64_t offset, uint64_t size);

/* The size of a regular file or a block device. */
int fd_size(int fd, uint64_t *size, struct error *err);

/* `path` is relative to `dir_fd`, which may be AT_FDCWD. A missing file is ERROR_NOT_FOUND. */
int file_read(int dir_fd, const char *path, size_t limit, struct buffer *content,
              struct error *err);

/* Creates or truncates the file. It is neither atomic nor synced. */
int file_write(int dir_fd, const char *path, struct bytes content, mode_t mode, struct error *err);

/* Makes a folder and its missing parents. */
int folder_make(const char *path, mode_t mode, struct error *err);
