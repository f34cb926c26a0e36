#include "batch/patience.h"

enum {
    PAUSE_MS = 200,
    FOR_ROOM_MS = 10 * 60 * 1000,
    FOR_A_RESTART_MS = 30 * 1000,
};

bool patience_wait(struct patience *patience, const struct client *client, const struct error *why)
{
    bool is_full = why->code == ERROR_CAPACITY;
    bool room_will_come = is_full && patience->running && *patience->running > 0;

    if (!is_full && why->code != ERROR_UNAVAILABLE && why->code != ERROR_CLOSED)
        return false;
    if (patience->since_ms == 0 || room_will_come)
        patience->since_ms = clock_now_ms();
    if (clock_now_ms() - patience->since_ms > (is_full ? FOR_ROOM_MS : FOR_A_RESTART_MS) ||
        wait_for_fd(client->cancel_fd, POLLIN, clock_deadline(PAUSE_MS)))
        return false;

    /* Our last job may have ended just after the refusal, so the first pause says nothing. */
    if (clock_now_ms() - patience->since_ms > MS_PER_S && patience->on_wait && !patience->told) {
        patience->on_wait(why->message);
        patience->told = true;
    }
    return true;
}
