/*
 * For fuzzers, which own the main thread: keeps one stage (stage.h) open on another thread, since
 * opening a store for each input would take most of the time.
 */
#pragma once

#include "daemon/api/stage.h"

/* Calls `play` in a fiber, and returns when it and the connections that it made have ended. */
void stage_thread_play(void (*play)(struct bytes input), struct bytes input);

/* Aborts unless a reply in JSON is whole and every line of it parses. */
void stage_check_reply(struct stage_reply *reply);
