#include "daemon/turns.h"

#include <string.h>

#include "base/alloc.h"
#include "base/fiber.h"

struct turn {
    owner_id owner;
    const char *name;
    LIST_ENTRY(turn) link;
};

static LIST_HEAD(, turn) turns;
static struct fiber_signal turn_ended;

static bool must_wait(const struct turn *wanted)
{
    const struct turn *turn;
    size_t count = 0;

    LIST_FOREACH (turn, &turns, link) {
        if (turn->owner != wanted->owner)
            continue;
        if (turn->name && wanted->name && strcmp(turn->name, wanted->name) == 0)
            return true;
        count++;
    }
    return count >= TURNS_OF_AN_OWNER;
}

struct turn *turn_take(owner_id owner, const char *name)
{
    struct turn *turn = NEW(struct turn);

    turn->owner = owner;
    turn->name = name;
    while (must_wait(turn))
        fiber_signal_wait(&turn_ended, NO_DEADLINE);
    LIST_INSERT_HEAD(&turns, turn, link);
    return turn;
}

void turn_end(struct turn **variable)
{
    AUTO_FREE struct turn *turn = TAKE(*variable);

    if (!turn)
        return;
    LIST_REMOVE(turn, link);
    fiber_signal_raise(&turn_ended);
}
