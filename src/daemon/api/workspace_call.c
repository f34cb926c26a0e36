#include "daemon/api/workspace_call.h"

static ssize_t read_body(void *call, void *data, size_t size, struct error *err)
{
    return call_read(call, data, size, err);
}

struct data_source call_body_source(struct call *call)
{
    return (struct data_source){.read = read_body, .context = call};
}

int call_reply_or_fail(struct call *call, int status, json_object *body)
{
    return body ? call_reply(call, status, body) : -1;
}

int call_reply_wrapped(struct call *call, const char *key, json_object *body)
{
    if (!body)
        return -1;

    json_object *reply = json_object_new_object();
    json_put(reply, key, body);
    return call_reply(call, 200, reply);
}
