/* Which requests the audit log gets, and what it is told of them. */
#include <string.h>

#include "base/alloc.h"
#include "daemon/api/exchange.h"

static bool is_worth_a_record(const struct call *call, const struct route *route,
                              const struct error *failure)
{
    if (!route)
        return true;
    if (route->flags & ROUTE_QUIET)
        return false;
    if (strcmp(route->method, "GET") != 0 || (failure && failure->code == ERROR_DENIED))
        return true;

    /* Reading counts only when an admin names a thing that may be another's. */
    owner_id owner = call->sandbox ? call->sandbox->owner : call->caller.owner;
    return call->caller.admin && call->parameters[0] &&
           (owner != call->caller.uid || !call->sandbox);
}

/* The rest of the query and the body may hold secrets. */
void call_audit(const struct call *call, const struct route *route, const struct error *failure)
{
    if (!audit_is_on(call->daemon) || !is_worth_a_record(call, route, failure))
        return;

    const struct http_head *head = &call->exchange->reader->head;
    AUTO_FREE char *path = alloc_printf("%.*s", (int)strcspn(head->target, "?"), head->target);
    AUTO_JSON json_object *request = json_object_new_object();
    json_object *record = audit_new_record("api", &call->caller, call->sandbox);

    json_put_string(request, "method", head->method);
    json_put_string(request, "route", path);
    json_put_string(request, "path", call_query(call, "path"));
    json_put_string(request, "name", call_query(call, "name"));
    json_put_string(request, "reference", json_get_string(call->body, "reference"));
    json_put_string(record, "error", failure ? error_code_name(failure->code) : NULL);
    audit_put_request(record, request);
    audit_note(call->daemon, record);
}
