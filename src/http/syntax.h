/* The small rules of RFC 9110 that reading and writing share. */
#pragma once

#include <stdbool.h>

/* What may be a method or a header's name, and a header's value. */
bool http_is_token(const char *text);
bool http_is_field_value(const char *text);

bool http_status_has_body(int status);

/* Such as "Not Found"; "" for a status that Hutch does not send. */
const char *http_status_reason(int status);
