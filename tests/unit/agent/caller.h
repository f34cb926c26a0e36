/*
 * The daemon's side of a conversation with an agent that runs inside the test, on threads. Its root
 * is a temporary folder, and it has no cgroups and none of the requests that change the machine.
 */
#pragma once

#include <pthread.h>

#include "base/stream.h"
#include "hutch/agent_protocol.h"
#include "testing.h"

/* A field of a request: a string if there is `text`, or else a number. */
struct caller_field {
    enum agent_field tag;
    const char *text;
    uint64_t number;
};

#define TEXT(name, value) ((struct caller_field){AGENT_FIELD_##name, value, 0})
#define NUMBER(name, value) ((struct caller_field){AGENT_FIELD_##name, NULL, value})
#define FIELDS(...) ((struct caller_field[]){__VA_ARGS__, {0}})
#define NO_FIELDS ((struct caller_field[]){{0}})

/* A connection, and what has come on it for the latest request. */
struct caller {
    struct stream stream;
    pthread_t server;
    struct buffer started;
    struct buffer items; /* whole frames */
    struct buffer data;
    struct buffer outputs[2];
    uint64_t first_offsets[2];
    struct buffer answer;
    struct error failure; /* ERROR_NONE after AGENT_DONE */
};

#define AUTO_CALLER AUTO(caller_close)

/* For cmocka_run_group_tests(). */
int caller_start_agent(void **state);

/* A set-up for each test: a new root that holds only an empty /workspace. */
int caller_renew_root(void **state);
#define TEST(name) cmocka_unit_test_setup(name, caller_renew_root)

struct caller caller_open(void);

/* Returns when the agent has let go of the connection. */
void caller_close(struct caller *caller);

void caller_send(struct caller *caller, enum agent_message type, const struct caller_field *fields);
void caller_send_data(struct caller *caller, struct bytes data);
void caller_send_end(struct caller *caller);

/* Takes in one frame and returns its type; or takes in all up to the request's end. */
enum agent_message caller_step(struct caller *caller);
void caller_finish(struct caller *caller);

/* A whole request, with a run of data if `data` is not NULL. caller_do() expects success. */
void caller_try(struct caller *caller, enum agent_message type, const struct caller_field *fields,
                const struct bytes *data);
void caller_do(struct caller *caller, enum agent_message type, const struct caller_field *fields,
               const struct bytes *data);

/* A number in the answer, or UINT64_MAX. */
uint64_t caller_number(const struct caller *caller, enum agent_field field);

/* Runs a command in /workspace that must succeed, and returns its stdout until the next call. */
const char *caller_shell(const char *command);
