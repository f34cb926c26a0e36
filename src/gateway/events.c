#include "gateway/events.h"

#include <string.h>

#include "base/text.h"
#include "gateway/link.h"
#include "gateway/settings.h"

enum {
    MAX_TEXT = 512,
    BURST_S = 10,
};

#define NS_PER_S (NS_PER_MS * MS_PER_S)

/* When each allowance is whole again. Denials have their own, so that a busy guest loses none. */
static int64_t denials_paid_ns, others_paid_ns;
static uint64_t dropped;

void events_put_text(struct buffer *fields, enum gateway_tag tag, const char *text)
{
    AUTO_BUFFER struct buffer printable = {0};

    if (!text)
        return;
    text_append_printable(&printable,
                          (struct bytes){(const uint8_t *)text, strnlen(text, MAX_TEXT)});
    printable.size = MIN(printable.size, MAX_TEXT);
    printable.size -= text_unfinished_utf8(buffer_bytes(&printable));
    wire_put_string(fields, tag, buffer_string(&printable));
}

static bool take_allowance(int64_t *paid_ns)
{
    int64_t now = clock_now_ns();
    int64_t next = MAX(*paid_ns, now) + NS_PER_S / (int64_t)settings_current()->events_per_s;

    if (next > now + BURST_S * NS_PER_S)
        return false;
    *paid_ns = next;
    return true;
}

void events_post(enum gateway_verdict verdict, struct buffer *fields)
{
    int64_t *paid_ns = verdict == GATEWAY_VERDICT_DENIED ? &denials_paid_ns : &others_paid_ns;

    wire_put_u64(fields, GATEWAY_TAG_VERDICT, verdict);
    if (dropped > 0)
        wire_put_u64(fields, GATEWAY_TAG_DROPPED, dropped);
    dropped = take_allowance(paid_ns) && link_post_event(buffer_bytes(fields)) ? 0 : dropped + 1;
}

void events_post_dropped(void)
{
    AUTO_BUFFER struct buffer fields = {0};

    wire_put_u64(&fields, GATEWAY_TAG_DROPPED, dropped);
    if (dropped > 0 && link_post_event(buffer_bytes(&fields)))
        dropped = 0;
}
