/* For tests that are `void test(void)`, and that the file's set_up_and_run() calls in a fiber. */
#pragma once

#include "base/fiber.h"
#include "testing.h"

/* clang-format off */
#define IN_FIBER(test) {.name = #test, .test_func = in_fiber, .initial_state = (void *)(test)}
/* clang-format on */

static void set_up_and_run(void *test);

static inline void in_fiber(void **test)
{
    fiber_run(set_up_and_run, *test);
}
