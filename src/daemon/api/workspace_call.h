/* What the handlers of a sandbox's commands, files and cells share. */
#pragma once

#include "daemon/api/call.h"
#include "daemon/workspace/workspace.h"

/* The call's sandbox, for as long as its client stays. */
#define WORKSPACE_OF(call)                                                                         \
    (&(struct workspace){(call)->sandbox, (call)->client_fd, &(call)->caller})

/* The request's raw body. */
struct data_source call_body_source(struct call *call);

/* Replies with `body`, or as `{key: body}`. NULL stands for a failure, and gives -1. */
int call_reply_or_fail(struct call *call, int status, json_object *body);
int call_reply_wrapped(struct call *call, const char *key, json_object *body);
