/*
 * An agent's records as the API shows them. Whatever a record holds, the result fits the API's
 * schema: text is UTF-8 and bounded, and numbers are exact in a double.
 */
#pragma once

#include "base/json.h"
#include "hutch/agent_protocol.h"

enum {
    SIGNAL_EXIT_BASE = 128,
    LARGEST_SIGNAL = 64,
};

/* 0 or false if it is absent. */
int64_t record_number(struct bytes record, enum agent_field tag);
bool record_flag(struct bytes record, enum agent_field tag);

/* NULL if it is absent, or longer than any path or name may be. */
const char *record_string(struct bytes record, enum agent_field tag);

/* How a process ended. */
struct process_end {
    int exit_code; /* 128 + N after signal N */
    int signal;    /* 0 for none */
    bool timed_out;
    bool oom_killed;
    bool disk_full;
    int64_t duration_ms;
};

struct process_end record_process_end(struct bytes record);
void record_put_process_end(json_object *object, const struct process_end *end);

json_object *record_process(struct bytes record);
json_object *record_file(struct bytes record);

/* "path" as text, and "path_encoded", which keeps every byte. */
void record_put_path(json_object *object, const char *path);
const char *record_file_type(uint64_t mode);

/* A JSON array that is kept as text, which takes a tenth of the memory. A zeroed one is empty. */
struct listing {
    struct buffer text;
};

/* Takes `item` over. False, with nothing added, once it has reached WORKSPACE_MAX_LISTING. */
bool listing_add(struct listing *listing, json_object *item);

/* Moves the content to a value that is only good for being written out. */
json_object *listing_take(struct listing *listing);
void listing_free(struct listing *listing);
