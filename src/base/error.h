/*
 * The one error convention: a function that can fail takes a `struct error *` last, and returns -1
 * (or NULL) after filling it in. Callers add context on the way up with error_wrap().
 */
#pragma once

#include "base/macros.h"

/* These numbers cross process boundaries. Add at the end. */
enum error_code {
    ERROR_NONE,
    ERROR_INTERNAL,     /* a fault of Hutch or of the host */
    ERROR_INVALID,      /* the request or the input is malformed */
    ERROR_NOT_FOUND,    /* no such object, route or file */
    ERROR_EXISTS,       /* the name is taken */
    ERROR_CONFLICT,     /* not possible in the object's present state */
    ERROR_DENIED,       /* the caller may not do this */
    ERROR_TOO_LARGE,    /* past a limit on size */
    ERROR_CAPACITY,     /* past a limit on count, or the host has no room */
    ERROR_DISK_FULL,    /* the host's disk or the guest's */
    ERROR_TIMEOUT,      /* a deadline passed */
    ERROR_CLOSED,       /* the other end of a stream went away */
    ERROR_CANCELLED,    /* the client that wanted this went away */
    ERROR_CRASHED,      /* the guest or its VMM died, or broke the protocol */
    ERROR_CORRUPT,      /* stored data is damaged */
    ERROR_INCOMPATIBLE, /* made for another CPU, or by a newer Hutch */
    ERROR_UNAVAILABLE,  /* the daemon is starting or stopping, or cannot be reached */
    ERROR_CODE_COUNT,
};

struct error {
    enum error_code code;
    char message[768];
};

/* Each of these returns -1, so that `return error_set(...)` ends a failed function. */
int error_set(struct error *err, enum error_code code, const char *format, ...) PRINTF_LIKE(3, 4);

/* Appends errno's text, and keeps errno. The code is ERROR_DISK_FULL or ERROR_INTERNAL. */
int error_errno(struct error *err, const char *format, ...) PRINTF_LIKE(2, 3);

/* Puts "context: " before the message. */
int error_wrap(struct error *err, const char *format, ...) PRINTF_LIKE(2, 3);

/* The analyzer sees one file at a time, and would follow paths on which these report success. */
#ifdef __clang_analyzer__
#define error_set(...) (error_set(__VA_ARGS__), -1)
#define error_errno(...) (error_errno(__VA_ARGS__), -1)
#define error_wrap(...) (error_wrap(__VA_ARGS__), -1)
#endif

/* The code as the API spells it, such as "not_found", and back. Unknown ones are "internal". */
const char *error_code_name(enum error_code code);
enum error_code error_code_from_name(const char *name);
enum error_code error_code_from_number(uint64_t number);
