/* A race between a host's addresses. */
#include <errno.h>
#include <netinet/tcp.h>
#include <string.h>

#include "base/fd.h"
#include "base/wait.h"
#include "broker/addresses.h"

enum {
    HEAD_START_MS = 250
};

struct race {
    struct pollfd lanes[WAIT_MAX_FDS];
    const struct egress_address *runners[WAIT_MAX_FDS];
    size_t running;
    uint16_t port;
    int failure; /* an errno */
};

static void leave_lane(struct race *race, size_t lane)
{
    race->running -= race->lanes[lane].fd >= 0;
    fd_close(&race->lanes[lane].fd);
}

static void end_race(struct race *race)
{
    for (size_t lane = 0; lane < WAIT_MAX_FDS; lane++)
        leave_lane(race, lane);
}

/*
 * Starts the attempt, or asks how it went. Only a connect() that succeeds marks a socket as used
 * for good; until then, whoever is handed it could aim it elsewhere once it has been reset.
 */
static bool is_connected(struct race *race, size_t lane)
{
    struct sockaddr_storage address;
    socklen_t size = egress_address_to_socket(race->runners[lane], race->port, &address);

    if (connect(race->lanes[lane].fd, (struct sockaddr *)&address, size) == 0 || errno == EISCONN)
        return true;
    if (errno != EINPROGRESS && errno != EALREADY) {
        /* That this host lacks one family says less than the other family's refusal. */
        if (race->failure != ECONNREFUSED)
            race->failure = errno;
        leave_lane(race, lane);
    }
    return false;
}

/* Returns whether the attempt is under way. */
static bool enter(struct race *race, size_t lane, const struct egress_address *address)
{
    int fd = socket(egress_address_is_ipv4(address) ? AF_INET : AF_INET6,
                    SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

    if (fd < 0) {
        race->failure = errno;
        return false;
    }
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &(int){1}, sizeof(int));
    leave_lane(race, lane);
    race->lanes[lane].fd = fd;
    race->runners[lane] = address;
    race->running++;
    return is_connected(race, lane) || race->lanes[lane].fd >= 0;
}

int addresses_connect(const struct addresses *addresses, uint16_t port, int64_t deadline,
                      struct egress_address *chosen, struct error *err)
{
    AUTO(end_race) struct race race = {.port = port};
    size_t next = 0;
    size_t entered = 0;

    for (size_t lane = 0; lane < WAIT_MAX_FDS; lane++)
        race.lanes[lane] = (struct pollfd){.fd = -1, .events = POLLOUT};

    while (next < addresses->count || race.running > 0) {
        if (clock_now_ms() >= deadline)
            return error_set(err, ERROR_TIMEOUT, "%s", strerror(ETIMEDOUT));
        if (next < addresses->count) {
            if (!enter(&race, entered % WAIT_MAX_FDS, &addresses->items[next++]))
                continue;
            entered++;
        }
        wait_for(race.lanes, WAIT_MAX_FDS,
                 next < addresses->count ? clock_deadline(HEAD_START_MS) : deadline);
        for (size_t lane = 0; lane < WAIT_MAX_FDS; lane++)
            if (race.lanes[lane].fd >= 0 && race.lanes[lane].revents && is_connected(&race, lane)) {
                *chosen = *race.runners[lane];
                return fd_take(&race.lanes[lane].fd);
            }
    }
    return error_set(err, ERROR_UNAVAILABLE, "%s", strerror(race.failure));
}
