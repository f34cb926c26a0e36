/* Running the operator's policy program. docs/users.md gives its side of this. */
#include <signal.h>
#include <string.h>
#include <sys/wait.h>

#include "base/fiber.h"
#include "base/log.h"
#include "base/pace.h"
#include "base/text.h"
#include "broker/child.h"
#include "broker/operator.h"

#define BLANKS " \t"

enum {
    LONGEST_OUTPUT = 4 * KIB
};

struct feeding {
    struct stream *stream;
    struct bytes text;
};

struct draining {
    struct stream *stream;
    struct buffer text; /* the start of it */
};

static void draining_free(struct draining *draining)
{
    buffer_free(&draining->text);
}

/* A program may well answer without reading it all. */
static void feed(void *argument)
{
    struct feeding *feeding = argument;
    struct error ignored;

    stream_write(feeding->stream, feeding->text.data, feeding->text.size, &ignored);
    stream_close(feeding->stream);
}

static void drain(void *argument)
{
    struct draining *draining = argument;
    struct stream *stream = draining->stream;
    struct error ignored;

    while (clock_now_ms() < stream->deadline && stream_fill(stream, &ignored) > 0) {
        struct bytes piece = stream_buffered(stream);

        buffer_append(&draining->text, piece.data,
                      MIN(piece.size, LONGEST_OUTPUT - draining->text.size));
        stream_consume(stream, piece.size);
        pace(piece.size);
    }
}

static int check_status(int status, struct error *err)
{
    if (WIFSIGNALED(status))
        return error_set(err, ERROR_INTERNAL, "it was killed by signal %d", WTERMSIG(status));
    if (WEXITSTATUS(status) != 0)
        return error_set(err, ERROR_INTERNAL, "it exited with status %d", WEXITSTATUS(status));
    return 0;
}

/* All of the output counts, so that a program that goes on to say something else allows nothing. */
static int read_answer(struct buffer *output, struct error *err)
{
    char *text = buffer_string(output);
    AUTO_BUFFER struct buffer reason = {0};

    if (text_starts_with(text, "allow") && output->size < LONGEST_OUTPUT &&
        strlen("allow") + strspn(text + strlen("allow"), BLANKS "\r\n") == output->size)
        return 0;
    if (!text_starts_with(text, "deny"))
        return error_set(err, ERROR_INTERNAL, "it printed neither \"allow\" alone nor \"deny\"");

    text += strlen("deny");
    text += strspn(text, BLANKS ":");

    struct bytes line = {(const uint8_t *)text, MIN(strcspn(text, "\r\n"), BROKER_MAX_REASON)};
    line.size -= text_unfinished_utf8(line);
    text_append_printable(&reason, line);
    return error_set(err, ERROR_DENIED, "%s", buffer_string(&reason));
}

static int converse(struct child *child, struct bytes question, int64_t deadline, struct error *err)
{
    struct feeding input = {&child->input, question};
    AUTO(draining_free) struct draining output = {.stream = &child->output};
    AUTO(draining_free) struct draining errors = {.stream = &child->errors};
    struct fiber_group pipes = {0};
    int status = 0;

    child->input.deadline = child->output.deadline = child->errors.deadline = deadline;
    fiber_group_spawn(&pipes, feed, &input);
    fiber_group_spawn(&pipes, drain, &output);
    fiber_group_spawn(&pipes, drain, &errors);

    int result = child_wait(child, deadline, &status, err);
    kill(-child->pid, SIGKILL); /* what it left behind would keep the pipes open */
    fiber_group_wait(&pipes);
    if (errors.text.size > 0)
        log_warning("the policy program says: %s", buffer_string(&errors.text));
    if (result < 0 || check_status(status, err) < 0)
        return -1;
    return read_answer(&output.text, err);
}

int broker_judge(const struct policy_config *config, struct bytes question, struct error *err)
{
    static const char *const environment[] = {"PATH=/usr/local/bin:/usr/bin:/bin", "LANG=C.UTF-8",
                                              NULL};
    static size_t running;
    const char *const argv[] = {config->program, NULL};
    AUTO_CHILD struct child child = {0};

    if (!config->program)
        return error_set(err, ERROR_INTERNAL, "the config names none");
    if (running == BROKER_MAX_JUDGES)
        return error_set(err, ERROR_CAPACITY, "%d of it are running already", BROKER_MAX_JUDGES);
    if (child_start(&child, argv, environment, err) < 0)
        return -1;

    running++;
    int result = converse(&child, question, clock_deadline(config->timeout_s * MS_PER_S), err);
    running--;
    return result;
}
