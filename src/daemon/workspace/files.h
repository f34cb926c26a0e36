/*
 * A sandbox's files. Only the guest parses paths, archives and its filesystem; data passes through
 * in pieces. What returns a json_object returns it as the API shows it.
 */
#pragma once

#include "daemon/workspace/workspace.h"

#define FILE_UNSET UINT64_MAX

/* Start from FILE_REQUEST. hutch/agent_protocol.h says which operation heeds which field. */
struct file_request {
    const char *path;
    const char *user;
    const char *owner;
    const char *destination;
    uint64_t mode;
    uint64_t offset;
    uint64_t length;
    uint64_t depth;
    bool from_end;
    bool from_image;
    bool append;
    bool recursive;
    bool follow;
};

#define FILE_REQUEST(name)                                                                         \
    ((struct file_request){                                                                        \
        .path = (name), .mode = FILE_UNSET, .offset = FILE_UNSET, .length = FILE_UNSET})

/* Where bulk data goes. If `begin` is set, it is told the file's whole size first. */
struct data_sink {
    int (*begin)(void *context, uint64_t size, struct error *err);
    int (*write)(void *context, struct bytes data, struct error *err);
    void *context;
    uint64_t total; /* counted as it is written */
};

json_object *files_stat(const struct workspace *workspace, const struct file_request *request,
                        struct error *err);
json_object *files_list(const struct workspace *workspace, const struct file_request *request,
                        bool *truncated, struct error *err);
json_object *files_make_folder(const struct workspace *workspace,
                               const struct file_request *request, bool *created,
                               struct error *err);
json_object *files_move(const struct workspace *workspace, const struct file_request *request,
                        struct error *err);
json_object *files_change(const struct workspace *workspace, const struct file_request *request,
                          struct error *err);
int files_remove(const struct workspace *workspace, const struct file_request *request,
                 struct error *err);

int files_read(const struct workspace *workspace, const struct file_request *request,
               struct data_sink *sink, struct error *err);
json_object *files_write(const struct workspace *workspace, const struct file_request *request,
                         struct data_source *source, struct error *err);
int files_read_archive(const struct workspace *workspace, const struct file_request *request,
                       struct data_sink *sink, struct error *err);
int files_write_archive(const struct workspace *workspace, const struct file_request *request,
                        struct data_source *source, struct error *err);

/* AGENT_ROOT_READ, which only a scratch sandbox should be asked. */
int files_read_root(const struct workspace *workspace, struct data_sink *sink, struct error *err);

/* Like files_read(), for the daemon's own use: it is not logged as a transfer. */
int files_read_quietly(const struct workspace *workspace, const struct file_request *request,
                       struct data_sink *sink, struct error *err);

/* Is told "started", with no path, and then each change, such as "created". */
typedef int watch_handler(void *context, const char *change, const char *path, struct error *err);

/* Goes on until the client leaves or the agent ends the watch. */
int files_watch(const struct workspace *workspace, const struct file_request *request,
                watch_handler *handle, void *context, struct error *err);
