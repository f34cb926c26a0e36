#include "cli/interrupt.h"

#include <signal.h>
#include <sys/socket.h>

#include "base/unix.h"

static int peer = -1;
static volatile sig_atomic_t caught;

static void on_signal(int number)
{
    caught = number;
    shutdown(peer, SHUT_RDWR);
}

int interrupt_catch(struct error *err)
{
    static const int numbers[] = {SIGINT, SIGTERM, SIGHUP};
    const struct sigaction action = {.sa_handler = on_signal,
                                     .sa_flags = (int)(SA_RESTART | SA_RESETHAND)};
    int ours;

    if (unix_pair(SOCK_STREAM, &ours, &peer, err) < 0)
        return -1;
    signal(SIGPIPE, SIG_IGN);

    /* One that our parent had us ignore, as nohup does, stays ignored. */
    for (size_t i = 0; i < ARRAY_SIZE(numbers); i++) {
        struct sigaction before;

        if (sigaction(numbers[i], NULL, &before) == 0 && before.sa_handler != SIG_IGN)
            sigaction(numbers[i], &action, NULL);
    }
    return ours;
}

void interrupt_raise(void)
{
    shutdown(peer, SHUT_RDWR);
}

int interrupt_signal(void)
{
    return caught;
}
