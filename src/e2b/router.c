#include "e2b/router.h"

#include <string.h>

#include "base/alloc.h"
#include "base/id.h"
#include "base/text.h"
#include "e2b/guest.h"
#include "e2b/keys.h"

enum {
    ENVD_PORT = 49983,
    INTERPRETER_PORT = 49999,
};

static const struct e2b_route *const control_tables[] = {e2b_sandbox_routes, e2b_listing_routes,
                                                         e2b_metrics_routes, e2b_template_routes,
                                                         e2b_build_routes,   NULL};
static const struct e2b_route *const envd_tables[] = {e2b_process_routes, e2b_file_routes,
                                                      e2b_transfer_routes, e2b_watch_routes, NULL};
static const struct e2b_route *const interpreter_tables[] = {e2b_code_routes, NULL};

/* ---- Routes */

static bool matches(struct e2b_call *call, const char *pattern)
{
    const char *path = call->url.path;

    for (size_t count = 0; *pattern; pattern++) {
        size_t length = strcspn(path, "/");

        if (*pattern != '*' && *pattern != *path++)
            return false;
        if (*pattern != '*')
            continue;
        free(call->parts[count]);
        call->parts[count] = alloc_printf("%.*s", (int)length, path);
        if (length == 0 || !url_decode(call->parts[count++]))
            return false;
        path += length;
    }
    return *path == '\0';
}

/* Sets the dialect, so that even a refusal is understood. */
static const struct e2b_route *find_route(struct e2b_call *call,
                                          const struct e2b_route *const *tables)
{
    for (; *tables; tables++) {
        for (const struct e2b_route *route = *tables; route->method; route++) {
            if (strcmp(route->method, call->head->method) == 0 && matches(call, route->pattern)) {
                call->dialect = route->dialect;
                return route;
            }
        }
    }
    return NULL;
}

static int follow_route(struct e2b_call *call, const struct e2b_route *route, struct error *err)
{
    const char *type = e2b_call_header(call, "Content-Type");
    bool is_connect = call->dialect == E2B_UNARY || call->dialect == E2B_STREAM;

    if (!route) {
        AUTO_FREE char *what = alloc_printf("%s %.200s", call->head->method, call->url.path);

        return e2b_unsupported(call, what, err);
    }
    if (is_connect && type && !strstr(type, "json"))
        return e2b_unsupported(call, "an encoding other than JSON", err);
    if ((is_connect || route->flags & E2B_BODY) && e2b_call_read_body(call, err) < 0)
        return -1;

    AUTO_TURN struct e2b_turn *turn =
        route->flags & E2B_ALONE ? e2b_box_take_turn(call->parts[0]) : NULL;
    if (route->flags & E2B_SANDBOX &&
        e2b_box_find(&call->box, call->client, call->parts[0], err) < 0)
        return -1;
    if (e2b_call_timeout_ms(call) > 0)
        call->client->deadline = clock_deadline(e2b_call_timeout_ms(call));
    return route->handle(call, err);
}

static int refuse(struct e2b_call *call, const char *why, struct error *err)
{
    error_set(err, ERROR_DENIED, "%s", why);
    return e2b_call_fail_as(call, E2B_UNAUTHENTICATED);
}

static int serve_control(struct e2b_call *call, struct error *err)
{
    const struct e2b_route *route = find_route(call, control_tables);

    if (e2b_secret_matches(call->server->key, e2b_call_header(call, "X-API-Key")))
        e2b_peer_prove(call->peer);
    else if (!(route && route->flags & E2B_KEYLESS))
        return refuse(call, "the API key is wrong; set E2B_API_KEY as \"hutch e2b\" prints it",
                      err);
    return follow_route(call, route, err);
}

/* ---- Sandboxes */

static bool has_token(const struct e2b_call *call, const char *id, enum e2b_purpose purpose)
{
    const char *header =
        purpose == E2B_TOKEN_ACCESS ? "X-Access-Token" : "E2B-Traffic-Access-Token";

    return e2b_secret_matches(e2b_token_for(call->server->key, purpose, id).text,
                              e2b_call_header(call, header));
}

static int report_pause(struct e2b_call *call, struct error *err)
{
    error_set(err, ERROR_NOT_FOUND,
              "the sandbox \"%s\" was not found: it is paused, and connect() resumes it",
              call->box.id);
    return e2b_call_fail_as(call, E2B_UNREACHABLE);
}

static int find_box(struct e2b_call *call, const char *id, struct error *err)
{
    if (e2b_box_find(&call->box, call->client, id, err) == 0)
        return 0;
    return err->code == ERROR_NOT_FOUND ? e2b_call_fail_as(call, E2B_UNREACHABLE) : -1;
}

static int wake_box(struct e2b_call *call, struct error *err)
{
    struct e2b_box *box = &call->box;

    if (!e2b_box_is_paused(box))
        return 0;
    if (!json_get_bool(box->record, "auto_resume"))
        return report_pause(call, err);
    return e2b_box_resume(box, call->client, e2b_box_waking_timeout_s(box), err);
}

static bool has_public_ports(const struct e2b_box *box)
{
    json_object *network = json_get(box->record, "network", json_type_object);
    json_object *public = json_get(network, "allowPublicTraffic", json_type_boolean);

    return !public || json_object_get_boolean(public);
}

/* Waits out a pause that is under way. `visit` is to end after the request's last use of it. */
static int enter_box(struct e2b_call *call, struct e2b_visit *visit, const char *id,
                     bool has_credentials, struct error *err)
{
    AUTO_TURN struct e2b_turn *turn = e2b_box_take_turn(id);

    if (find_box(call, id, err) < 0)
        return -1;
    if (!has_credentials && !has_public_ports(&call->box))
        return error_set(err, ERROR_DENIED,
                         "this sandbox's ports need the header E2B-Traffic-Access-Token");
    if (wake_box(call, err) < 0)
        return -1;
    *visit = e2b_visit_begin(call->server->socket_path, id);
    return 0;
}

/* A sandbox that ended under a request must not pass for a missing file or process. */
static int explain_failure(struct e2b_call *call, const char *id, struct error *err)
{
    struct error cause;

    if (call->failure_status || err->code == ERROR_CANCELLED)
        return -1;
    call->client->deadline = NO_DEADLINE;
    if (find_box(call, id, &cause) < 0 && call->failure_status)
        *err = cause;
    else if (err->code == ERROR_CONFLICT && e2b_box_expiry_ms(&call->box) == 0)
        report_pause(call, err);
    return -1;
}

static int serve_inside(struct e2b_call *call, const struct e2b_route *route, const char *id,
                        struct error *err)
{
    AUTO_VISIT struct e2b_visit visit = {0};

    e2b_peer_prove(call->peer);
    if (enter_box(call, &visit, id, true, err) < 0 || e2b_read_user(call, err) < 0)
        return -1;
    return follow_route(call, route, err) < 0 ? explain_failure(call, id, err) : 0;
}

static int serve_sandbox(struct e2b_call *call, const char *id, uint16_t port, struct error *err)
{
    bool has_access = has_token(call, id, E2B_TOKEN_ACCESS);
    bool has_traffic = has_token(call, id, E2B_TOKEN_TRAFFIC);

    if (port == ENVD_PORT || port == INTERPRETER_PORT) {
        if (url_parse(&call->url, call->head->target, err) < 0)
            return -1;

        const struct e2b_route *route =
            find_route(call, port == ENVD_PORT ? envd_tables : interpreter_tables);
        /* The SDKs send only the traffic token when they manage contexts. */
        if (!has_access && !(has_traffic && port == INTERPRETER_PORT))
            return refuse(call, "the sandbox's access token is wrong or missing", err);
        return serve_inside(call, route, id, err);
    }
    /* An id is no secret from the host's other users. */
    if (has_traffic)
        e2b_peer_prove(call->peer);
    else if (!call->peer->is_own)
        return refuse(call,
                      "only the user who runs \"hutch e2b\" reaches a sandbox's ports without the "
                      "header E2B-Traffic-Access-Token",
                      err);

    AUTO_VISIT struct e2b_visit visit = {0};
    return enter_box(call, &visit, id, has_traffic, err) < 0 ? -1 : e2b_forward(call, port, err);
}

/* However many ask, they take one of the owner's connections to the daemon, and do not keep it. */
static json_object *list_for_anyone(const struct e2b_server *server, struct error *err)
{
    AUTO_TURN struct e2b_turn *turn = e2b_turn_take("listing");
    AUTO(client_close) struct client client = client_at(server->socket_path);

    return e2b_box_list(&client, err);
}

/* Such a URL does not say whose it is, so each sandbox's token is tried. */
static int serve_signed(struct e2b_call *call, struct error *err)
{
    const char *path = e2b_call_query(call, "path");
    const struct e2b_route *route = find_route(call, envd_tables);
    const struct e2b_signed_url url = {
        .path = path ? path : "",
        .operation = strcmp(call->head->method, "GET") == 0 ? "read" : "write",
        .user = e2b_call_query(call, "username"),
        .expiration = e2b_call_query(call, "signature_expiration"),
        .signature = e2b_call_query(call, "signature"),
    };
    uint64_t expires_s = UINT64_MAX;

    if (e2b_call_query_number(call, "signature_expiration", &expires_s, err) < 0)
        return -1;
    if (expires_s < (uint64_t)(clock_wall_ms() / MS_PER_S))
        return refuse(call, "the signature has expired", err);

    AUTO_JSON json_object *views = list_for_anyone(call->server, err);
    for (size_t i = 0; i < json_length(views); i++) {
        const char *id = json_get_string(json_object_array_get_idx(views, i), "id");

        if (e2b_signature_matches(&url,
                                  e2b_token_for(call->server->key, E2B_TOKEN_ACCESS, id).text))
            return serve_inside(call, route, id, err);
    }
    return views ? refuse(call, "the signature is wrong, or its sandbox is gone", err) : -1;
}

static bool parse_port(const char *text, uint16_t *port)
{
    uint64_t number = 0;
    bool valid = text_parse_u64(text, &number) && number > 0 && number <= UINT16_MAX;

    *port = (uint16_t)number;
    return valid;
}

/* "PORT-ID.anything", as getHost() gives it. */
static bool parse_host(const char *host, struct id *id, uint16_t *port)
{
    AUTO_FREE char *label = alloc_printf("%.*s", (int)strcspn(host, "."), host);
    char *rest = label;

    return parse_port(strsep(&rest, "-"), port) && rest && id_parse(rest, id);
}

int e2b_dispatch(struct e2b_call *call, struct error *err)
{
    const char *named = e2b_call_header(call, "E2b-Sandbox-Id");
    const char *named_port = e2b_call_header(call, "E2b-Sandbox-Port");
    const char *host = e2b_call_header(call, "Host");
    uint16_t port = ENVD_PORT;
    struct id id;

    if (named && named_port && !parse_port(named_port, &port))
        return error_set(err, ERROR_INVALID, "E2b-Sandbox-Port must be from 1 to 65535");
    if (named)
        return serve_sandbox(call, named, port, err);
    if (host && parse_host(host, &id, &port))
        return serve_sandbox(call, id.text, port, err);
    if (url_parse(&call->url, call->head->target, err) < 0)
        return -1;
    if (strcmp(call->url.path, "/files") == 0 && e2b_call_query(call, "signature"))
        return serve_signed(call, err);
    return serve_control(call, err);
}
