/* What a sandbox's gateway reports: events for its log, and denials for the replies to commands. */
#pragma once

#include "base/json.h"

enum {
    TRAFFIC_MAX_DENIALS = 64
};

struct sandbox;

/* The newest distinct denials. A zeroed one is empty. */
struct traffic {
    json_object *denials; /* oldest first */
    int64_t denied;       /* how many there have ever been */
};

/* Takes the value of a GATEWAY_EVENT, which is hostile. */
void traffic_report(struct sandbox *sandbox, struct bytes event);

/*
 * Adds to a command's outcome the hosts that were "denied" since `traffic.denied` was `since`, and
 * the rules that "would_allow" them.
 */
void traffic_put_denials(struct sandbox *sandbox, int64_t since, json_object *outcome);
