#include "e2b/peer.h"

#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>

#include "base/fd.h"

static size_t strangers;

/* The kernel has answered by the time that send() returns. */
static bool look_up(const struct inet_diag_sockid *id, struct inet_diag_msg *found)
{
    AUTO_FD int fd = socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);
    const struct {
        struct nlmsghdr head;
        struct inet_diag_req_v2 body;
    } request = {
        {sizeof(request), SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST, 0, 0},
        {.sdiag_family = AF_INET, .sdiag_protocol = IPPROTO_TCP, .id = *id},
    };
    struct {
        struct nlmsghdr head;
        struct inet_diag_msg body;
    } reply;

    if (fd < 0 || send(fd, &request, sizeof(request), 0) < 0 ||
        recv(fd, &reply, sizeof(reply), MSG_DONTWAIT) != sizeof(reply) ||
        reply.head.nlmsg_type != SOCK_DIAG_BY_FAMILY)
        return false;
    *found = reply.body;
    return true;
}

static bool is_own(int fd)
{
    struct sockaddr_in ours = {0}, theirs = {0};
    struct inet_diag_msg found;

    if (getsockname(fd, (struct sockaddr *)&ours, &(socklen_t){sizeof(ours)}) < 0 ||
        getpeername(fd, (struct sockaddr *)&theirs, &(socklen_t){sizeof(theirs)}) < 0 ||
        ours.sin_family != AF_INET)
        return false;

    const struct inet_diag_sockid id = {
        .idiag_sport = theirs.sin_port,
        .idiag_dport = ours.sin_port,
        .idiag_src = {theirs.sin_addr.s_addr},
        .idiag_dst = {ours.sin_addr.s_addr},
        .idiag_cookie = {INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE},
    };
    /* A socket that was closed may read as root's, and one that is gone as its port's listener. */
    return look_up(&id, &found) && found.idiag_inode != 0 &&
           found.id.idiag_dport == ours.sin_port && found.idiag_uid == geteuid();
}

bool e2b_peer_admit(struct e2b_peer *peer, int fd)
{
    peer->is_own = is_own(fd);
    peer->is_stranger = !peer->is_own && strangers < E2B_MAX_STRANGERS;
    strangers += peer->is_stranger;
    return peer->is_own || peer->is_stranger;
}

void e2b_peer_prove(struct e2b_peer *peer)
{
    peer->is_proven = true;
    e2b_peer_release(peer);
}

void e2b_peer_release(struct e2b_peer *peer)
{
    strangers -= peer->is_stranger;
    peer->is_stranger = false;
}
