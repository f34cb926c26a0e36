#include "daemon/api/stage_thread.h"

#include <ctype.h>
#include <openssl/crypto.h>
#include <pthread.h>
#include <sanitizer/lsan_interface.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"

static struct {
    pthread_t thread;
    bool started;
    sem_t offered;
    sem_t played;
    void (*play)(struct bytes input); /* NULL to end */
    struct bytes input;
} turn;

/* LeakSanitizer cannot see the stacks of waiting fibers, so it looks only after they have ended. */
int __lsan_is_turned_off(void)
{
    return turn.started;
}

static void await(sem_t *semaphore)
{
    while (sem_wait(semaphore) < 0)
        continue; /* libFuzzer has a timer */
}

static void play_turns(void *unused)
{
    (void)unused;
    log_set_level(LOG_LEVEL_ERROR);
    stage_open();
    sem_post(&turn.played);
    for (await(&turn.offered); turn.play; await(&turn.offered)) {
        turn.play(turn.input);
        fiber_group_wait(&stage.served);
        sem_post(&turn.played);
    }
    stage_close();
}

static void *run_loop(void *unused)
{
    fiber_run(play_turns, NULL);
    return unused;
}

static void stop(void)
{
    turn.play = NULL;
    sem_post(&turn.offered);
    pthread_join(turn.thread, NULL);
    turn.started = false;
}

void stage_thread_play(void (*play)(struct bytes input), struct bytes input)
{
    if (!turn.started) {
        /* Its clean-up would come before the thread ends, and leak what that holds. */
        OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, NULL);
        sem_init(&turn.offered, 0, 0);
        sem_init(&turn.played, 0, 0);
        if (pthread_create(&turn.thread, NULL, run_loop, NULL) != 0)
            abort();
        await(&turn.played);
        atexit(stop); /* so that it comes before the removal of the stage's folders */
        turn.started = true;
    }
    turn.play = play;
    turn.input = input;
    sem_post(&turn.offered);
    await(&turn.played);
}

static bool is_json_lines(char *text)
{
    for (char *line; (line = strsep(&text, "\n")) && text;) {
        if (!text_is_utf8(bytes_of_string(line)))
            return false;
        for (char *at = line; *at; at++) /* base/json.c says why */
            if (!isascii(*at))
                *at = '_';

        json_tokener *tokener = json_tokener_new_ex(2 * JSON_TOKENER_DEFAULT_DEPTH);

        json_tokener_set_flags(tokener, JSON_TOKENER_STRICT);

        AUTO_JSON json_object *value = json_tokener_parse_ex(tokener, line, -1);
        json_tokener_free(tokener);
        if (!value)
            return false;
    }
    return true;
}

void stage_check_reply(struct stage_reply *reply)
{
    struct buffer *body = &reply->body;

    if (reply->is_json &&
        (!reply->complete || body->size == 0 || body->data[body->size - 1] != '\n' ||
         !is_json_lines(buffer_string(body)))) {
        fprintf(stderr, "a broken reply, which starts: %s\n", buffer_string(body));
        abort();
    }
}
