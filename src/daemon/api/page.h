/* A page of a list, oldest first. Its cursor stays good when the item that it names is removed. */
#pragma once

#include "daemon/api/call.h"

enum {
    PAGE_DEFAULT_SIZE = 100,
    PAGE_MAX_SIZE = 1000
};

struct page {
    uint64_t limit;
    const char *after;
    struct page_item {
        char cursor[48];
        const void *object;
    } * items;
    size_t count;
};

#define AUTO_PAGE AUTO(page_free)

/* Reads `limit` and `after`. */
int page_begin(struct page *page, const struct call *call, struct error *err);
void page_offer(struct page *page, int64_t created_ms, const struct id *id, const void *object);

/* Replies with {KEY: [...], "next": CURSOR}. */
int page_reply(struct page *page, struct call *call, const char *key,
               json_object *(*view)(const void *object));
void page_free(struct page *page);
