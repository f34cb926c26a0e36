/*
 * What Buildah prints, as the events of a build: "step", "cached" and "output". The steps' own
 * output is mixed into it, so nothing here is more than a report, and what is kept is bounded.
 */
#pragma once

#include "base/json.h"

/* Takes `event` over. */
typedef int build_listener(void *context, json_object *event, struct error *err);

struct transcript {
    json_object *stages; /* borrowed from the plan */
    build_listener *listen;
    void *context;

    uint32_t steps_run;
    uint32_t steps_cached;

    uint64_t stage; /* where Buildah is, by its own count */
    uint64_t number;
    uint64_t count;
    json_object *step; /* the event of the user's latest step */
    bool is_added;     /* Buildah's latest is not one of the user's */
    bool is_new;       /* nothing has followed its own line */
    struct buffer line;
    struct buffer complaint; /* from the last "Error: " on */
};

int transcript_feed(struct transcript *transcript, struct bytes data, struct error *err);

/* Reports a last line that has no end. */
int transcript_finish(struct transcript *transcript, struct error *err);

/* Fails, with the latest step and `reason`, or Buildah's own if that is NULL. */
int transcript_blame(struct transcript *transcript, enum error_code code, const char *reason,
                     struct error *err);

void transcript_free(struct transcript *transcript);

/* A new event with its "type". */
json_object *build_event(const char *type);
