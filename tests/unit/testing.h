/* What every unit test includes: cmocka, and a seeded generator for property tests. */
#pragma once

/* cmocka.h needs these first. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/error.h"

/* Fails with the error's message if `call` returns a negative number. */
#define assert_ok(call, err)                                                                       \
    do {                                                                                           \
        if ((call) < 0)                                                                            \
            fail_msg("%s: %s", #call, (err)->message);                                             \
    } while (0)

/* Fails unless the error has this code, and this text somewhere in its message. */
void assert_error(const struct error *err, enum error_code code, const char *text);

/* The same numbers in every run, unless HUTCH_SEED is set. */
uint64_t test_random(void);
uint64_t test_random_below(uint64_t bound);
void test_random_fill(void *data, size_t size);

/* A new folder, which is removed with its content when the program ends. */
const char *test_folder(void);
