/* The handlers of AGENT_PROCESS_*, and the sending of output, which code cells share. */
#pragma once

#include "agent/exchange.h"
#include "agent/process/process.h"

exchange_handler serve_process_start;
exchange_handler serve_process_list;
exchange_handler serve_process_wait;
exchange_handler serve_process_output;
exchange_handler serve_process_input;
exchange_handler serve_process_signal;
exchange_handler serve_process_resize;

/* The part of each stream that a request is about. */
struct output_window {
    uint64_t origins[PROCESS_STREAMS]; /* sent as offset 0 */
    uint64_t limit;                    /* how much is sent from there */
};

/* Sends AGENT_OUTPUT frames for what lies between the observer's offsets and the view's sizes. */
int serve_new_output(struct exchange *exchange, struct observer *observer,
                     const struct process_view *view, const struct output_window *window,
                     struct error *err);
