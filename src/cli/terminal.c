#include "cli/terminal.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

enum {
    USUAL_ROWS = 24,
    USUAL_COLUMNS = 80,
};

static struct termios original;
static volatile sig_atomic_t is_raw;

json_object *terminal_size(void)
{
    json_object *result = json_object_new_object();
    struct winsize size = {0};

    if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) < 0)
        ioctl(STDIN_FILENO, TIOCGWINSZ, &size);
    json_put_int(result, "rows", size.ws_row ? size.ws_row : USUAL_ROWS);
    json_put_int(result, "columns", size.ws_col ? size.ws_col : USUAL_COLUMNS);
    return result;
}

void terminal_restore(void)
{
    if (is_raw)
        tcsetattr(STDIN_FILENO, TCSANOW, &original);
    is_raw = false;
}

static void restore_and_die(int number)
{
    terminal_restore();
    raise(number);
}

static void guard_every_exit(void)
{
    static const int fatal[] = {SIGHUP,  SIGINT,  SIGQUIT, SIGILL,  SIGTRAP, SIGABRT,
                                SIGBUS,  SIGFPE,  SIGUSR1, SIGSEGV, SIGUSR2, SIGPIPE,
                                SIGALRM, SIGTERM, SIGXCPU, SIGXFSZ, SIGSYS};
    const struct sigaction guard = {.sa_handler = restore_and_die, .sa_flags = SA_RESETHAND};

    atexit(terminal_restore);
    for (size_t i = 0; i < ARRAY_SIZE(fatal); i++) {
        struct sigaction present;

        if (sigaction(fatal[i], NULL, &present) == 0 && present.sa_handler == SIG_DFL)
            sigaction(fatal[i], &guard, NULL);
    }
}

void terminal_make_raw(void)
{
    if (!is_raw) {
        if (tcgetattr(STDIN_FILENO, &original) < 0)
            return;
        guard_every_exit();
    }

    struct termios raw = original;
    cfmakeraw(&raw);
    is_raw = true;
    tcsetattr(STDIN_FILENO, TCSANOW, &raw);
}

void terminal_reset_screen(void)
{
    if (!isatty(STDOUT_FILENO))
        return;
    fputs("\0337"                      /* save the cursor, which the next two may move */
          "\033[?1049l"                /* the main screen */
          "\033[r"                     /* no scrolling region */
          "\0338"                      /* restore the cursor */
          "\033[?25h"                  /* and show it */
          "\033[?1000;1002;1003;1006l" /* no reports of the mouse */
          "\033[?2004l"                /* no bracketed paste */
          "\033[?1l\033>"              /* ordinary cursor keys and keypad */
          "\033[m\r\n",                /* plain text, on a fresh line */
          stdout);
    fflush(stdout);
}
