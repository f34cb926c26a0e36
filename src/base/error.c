#include "base/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static const char *const names[ERROR_CODE_COUNT] = {
    [ERROR_NONE] = "none",
    [ERROR_INTERNAL] = "internal",
    [ERROR_INVALID] = "invalid_request",
    [ERROR_NOT_FOUND] = "not_found",
    [ERROR_EXISTS] = "already_exists",
    [ERROR_CONFLICT] = "conflict",
    [ERROR_DENIED] = "permission_denied",
    [ERROR_TOO_LARGE] = "too_large",
    [ERROR_CAPACITY] = "no_capacity",
    [ERROR_DISK_FULL] = "disk_full",
    [ERROR_TIMEOUT] = "timeout",
    [ERROR_CLOSED] = "connection_closed",
    [ERROR_CANCELLED] = "cancelled",
    [ERROR_CRASHED] = "sandbox_crashed",
    [ERROR_CORRUPT] = "corrupt",
    [ERROR_INCOMPATIBLE] = "incompatible",
    [ERROR_UNAVAILABLE] = "unavailable",
};

/* Writes "<format>: <cause>". The arguments may point into the old message. */
PRINTF_LIKE(4, 0)
static void compose(struct error *err, enum error_code code, const char *cause, const char *format,
                    va_list arguments)
{
    struct error composed = {.code = code};
    char *text = composed.message;
    const size_t size = sizeof(composed.message);
    int length = vsnprintf(text, size, format, arguments);

    if (cause && length >= 0 && (size_t)length < size)
        snprintf(text + length, size - (size_t)length, ": %s", cause);
    *err = composed;
}

int(error_set)(struct error *err, enum error_code code, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    compose(err, code, NULL, format, arguments);
    va_end(arguments);
    return -1;
}

int(error_errno)(struct error *err, const char *format, ...)
{
    int number = errno;
    enum error_code code = number == ENOSPC || number == EDQUOT ? ERROR_DISK_FULL : ERROR_INTERNAL;
    va_list arguments;

    va_start(arguments, format);
    compose(err, code, strerror(number), format, arguments);
    va_end(arguments);
    errno = number;
    return -1;
}

int(error_wrap)(struct error *err, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    compose(err, err->code, err->message, format, arguments);
    va_end(arguments);
    return -1;
}

const char *error_code_name(enum error_code code)
{
    return names[error_code_from_number(code)];
}

enum error_code error_code_from_name(const char *name)
{
    for (int code = ERROR_INTERNAL; code < ERROR_CODE_COUNT; code++)
        if (strcmp(names[code], name) == 0)
            return code;
    return ERROR_INTERNAL;
}

enum error_code error_code_from_number(uint64_t number)
{
    return number > ERROR_NONE && number < ERROR_CODE_COUNT ? (enum error_code)number
                                                            : ERROR_INTERNAL;
}
