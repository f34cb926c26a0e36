/* Listing sandboxes, with the SDKs' filters. */
#include <string.h>

#include "base/alloc.h"
#include "e2b/control/page.h"
#include "e2b/control/views.h"
#include "e2b/router.h"
#include "e2b/wire/timestamp.h"

struct filter {
    struct url metadata;
    const char *states;
    const char *template;
    int64_t started_after_ms;
};

static void filter_free(struct filter *filter)
{
    url_free(&filter->metadata);
}

/* "metadata" is a query of its own, whose names and values were encoded once more before that. */
static int read_filter(const struct e2b_call *call, struct filter *filter, struct error *err)
{
    const char *metadata = e2b_call_query(call, "metadata");
    const char *after = e2b_call_query(call, "startedAfter");
    AUTO_FREE char *target = alloc_printf("/?%s", metadata ? metadata : "");

    filter->states = e2b_call_query(call, "state");
    filter->template = e2b_call_query(call, "template");
    if (after && !e2b_timestamp_parse(after, &filter->started_after_ms))
        return error_set(err, ERROR_INVALID, "\"startedAfter\" must be a time as in RFC 3339");
    if (url_parse(&filter->metadata, target, err) < 0)
        return error_wrap(err, "\"metadata\"");
    for (size_t i = 0; i < filter->metadata.parameter_count; i++) {
        const struct url_parameter *pair = &filter->metadata.parameters[i];

        if (!url_decode((char *)pair->name) || (*pair->value && !url_decode((char *)pair->value)))
            return error_set(err, ERROR_INVALID, "\"metadata\" holds a broken escape");
    }
    return 0;
}

static bool is_equal(const char *found, const char *wanted)
{
    return found && strcmp(found, wanted) == 0;
}

static bool passes(const struct filter *filter, json_object *item)
{
    json_object *metadata = json_get(item, "metadata", json_type_object);
    int64_t started_ms = 0;

    for (size_t i = 0; i < filter->metadata.parameter_count; i++) {
        const struct url_parameter *pair = &filter->metadata.parameters[i];

        if (!is_equal(json_get_string(metadata, pair->name), pair->value))
            return false;
    }
    e2b_timestamp_parse(json_get_string(item, "startedAt"), &started_ms);
    return started_ms >= filter->started_after_ms &&
           (!filter->states || strstr(filter->states, json_get_string(item, "state"))) &&
           (!filter->template || is_equal(json_get_string(item, "templateID"), filter->template));
}

static int list_sandboxes(struct e2b_call *call, struct error *err)
{
    AUTO(filter_free) struct filter filter = {0};
    AUTO_PAGE struct e2b_page page = {0};
    AUTO_JSON json_object *views = NULL;

    if (read_filter(call, &filter, err) < 0 || e2b_page_begin(&page, call, err) < 0 ||
        !(views = e2b_box_list(call->client, err)))
        return -1;
    if (strcmp(call->url.path, "/sandboxes") == 0) { /* the first version has no pages */
        filter.states = "running";
        page.limit = UINT64_MAX;
    }
    for (size_t i = 0; i < json_length(views) && !page.has_more; i++) {
        AUTO_BOX struct e2b_box box = {0};

        if (!e2b_box_adopt(&box, e2b_page_candidate(&page, views, i)) ||
            e2b_box_is(&box, "crashed") || e2b_box_is(&box, "starting"))
            continue;

        AUTO_JSON json_object *item = e2b_view_listed(&box);
        if (passes(&filter, item))
            e2b_page_offer(&page, box.view, TAKE(item));
    }
    return e2b_page_reply(&page, call, err);
}

const struct e2b_route e2b_listing_routes[] = {
    {"GET", "/sandboxes", list_sandboxes, E2B_REST, 0},
    {"GET", "/v2/sandboxes", list_sandboxes, E2B_REST, 0},
    {0},
};
