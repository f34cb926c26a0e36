#include "base/pace.h"

#include "base/fiber.h"
#include "base/macros.h"

enum {
    WORK_PER_TURN = 1 * MIB,
    WORK_PER_PIECE = 4 * KIB, /* so that empty pieces count too */
};

void pace(size_t size)
{
    static size_t work; /* one count serves all: the busiest fiber is the likeliest to fill it */

    work += size + WORK_PER_PIECE;
    if (work < WORK_PER_TURN)
        return;
    work = 0;
    fiber_yield();
}
