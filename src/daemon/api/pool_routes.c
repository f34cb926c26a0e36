/* /v1/pools */
#include "daemon/api/image_routes.h"
#include "daemon/api/server.h"
#include "daemon/api/source_fields.h"
#include "daemon/api/views.h"

static int list(struct call *call, struct error *err)
{
    json_object *reply = json_object_new_object();
    json_object *views = json_put_array(reply, "pools");
    const struct pool *pool;

    (void)err;
    TAILQ_FOREACH (pool, &call->daemon->pools, link)
        if (caller_may_use(&call->caller, pool->owner))
            json_object_array_add(views, view_pool(pool));
    return call_reply(call, 200, reply);
}

static int get(struct call *call, struct error *err)
{
    const struct pool *pool = pool_find(call->daemon, &call->caller, call->parameters[0], err);

    return pool ? call_reply(call, 200, view_pool(pool)) : -1;
}

static int set(struct call *call, struct error *err)
{
    struct source_request request = {0};
    struct image_pull pull = {0};
    uint32_t size = 0;
    const struct field fields[] = {
        SOURCE_FIELDS(&request),
        PULL_FIELDS(&pull),
        {"size", FIELD_U32, &size, .required = true, .max = POOL_MAX_SIZE},
        {0},
    };

    if (fields_read(call->body, fields, err) < 0 ||
        image_field_obtain(call, &request, &pull, err) < 0)
        return -1;

    const struct pool *pool =
        pool_set(call->daemon, &call->caller, call->parameters[0], &request, size, err);
    return pool ? call_reply(call, 200, view_pool(pool)) : -1;
}

static int remove_pool(struct call *call, struct error *err)
{
    struct pool *pool = pool_find(call->daemon, &call->caller, call->parameters[0], err);

    if (!pool || caller_check_may_change(&call->caller, pool->owner, "pool", pool->name, err) < 0)
        return -1;
    return pool_remove(pool, err);
}

const struct route pool_routes[] = {
    {"GET", "/v1/pools", list, 0, NULL},
    {"GET", "/v1/pools/{name}", get, 0, NULL},
    {"PUT", "/v1/pools/{name}", set, ROUTE_JSON, NULL},
    {"DELETE", "/v1/pools/{name}", remove_pool, 0, NULL},
    {0},
};
