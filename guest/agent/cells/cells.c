#include "agent/cells/cells.h"

#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "agent/cells/context.h"
#include "agent/process/birth.h"
#include "agent/process/requests.h"
#include "base/alloc.h"
#include "base/id.h"
#include "base/text.h"

enum {
    START_TIMEOUT_MS = 120 * 1000,
    /* How long an interrupted cell has to end, before its runner is killed. */
    GRACE_MS = 10 * 1000,
    SEED_SIZE = 16,
    READ_STEP = 64 * KIB,
    LONGEST_RESULT = 16 * MIB,
    LONGEST_COMPLAINT = 400,
};

enum cell_stage {
    CELL_STARTING,
    CELL_RUNNING,
    CELL_INTERRUPTED,
    CELL_DOOMED, /* its runner is dying */
    CELL_ENDED,
};

struct cell {
    struct exchange *exchange;
    struct context *context;
    struct observer observer;
    struct output_window window;
    struct buffer line; /* from the runner, so far */
    enum cell_stage stage;
    int64_t deadline; /* of the stage */
    bool began;
    bool abandoned; /* by the daemon */
    bool timed_out;
    bool truncated;
    bool skipping_line;
    bool context_lost;
};

/* Counts the times that this machine may have been cloned. */
static _Atomic uint64_t clonings;

void cells_reseed(void)
{
    clonings++;
}

static void cell_free(struct cell *cell)
{
    observer_detach(&cell->observer);
    buffer_free(&cell->line);
}

static void enter(struct cell *cell, enum cell_stage stage, int64_t deadline)
{
    cell->stage = stage;
    cell->deadline = deadline;
}

static void doom(struct cell *cell)
{
    observer_signal(&cell->observer, SIGKILL, REACH_TREE);
    enter(cell, CELL_DOOMED, NO_DEADLINE);
}

/* As Ctrl-C would: os.system() ignores it while its child runs, so the child must get it too. */
static void interrupt(struct cell *cell)
{
    observer_signal(&cell->observer, SIGINT, REACH_GROUP);
    enter(cell, CELL_INTERRUPTED, clock_deadline(GRACE_MS));
}

/* The cell is still seen to its end, so that the next one finds the runner ready. */
static void abandon(struct cell *cell)
{
    cell->abandoned = true;
    for (size_t stream = 0; stream < PROCESS_STREAMS; stream++)
        observer_seek(&cell->observer, stream, OBSERVER_IGNORES);
}

/* Uses the context's runner from where its output stands now, or else starts one. */
static int find_runner(struct cell *cell, struct error *err)
{
    struct context *context = cell->context;

    if (context->control_fd >= 0) {
        context_observe(context, &cell->observer);

        struct process_view view = observer_look(&cell->observer);
        if (view.running) {
            for (size_t stream = 0; stream < PROCESS_STREAMS; stream++) {
                cell->window.origins[stream] = view.sizes[stream];
                observer_seek(&cell->observer, stream, view.sizes[stream]);
            }
            return 0;
        }
        observer_detach(&cell->observer);
        context_end_runner(context);
        cell->context_lost = true;
    }
    context->cloned = clonings;
    return context_start_runner(context, cell->exchange, &cell->observer, err);
}

static void send_code(struct cell *cell)
{
    struct bytes code = wire_bytes(cell->exchange->request, AGENT_FIELD_CODE);
    struct stream control = stream_from_fd(cell->context->control_fd);
    AUTO_BUFFER struct buffer message = {0};
    uint64_t cloned = clonings;
    char seed[2 * SEED_SIZE + 1] = "-";
    struct error err;

    if (cell->context->cloned != cloned) {
        uint8_t random[SEED_SIZE];

        random_fill(random, sizeof(random));
        text_hex(seed, (struct bytes){random, sizeof(random)});
        cell->context->cloned = cloned;
    }
    buffer_printf(&message, "%ju %zu %s\n", (uintmax_t)cell->context->execution_count + 1,
                  code.size, seed);
    buffer_append(&message, code.data, code.size);
    enter(cell, CELL_STARTING, control.deadline = clock_deadline(START_TIMEOUT_MS));
    if (stream_write(&control, message.data, message.size, &err) < 0 && err.code == ERROR_TIMEOUT)
        doom(cell);
}

static void take_line(struct cell *cell, struct bytes line)
{
    struct error ignored;

    if (cell->skipping_line) {
        cell->skipping_line = false;
    } else if (line.size > 1) {
        if (!cell->abandoned && exchange_send_data(cell->exchange, line, &ignored) < 0)
            abandon(cell);
    } else if (cell->stage == CELL_STARTING) {
        cell->began = true;
        cell->context->execution_count++;
        enter(cell, CELL_RUNNING, exchange_deadline(cell->exchange));
    } else if (cell->stage != CELL_DOOMED) {
        enter(cell, CELL_ENDED, NO_DEADLINE);
    }
}

/* Only whole lines are passed on, since the runner may die in the middle of one. */
static ssize_t read_control(struct cell *cell)
{
    struct buffer *line = &cell->line;
    uint8_t *fresh = buffer_reserve(line, READ_STEP);
    ssize_t count = read(cell->context->control_fd, fresh, READ_STEP);

    if (count <= 0)
        return count < 0 && errno == EAGAIN ? -1 : 0;
    line->size += (size_t)count;

    uint8_t *start = line->data;
    uint8_t *end = line->data + line->size;
    for (uint8_t *newline; (newline = memchr(fresh, '\n', (size_t)(end - fresh)));) {
        take_line(cell, (struct bytes){start, (size_t)(newline + 1 - start)});
        start = fresh = newline + 1;
    }
    if (start > line->data)
        buffer_consume(line, (size_t)(start - line->data));
    if (line->size > LONGEST_RESULT) {
        line->size = 0;
        cell->skipping_line = cell->truncated = true;
    }
    return count;
}

static void send_output(struct cell *cell, const struct process_view *view)
{
    struct error ignored;

    if (serve_new_output(cell->exchange, &cell->observer, view, &cell->window, &ignored) < 0)
        abandon(cell);
    for (size_t stream = 0; stream < PROCESS_STREAMS; stream++)
        cell->truncated |= view->sizes[stream] - cell->window.origins[stream] > cell->window.limit;
}

static void enforce_deadline(struct cell *cell)
{
    bool late = clock_now_ms() >= cell->deadline;

    if (cell->stage == CELL_RUNNING && (late || cell->abandoned)) {
        cell->timed_out = late;
        interrupt(cell);
    } else if (late) {
        doom(cell);
    }
}

static void await_change(struct cell *cell, int control_fd)
{
    struct error ignored;

    if (cell->abandoned)
        exchange_wait_alone(cell->exchange, control_fd, cell->deadline);
    else if (exchange_wait(cell->exchange, control_fd, cell->deadline, &ignored) < 0)
        abandon(cell);
}

/* Returns the last view of the runner. */
static struct process_view attend(struct cell *cell)
{
    for (;;) {
        struct process_view view = observer_look(&cell->observer);
        ssize_t count = read_control(cell);

        if (cell->stage == CELL_ENDED) {
            observer_drain(&cell->observer);
            view = observer_look(&cell->observer);
        }
        /* What a runner says before its first cell is why it could not start. */
        if (cell->began)
            send_output(cell, &view);
        if (cell->stage == CELL_ENDED || (!view.running && count <= 0))
            return view;

        /* Without its socket it is of no use, but it may be on its way out, with an exit code. */
        if (count == 0 && cell->stage != CELL_DOOMED)
            enter(cell, CELL_DOOMED, clock_deadline(GRACE_MS));
        enforce_deadline(cell);
        if (count <= 0)
            await_change(cell, count == 0 ? -1 : cell->context->control_fd);
    }
}

static int explain_failed_start(struct cell *cell, const struct process_view *view,
                                struct error *err)
{
    const struct language *language = cell->context->language;
    AUTO_BUFFER struct buffer complaint = {0};

    if (view->wait_status == W_EXITCODE(BIRTH_NOT_FOUND, 0))
        return error_set(err, ERROR_INVALID,
                         "%s cells need %s on the sandbox's PATH; use an image that has it",
                         language->name, language->interpreter);
    observer_seek(&cell->observer, 1, view->sizes[1] - MIN(view->sizes[1], LONGEST_COMPLAINT));
    observer_read(&cell->observer, 1, view->sizes[1], &complaint);
    return error_set(err, ERROR_CONFLICT, "%s ended before it ran the cell: %s",
                     language->interpreter,
                     view->oom_killed ? "out of memory" : buffer_string(&complaint));
}

static int report_death(struct cell *cell, const struct process_view *view, struct error *err)
{
    AUTO_BUFFER struct buffer line = {0};

    buffer_printf(&line, "{\"error\": {\"name\": \"ContextLost\", \"message\": \"%s ",
                  cell->context->language->interpreter);
    if (cell->timed_out)
        buffer_printf(&line, "did not stop when interrupted, and was killed");
    else if (view->oom_killed)
        buffer_printf(&line, "ran out of memory");
    else if (WIFSIGNALED(view->wait_status))
        buffer_printf(&line, "was killed by signal %d", WTERMSIG(view->wait_status));
    else
        buffer_printf(&line, "exited with code %d", WEXITSTATUS(view->wait_status));
    buffer_printf(&line, "; its variables are gone\", \"traceback\": \"\", \"line\": null}}\n");
    return exchange_send_data(cell->exchange, buffer_bytes(&line), err);
}

int serve_code_run(struct exchange *exchange, struct error *err)
{
    int64_t deadline = exchange_deadline(exchange);
    AUTO_CONTEXT struct context *context =
        context_acquire(exchange, deadline == NO_DEADLINE ? deadline : deadline + GRACE_MS, err);
    AUTO(cell_free)
    struct cell cell = {
        .exchange = exchange,
        .context = context,
        .observer = {.wake_fd = exchange->wake_fd, .lossless = true},
        .window = {.limit = wire_u64(exchange->request, AGENT_FIELD_OUTPUT_LIMIT, UINT64_MAX)},
    };

    if (!context || exchange_check(exchange, err) < 0 || find_runner(&cell, err) < 0)
        return -1;

    uint64_t oom_kills = observer_count_oom_kills(&cell.observer);
    send_code(&cell);

    struct process_view view = attend(&cell);
    bool died = cell.stage != CELL_ENDED;
    bool oom_killed = died ? view.oom_killed : observer_count_oom_kills(&cell.observer) > oom_kills;

    /* If nobody hears of the loss now, the next cell finds the dead runner and tells of it. */
    if (died && (!cell.abandoned || context->execution_count == 0))
        context_end_runner(context);
    if (!cell.began)
        return explain_failed_start(&cell, &view, err);
    wire_put_u64(&exchange->answer, AGENT_FIELD_EXECUTION_COUNT, context->execution_count);
    wire_put_u64(&exchange->answer, AGENT_FIELD_TIMED_OUT, cell.timed_out);
    wire_put_u64(&exchange->answer, AGENT_FIELD_OOM_KILLED, oom_killed);
    wire_put_u64(&exchange->answer, AGENT_FIELD_TRUNCATED, cell.truncated);
    wire_put_u64(&exchange->answer, AGENT_FIELD_CONTEXT_LOST, died || cell.context_lost);
    return died ? report_death(&cell, &view, err) : 0;
}
