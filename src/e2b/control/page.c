#include "e2b/control/page.h"

#include <string.h>

#include "base/alloc.h"

enum {
    DEFAULT_LIMIT = 100
};

int e2b_page_begin(struct e2b_page *page, const struct e2b_call *call, struct error *err)
{
    const char *order = e2b_call_query(call, "order");

    *page = (struct e2b_page){
        .items = json_object_new_array(),
        .newest_first = !order || strcmp(order, "desc") == 0,
        .limit = DEFAULT_LIMIT,
        .after = e2b_call_query(call, "nextToken"),
    };
    if (order && !page->newest_first && strcmp(order, "asc") != 0)
        return error_set(err, ERROR_INVALID, "\"order\" must be asc or desc");
    if (e2b_call_query_number(call, "limit", &page->limit, err) < 0)
        return -1;
    return page->limit ? 0 : error_set(err, ERROR_INVALID, "\"limit\" must be at least 1");
}

void e2b_page_free(struct e2b_page *page)
{
    json_cleanup(&page->items);
    free(TAKE(page->last));
}

json_object *e2b_page_candidate(const struct e2b_page *page, json_object *views, size_t index)
{
    return json_object_array_get_idx(views,
                                     page->newest_first ? json_length(views) - 1 - index : index);
}

void e2b_page_offer(struct e2b_page *page, json_object *view, json_object *item)
{
    AUTO_JSON json_object *owned = item;
    AUTO_FREE char *place =
        alloc_printf("%s%s", json_get_string(view, "created_at"), json_get_string(view, "id"));

    if (page->after &&
        (page->newest_first ? strcmp(place, page->after) >= 0 : strcmp(place, page->after) <= 0))
        return;
    page->has_more = json_length(page->items) == page->limit;
    if (page->has_more)
        return;
    json_object_array_add(page->items, TAKE(owned));
    free(page->last);
    page->last = TAKE(place);
}

int e2b_page_reply(struct e2b_page *page, struct e2b_call *call, struct error *err)
{
    e2b_start_reply(call, 200);
    if (page->has_more)
        http_add_header(&call->writer, "X-Next-Token", page->last);
    return e2b_reply(call, 200, TAKE(page->items), err);
}
