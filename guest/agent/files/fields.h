/* The fields that requests about files share, and the file records that answer them. */
#pragma once

#include "agent/exchange.h"
#include "agent/files/walk.h"

#define FILE_NO_MODE ((mode_t)-1)

struct file_settings {
    mode_t mode; /* or FILE_NO_MODE */
    struct place_owner owner;
};

/* PATH or DESTINATION, made absolute. The caller frees it. */
char *file_field_path(const struct exchange *exchange, enum agent_field field, struct error *err);

/* Finds PATH in the workload's root. */
int file_field_place(const struct exchange *exchange, unsigned flags, struct place *place,
                     struct error *err);

/* MODE and OWNER. */
int file_field_settings(const struct exchange *exchange, struct file_settings *settings,
                        struct error *err);

/* The place must not hold a link, unless there is no mode to set. */
int file_settings_apply(const struct file_settings *settings, const struct place *place,
                        struct error *err);

/* Appends a file record's fields, or a whole frame of them. */
void file_record_put(struct buffer *record, const struct walk_entry *entry);
void file_record_queue(struct exchange *exchange, enum agent_message type,
                       const struct walk_entry *entry);

/* Answers with the record of what is in `place` now, under the name `path`. */
int file_record_answer(struct exchange *exchange, const struct place *place, const char *path,
                       struct error *err);
