/* Keeps a loop whose peers are so quick that it never waits from starving the other fibers. */
#pragma once

#include <stddef.h>

/* Call it for each piece that is moved. Now and then it yields. */
void pace(size_t size);
