#include "cli/progress.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/fiber.h"
#include "base/text.h"
#include "cli/units.h"

enum {
    TICK_MS = 100,
    TERMINAL_DELAY_MS = 700,
    PLAIN_INTERVAL_MS = 10 * MS_PER_S,
    BAR_WIDTH = 20,
    USUAL_COLUMNS = 80,
};

static struct {
    bool active;
    bool ticking; /* a fiber redraws it */
    bool on_terminal;
    bool visible;
    char label[200];
    int64_t began_ms;
    int64_t next_ms;
    uint64_t done;
    uint64_t total;
} step;

static void describe_amount(struct buffer *line, int64_t elapsed_ms)
{
    if (step.total > 0) {
        double share = MIN((double)step.done / (double)step.total, 1);

        if (step.on_terminal)
            buffer_printf(line, " [%-*.*s]", BAR_WIDTH, (int)(share * BAR_WIDTH),
                          "====================");
        buffer_printf(line, " %d%%,", (int)(share * 100));
    }
    if (step.done > 0)
        buffer_printf(line, " %s, %s/s", units_size(step.done).text,
                      units_size(step.done * MS_PER_S / (uint64_t)elapsed_ms).text);
    else
        buffer_printf(line, " %d s", (int)(elapsed_ms / MS_PER_S));
}

/* A line that wrapped could not be redrawn, so the label gives way. */
static void draw_on_terminal(struct buffer *label, struct buffer *amount)
{
    struct winsize size = {0};

    ioctl(STDERR_FILENO, TIOCGWINSZ, &size);

    int columns = size.ws_col ? size.ws_col : USUAL_COLUMNS;
    int room = MAX(columns - (int)amount->size - (int)sizeof("..."), 0);

    label->size = MIN(label->size, (size_t)room);
    label->size -= text_unfinished_utf8(buffer_bytes(label));
    fprintf(stderr, "\r%s...%.*s\033[K", buffer_string(label), MAX(columns - (int)sizeof("..."), 0),
            buffer_string(amount));
    step.visible = true;
}

static void draw_if_due(void)
{
    AUTO_BUFFER struct buffer label = {0};
    AUTO_BUFFER struct buffer amount = {0};
    int64_t now = clock_now_ms();

    if (!step.active || now < step.next_ms)
        return;
    step.next_ms = now + (step.on_terminal ? TICK_MS : PLAIN_INTERVAL_MS);
    text_append_printable(&label, bytes_of_string(step.label));
    describe_amount(&amount, now - step.began_ms);
    if (step.on_terminal)
        draw_on_terminal(&label, &amount);
    else
        fprintf(stderr, "hutch: %s...%s\n", buffer_string(&label), buffer_string(&amount));
}

static void tick(void *unused)
{
    (void)unused;
    for (; step.active; wait_ms(TICK_MS))
        draw_if_due();
    step.ticking = false;
}

/* A job in the background must not draw over the shell's prompt. */
static bool owns_terminal(void)
{
    const char *type = getenv("TERM");

    return tcgetpgrp(STDERR_FILENO) == getpgrp() && type && strcmp(type, "dumb") != 0;
}

void progress_begin(const char *format, ...)
{
    va_list arguments;

    progress_end();
    va_start(arguments, format);
    vsnprintf(step.label, sizeof(step.label), format, arguments);
    va_end(arguments);
    step.active = true;
    step.on_terminal = owns_terminal();
    step.began_ms = clock_now_ms();
    step.next_ms = step.began_ms + (step.on_terminal ? TERMINAL_DELAY_MS : PLAIN_INTERVAL_MS);
    step.done = 0;
    step.total = 0;
    if (!step.ticking)
        fiber_spawn(tick, NULL);
    step.ticking = true;
}

void progress_relabel(const char *label)
{
    TEXT_COPY(step.label, label);
}

/* A transfer that never has to wait gives the fiber no turn, so this draws too. */
void progress_count(uint64_t done, uint64_t total)
{
    step.done = done;
    step.total = total;
    draw_if_due();
}

void progress_end(void)
{
    progress_erase();
    step.active = false;
}

void progress_erase(void)
{
    if (step.visible)
        fputs("\r\033[K", stderr);
    step.visible = false;
}
