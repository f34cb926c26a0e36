#include "daemon/daemon.h"

#include <unistd.h>

enum {
    EMULATION_SLOWDOWN = 10,
    /* A client that has just been answered usually sends its next request within this time. */
    QUIET_MS = 25,
    LONGEST_DEFERRAL_MS = 300,
    CPUS_WITH_ONE_TO_SPARE = 4,
};

const char *daemon_isolation(const struct daemon *daemon)
{
    return daemon->config->inside_emulator ? "emulated" : "hardware";
}

static int64_t scaled(const struct daemon *daemon, int64_t hardware_ms)
{
    return hardware_ms * (daemon->config->inside_emulator ? EMULATION_SLOWDOWN : 1);
}

int64_t daemon_deadline(const struct daemon *daemon, int64_t hardware_ms)
{
    return clock_deadline(scaled(daemon, hardware_ms));
}

struct daemon *daemon_begin_urgent(struct daemon *daemon)
{
    daemon->urgent_jobs++;
    return daemon;
}

void daemon_end_urgent(struct daemon **daemon)
{
    (*daemon)->urgent_jobs--;
}

void daemon_wait_for_quiet(struct daemon *daemon)
{
    if (sysconf(_SC_NPROCESSORS_ONLN) >= CPUS_WITH_ONE_TO_SPARE)
        return;

    int64_t latest = daemon_deadline(daemon, LONGEST_DEFERRAL_MS);
    while (!daemon->stopping) {
        int64_t now = clock_now_ms();
        int64_t quiet_at = daemon->last_request_ms + scaled(daemon, QUIET_MS);

        if (daemon->urgent_jobs > 0)
            wait_ms(scaled(daemon, QUIET_MS));
        else if (now < MIN(quiet_at, latest))
            wait_ms(quiet_at - now);
        else
            return;
    }
}
