#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/fiber.h"
#include "base/log.h"
#include "emulator/greeting.h"
#include "emulator/init/inner.h"

enum {
    /* While nobody is attached the port reads as ended, and no event tells of a newcomer. */
    DETACHED_CHECK_MS = 50
};

static void serve_forever(void *argument)
{
    struct stream *link = argument;
    struct error ignored;

    fiber_spawn(inner_reap, NULL);
    do {
        while (greeting_answer(link, &ignored) < 0)
            wait_ms(DETACHED_CHECK_MS);
    } while (!inner_serve(link));
}

int main(void)
{
    struct stream link = STREAM_CLOSED;
    struct error err;
    sigset_t all;

    if (getpid() != 1) {
        log_error("this is the init of Hutch's emulated host; run \"hutchd --accel emulate\"");
        return EXIT_FAILURE;
    }
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, NULL);
    if (inner_boot(&err) < 0 || (link.fd = inner_open_link(&err)) < 0)
        log_error("%s", err.message);
    else
        fiber_run(serve_forever, &link);
    inner_power_off();
}
