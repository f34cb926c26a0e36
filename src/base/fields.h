/*
 * Reading a request's JSON strictly, by a table. An unknown field, a wrong type or a value out of
 * range is ERROR_INVALID and names the field. A field that is absent or null leaves its target
 * alone.
 */
#pragma once

#include "base/json.h"

enum field_type {
    FIELD_STRING,      /* const char *; at most `max` bytes if that is set, and no NUL */
    FIELD_BYTES,       /* struct bytes: a string that may hold NULs */
    FIELD_BOOL,        /* bool */
    FIELD_U32,         /* uint32_t, from `min` to `max` */
    FIELD_SECONDS,     /* int64_t, in milliseconds, from any number of seconds up to ten years */
    FIELD_CHOICE,      /* int: an index into `choices`, which ends with NULL */
    FIELD_STRING_LIST, /* json_object *: an array of strings without NULs */
    FIELD_STRING_MAP,  /* json_object *: an object of strings without NULs */
    FIELD_ENV,         /* the same, with names that an environment can hold */
    FIELD_OBJECT,      /* json_object * */
    FIELD_ARRAY,       /* json_object * */
};

/* Targets borrow from the body. */
struct field {
    const char *name;
    enum field_type type;
    void *target;
    bool required;
    uint32_t min;
    uint32_t max;
    const char *const *choices;
};

/* `fields` ends with an entry that has no name. */
int fields_read(json_object *body, const struct field *fields, struct error *err);
