/* Who is at the other end of a TCP connection on loopback. */
#pragma once

#include <stdbool.h>

enum {
    E2B_MAX_STRANGERS = 128
};

struct e2b_peer {
    bool is_own;      /* this process's user; false if the kernel cannot say */
    bool is_proven;   /* it has shown the key, a token or a signature */
    bool is_stranger; /* neither, and so counted */
};

/* Fills in a zeroed peer. False if it would be one stranger too many. */
bool e2b_peer_admit(struct e2b_peer *peer, int fd);
void e2b_peer_prove(struct e2b_peer *peer);
void e2b_peer_release(struct e2b_peer *peer);
