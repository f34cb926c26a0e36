#include "batch/python.h"

#include <signal.h>
#include <string.h>

#include "base/alloc.h"
#include "base/text.h"

enum {
    SIGNAL_EXIT_BASE = 128,
    LARGEST_EXIT_CODE = 255,
};

/* The cell raises SystemExit with the exit code, unless that is 0. */
static const char module_source[] =
    "import builtins, gc, linecache, os, sys, traceback\n"
    "\n"
    "def enter(env, cwd):\n"
    "    os.environ.update(env or {})\n"
    "    if cwd:\n"
    "        os.chdir(cwd)\n"
    "\n"
    "def close(unset, env):\n"
    "    for name in unset or []:\n"
    "        os.environ.pop(name, None)\n"
    "    for name, value in (env or {}).items():\n"
    "        os.environ.setdefault(name, value)\n"
    "    gc.collect()\n"
    "    gc.freeze()  # or each fork's collector would write to the pages of every object\n"
    "\n"
    "def execute(code):\n"
    "    name = f'<script {len(linecache.cache)}>'\n"
    "    linecache.cache[name] = (len(code), None, code.splitlines(True), name)\n"
    "    try:\n"
    "        exec(compile(code, name, 'exec'), vars(sys.modules['__main__']))\n"
    "    except SystemExit as end:\n"
    "        if end.code is None or isinstance(end.code, int):\n"
    "            return int(end.code or 0) & 255\n"
    "        print(end.code, file=sys.stderr)\n"
    "        return 1\n"
    "    except BaseException as error:\n"
    "        traceback.print_exception(type(error), error, error.__traceback__.tb_next)\n"
    "        return 1\n"
    "    return 0\n"
    "\n"
    "def run(code, env, cwd, stdin):\n"
    "    enter(env, cwd)\n"
    "    if stdin:\n"
    "        with open(os.memfd_create('stdin'), 'w+b') as file:\n"
    "            file.write(stdin.encode())\n"
    "            file.seek(0)\n"
    "            os.dup2(file.fileno(), 0)\n"
    "    status = execute(code.lstrip('\\ufeff'))\n"
    "    if status:\n"
    "        raise SystemExit(status)\n"
    "\n"
    "builtins._hutch_batch = globals()\n";

/* As json-c writes them, strings and containers of strings are Python's literals too. */
static const char *literal(json_object *value)
{
    return value ? json_text(value) : "None";
}

static json_object *text_or_null(const char *text)
{
    return text ? json_new_text(bytes_of_string(text)) : NULL;
}

char *python_opening(json_object *env, const char *cwd)
{
    AUTO_JSON json_object *source = text_or_null(module_source);
    AUTO_JSON json_object *folder = text_or_null(cwd);

    return alloc_printf("exec(%s, {})\n_hutch_batch['enter'](%s, %s)", literal(source),
                        literal(env), literal(folder));
}

char *python_closing(json_object *unset, json_object *env)
{
    return alloc_printf("_hutch_batch['close'](%s, %s)", literal(unset), literal(env));
}

char *python_job(const struct job *job, const char *cwd)
{
    AUTO_JSON json_object *code = text_or_null(job->code);
    AUTO_JSON json_object *folder = text_or_null(cwd);
    AUTO_JSON json_object *input = json_new_text(job->input);

    return alloc_printf("_hutch_batch['run'](%s, %s, %s, %s)", literal(code), literal(job->env),
                        literal(folder), literal(input));
}

/* The number that follows `words` in `message`, if it is from 0 to `most`; otherwise -1. */
static long number_after(const char *message, const char *words, long most)
{
    const char *found = message ? strstr(message, words) : NULL;
    char *end;

    if (!found)
        return -1;
    found += strlen(words);

    long number = strtol(found, &end, 10);
    return end > found && number >= 0 && number <= most ? number : -1;
}

/* The agent's message is all that tells how an interpreter died. */
static void add_death(json_object *done, const char *message)
{
    long code = number_after(message, "exited with code ", LARGEST_EXIT_CODE);
    long signal = number_after(message, "killed by signal ", SIGRTMAX);

    if (code < 0) {
        signal = signal > 0 ? signal : SIGKILL;
        code = SIGNAL_EXIT_BASE + signal;
        json_put_int(done, "signal", signal);
    }
    json_put_int(done, "exit_code", code);
}

void python_add_exit(json_object *done)
{
    json_object *error = json_get(done, "error", json_type_object);
    const char *name = json_get_string(error, "name");
    const char *message = json_get_string(error, "message");

    if (name && strcmp(name, "ContextLost") == 0)
        add_death(done, message);
    else if (name && strcmp(name, "SystemExit") == 0)
        json_put_int(done, "exit_code", MAX(number_after(message, "", LARGEST_EXIT_CODE), 1));
    else
        json_put_int(done, "exit_code", error ? 1 : 0);
}
