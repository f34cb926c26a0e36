#include "e2b/turn.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/alloc.h"
#include "base/fiber.h"

struct e2b_turn {
    char *name;
    LIST_ENTRY(e2b_turn) link;
};

static LIST_HEAD(, e2b_turn) held;
static struct fiber_signal ended;

static bool is_held(const char *name)
{
    const struct e2b_turn *turn;

    LIST_FOREACH (turn, &held, link)
        if (strcmp(turn->name, name) == 0)
            return true;
    return false;
}

struct e2b_turn *e2b_turn_take(const char *format, ...)
{
    struct e2b_turn *turn = NEW(struct e2b_turn);
    va_list arguments;

    va_start(arguments, format);
    if (vasprintf(&turn->name, format, arguments) < 0)
        abort();
    va_end(arguments);
    while (is_held(turn->name))
        fiber_signal_wait(&ended, NO_DEADLINE);
    LIST_INSERT_HEAD(&held, turn, link);
    return turn;
}

void e2b_turn_end(struct e2b_turn **variable)
{
    AUTO_FREE struct e2b_turn *turn = TAKE(*variable);

    if (!turn)
        return;
    LIST_REMOVE(turn, link);
    free(turn->name);
    fiber_signal_raise(&ended);
}
