/* Pages of a list. A token is a place in the order, so items may go while a client is paging. */
#pragma once

#include "e2b/call.h"

#define AUTO_PAGE AUTO(e2b_page_free)

struct e2b_page {
    json_object *items;
    bool newest_first;
    uint64_t limit;
    const char *after;
    char *last; /* the place of the last item */
    bool has_more;
};

/* Reads "limit", "nextToken" and "order". */
int e2b_page_begin(struct e2b_page *page, const struct e2b_call *call, struct error *err);
void e2b_page_free(struct e2b_page *page);

/* The `index`th, in the page's order, of one of the daemon's lists. */
json_object *e2b_page_candidate(const struct e2b_page *page, json_object *views, size_t index);

/* Takes over `item`, which stands for that view. */
void e2b_page_offer(struct e2b_page *page, json_object *view, json_object *item);
int e2b_page_reply(struct e2b_page *page, struct e2b_call *call, struct error *err);
