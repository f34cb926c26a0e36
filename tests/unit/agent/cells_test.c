/* The agent with the real runners, on this machine's python3 and node. */
#include <stdlib.h>
#include <string.h>

#include "agent/caller.h"
#include "agent/cells/cells.h"
#include "base/alloc.h"
#include "base/json.h"

#define PYTHON "python"
#define JAVASCRIPT "javascript"

static struct caller caller;

static void send_cell(struct caller *sender, const char *language, const char *code,
                      uint64_t timeout_ms)
{
    AUTO_FREE char *path = alloc_printf("PATH=/usr/bin:%s", getenv("PATH"));

    caller_send(sender, AGENT_CODE_RUN,
                FIELDS(TEXT(LANGUAGE, language), TEXT(CODE, code), TEXT(ENV, path),
                       NUMBER(TIMEOUT_MS, timeout_ms)));
}

static void run_within(const char *language, const char *code, uint64_t timeout_ms)
{
    send_cell(&caller, language, code, timeout_ms);
    caller_finish(&caller);
    assert_string_equal(caller.failure.message, "");
}

static void run(const char *language, const char *code)
{
    run_within(language, code, 0);
}

/* What a JSON pointer finds in the array of the cell's lines, until the next call; or "absent". */
static const char *found(const char *pointer)
{
    static struct buffer text;
    AUTO_JSON json_object *lines = json_object_new_array();
    AUTO_FREE char *copy = alloc_string(buffer_string(&caller.data));
    json_object *value;
    struct error err;

    for (char *rest = copy; *rest;) {
        value = json_parse_object(bytes_of_string(strsep(&rest, "\n")), &err);
        assert_non_null(value);
        assert_non_null(rest);
        json_object_array_add(lines, value);
    }
    if (json_pointer_get(lines, pointer, &value) < 0)
        return "absent";
    text.size = 0;
    buffer_printf(&text, "%s", value ? json_object_get_string(value) : "null");
    return buffer_string(&text);
}

static void assert_value(const char *language, const char *code, const char *expected)
{
    run(language, code);
    assert_string_equal(found("/0/error/traceback"), "absent");
    assert_string_equal(found("/0/result/data/text~1plain"), expected);
}

static int connect_to_agent(void **state)
{
    int result = caller_start_agent(state);

    caller = caller_open();
    return result;
}

static int remove_contexts(void **state)
{
    (void)state;
    caller_try(&caller, AGENT_CONTEXT_REMOVE, FIELDS(TEXT(CONTEXT, PYTHON)), NULL);
    caller_try(&caller, AGENT_CONTEXT_REMOVE, FIELDS(TEXT(CONTEXT, JAVASCRIPT)), NULL);
    return 0;
}

static void python_keeps_variables_and_shows_the_last_expression(void **state)
{
    (void)state;
    assert_value(PYTHON, "\xef\xbb\xbfx = 6\r\n\r\nclass Kept: pass\r\n", "absent");
    assert_value(PYTHON, "x * 7  # the answer", "42");
    assert_value(PYTHON, "'\xc3\xa9' * _;", "absent");
    assert_value(PYTHON,
                 "import asyncio\ny = await asyncio.sleep(0, 2)\nawait asyncio.sleep(0, x + y)",
                 "8");
    assert_value(PYTHON, "import pickle; type(pickle.loads(pickle.dumps(Kept())))",
                 "<class '__main__.Kept'>");
    caller_shell("echo 'n = 5' >local.py");
    assert_value(PYTHON, "import local; local.n", "5");
    assert_int_equal(caller_number(&caller, AGENT_FIELD_EXECUTION_COUNT), 6);
}

static void python_output_includes_subprocesses_and_c_code(void **state)
{
    (void)state;
    run(PYTHON, "print('earlier')");
    run(PYTHON, "import ctypes, os, sys\nprint(1)\nos.system('echo 2; echo 3 >&2')\n"
                "print(4, end='')\nctypes.CDLL(None).printf(b'5');");
    assert_string_equal(buffer_string(&caller.outputs[0]), "1\n2\n45");
    assert_string_equal(buffer_string(&caller.outputs[1]), "3\n");
    assert_int_equal(caller.first_offsets[0], 0);

    caller_do(&caller, AGENT_CODE_RUN,
              FIELDS(TEXT(CODE, "print('x' * 9999999)"), NUMBER(OUTPUT_LIMIT, 3)), NULL);
    assert_string_equal(buffer_string(&caller.outputs[0]), "xxx");
    assert_int_equal(caller_number(&caller, AGENT_FIELD_TRUNCATED), 1);
}

static void python_tracebacks_hold_the_cells_lines_and_no_others(void **state)
{
    (void)state;
    run(PYTHON, "def f():\n    raise KeyError('k')");
    run(PYTHON, "import asyncio\nawait asyncio.sleep(0)\nf()");
    assert_string_equal(found("/0/error/name"), "KeyError");
    assert_string_equal(found("/0/error/line"), "3");
    assert_non_null(strstr(found("/0/error/traceback"),
                           "Traceback (most recent call last):\n  File \"<cell 2>\", line 3"));
    assert_non_null(strstr(found("/0/error/traceback"), "line 2, in f\n    raise KeyError('k')"));

    run(PYTHON, "never = 1\nx = (");
    assert_string_equal(found("/0/error/name"), "SyntaxError");
    assert_string_equal(found("/0/error/line"), "2");
    assert_null(strstr(found("/0/error/traceback"), "python.py"));
    run(PYTHON, "import sys; sys.exit(1)");
    assert_string_equal(found("/0/error/name"), "SystemExit");
    assert_value(PYTHON, "'f' in dir(), 'never' in dir()", "(True, False)");
}

static void python_shows_rich_forms(void **state)
{
    (void)state;
    run(PYTHON,
        "class Rich:\n"
        "    def _repr_html_(self): return '<b>\"\\\\\\x01\\n'\n"
        "    def _repr_png_(self): return b'\\x89PNG', {}\n"
        "    def _repr_latex_(self): raise ValueError\n"
        "    def _repr_mimebundle_(self, **_): return {'application/json': [1.5, float('nan')]}\n"
        "display(Rich)\nRich()");
    assert_string_equal(found("/0/result/main"), "false");
    assert_string_equal(found("/0/result/data/text~1html"), "absent");
    assert_string_equal(found("/1/result/main"), "true");
    assert_string_equal(found("/1/result/data/text~1html"), "<b>\"\\\x01\n");
    assert_string_equal(found("/1/result/data/image~1png"), "iVBORw==");
    assert_string_equal(found("/1/result/data/application~1json"), "[ 1.5, null ]");

    assert_value(PYTHON, "'x' * 20_000_000", "absent");
    assert_int_equal(caller_number(&caller, AGENT_FIELD_TRUNCATED), 1);
}

static void a_time_out_interrupts_and_keeps_the_variables(void **state)
{
    static const char *const cells[][2] = {
        {PYTHON, "while True: pass"},
        {PYTHON, "import time; time.sleep(600)"},
        {PYTHON, "await asyncio.sleep(600)"},
        {PYTHON, "while True: display('x' * 999)"},
        {JAVASCRIPT, "while (true);"},
        {JAVASCRIPT, "while (true) await null"},
        {JAVASCRIPT, "await null; while (true);"},
        {JAVASCRIPT, "await new Promise(() => {})"},
    };

    (void)state;
    run(PYTHON, "import asyncio; kept = 7");
    run(JAVASCRIPT, "const kept = 7");
    for (size_t i = 0; i < ARRAY_SIZE(cells); i++) {
        run_within(cells[i][0], cells[i][1], 20);
        assert_int_equal(caller_number(&caller, AGENT_FIELD_TIMED_OUT), 1);
        assert_non_null(strstr(buffer_string(&caller.data), "Interrupt"));
        assert_value(cells[i][0], "kept", "7");
    }
}

static void a_closed_connection_interrupts_its_cell(void **state)
{
    AUTO_CALLER struct caller leaver = caller_open();

    (void)state;
    send_cell(&leaver, PYTHON, "kept = 7\nwhile True: print('noise')", 0);
    assert_int_equal(caller_step(&leaver), AGENT_OUTPUT);
    send_cell(&caller, PYTHON, "kept", 0);
    caller_close(&leaver);
    caller_finish(&caller);
    assert_string_equal(found("/0/result/data/text~1plain"), "7");
    assert_int_equal(caller.outputs[0].size, 0);
}

static void a_runner_that_dies_is_reported_and_replaced(void **state)
{
    (void)state;
    run(PYTHON, "kept = 7; import os; print('last words'); os._exit(3)");
    assert_int_equal(caller_number(&caller, AGENT_FIELD_CONTEXT_LOST), 1);
    assert_string_equal(buffer_string(&caller.outputs[0]), "last words\n");
    assert_non_null(strstr(found("/0/error/message"), "exited with code 3"));
    assert_value(PYTHON, "'kept' in dir()", "False");
    assert_int_equal(caller_number(&caller, AGENT_FIELD_CONTEXT_LOST), 0);
}

static void contexts_are_listed_and_removed(void **state)
{
    AUTO_CALLER struct caller busy = caller_open();

    (void)state;
    caller_try(&caller, AGENT_CODE_RUN, FIELDS(TEXT(LANGUAGE, "cobol")), NULL);
    assert_error(&caller.failure, ERROR_INVALID, "cobol");
    caller_try(&caller, AGENT_CODE_RUN, FIELDS(TEXT(CONTEXT, "x"), TEXT(ENV, "PATH=/nowhere")),
               NULL);
    assert_error(&caller.failure, ERROR_INVALID, "need python3");

    send_cell(&busy, PYTHON, "print('busy')\nwhile True: pass", 0);
    assert_int_equal(caller_step(&busy), AGENT_OUTPUT);
    caller_try(&caller, AGENT_CODE_RUN, FIELDS(TEXT(CONTEXT, PYTHON), TEXT(LANGUAGE, JAVASCRIPT)),
               NULL);
    assert_error(&caller.failure, ERROR_CONFLICT, "runs python");
    caller_do(&caller, AGENT_CONTEXT_LIST, NO_FIELDS, NULL);
    assert_string_equal(
        wire_string(wire_bytes(buffer_bytes(&caller.items), AGENT_ITEM), AGENT_FIELD_CONTEXT),
        PYTHON);

    caller_do(&caller, AGENT_CONTEXT_REMOVE, FIELDS(TEXT(CONTEXT, PYTHON)), NULL);
    caller_finish(&busy);
    assert_int_equal(caller_number(&busy, AGENT_FIELD_CONTEXT_LOST), 1);
    caller_do(&caller, AGENT_CONTEXT_LIST, NO_FIELDS, NULL);
    assert_int_equal(caller.items.size, 0);
}

static void only_unseeded_generators_are_reseeded_in_a_clone(void **state)
{
    const char *unchanged = "[g.getstate() == s for g, s in zip(generators, states)]";

    (void)state;
    run(PYTHON, "import random\ngenerators = [random, random.Random(), random.Random(1)]\n"
                "states = [g.getstate() for g in generators]");
    assert_value(PYTHON, unchanged, "[True, True, True]");
    cells_reseed();
    assert_value(PYTHON, unchanged, "[False, False, True]");
    run(PYTHON, "random.seed(5); states[0] = random.getstate()");
    run(JAVASCRIPT, "const before = Math.random");
    cells_reseed();
    assert_value(PYTHON, unchanged, "[True, False, True]");
    assert_value(JAVASCRIPT,
                 "const draws = Array.from({length: 999}, Math.random);"
                 "[Math.random === before, new Set(draws).size, draws.every(x => x >= 0 && x < 1)]",
                 "[ false, 999, true ]");
}

static void javascript_keeps_declarations_and_awaits(void **state)
{
    (void)state;
    assert_value(JAVASCRIPT, "const n = await Promise.resolve(6); function f() { return n * 7 }",
                 "absent");
    assert_value(JAVASCRIPT, "console.log('x'.repeat(999999)); ({answer: f(), big: 1n})",
                 "{ answer: 42, big: 1n }");
    assert_int_equal(caller.outputs[0].size, 1000000);
    assert_value(JAVASCRIPT, "const n = 1; Promise.resolve(n)", "1");
    assert_value(
        JAVASCRIPT,
        "Promise.reject(new Error('stray')); await new Promise(r => setTimeout(r, 1)); null",
        "null");
    assert_non_null(strstr(buffer_string(&caller.outputs[1]), "stray"));

    caller_shell("echo 'module.exports = 2' >two.js; echo 'export default 3' >three.mjs");
    assert_value(JAVASCRIPT,
                 "[require('./two'), (await import('./three.mjs')).default, 'import(x)']",
                 "[ 2, 3, 'import(x)' ]");
    run(JAVASCRIPT, "display({_repr_png_: () => Buffer.from('PNG')})");
    assert_string_equal(found("/0/result/data/image~1png"), "UE5H");
}

static void javascript_errors_name_the_cells_line(void **state)
{
    (void)state;
    run(JAVASCRIPT, "function f() {\n  throw new RangeError('far')\n}");
    run(JAVASCRIPT, "\n\nf()");
    assert_string_equal(found("/0/error/line"), "3");
    assert_string_equal(found("/0/error/traceback"),
                        "RangeError: far\n    at f (<cell-1>:2:9)\n    at <cell-2>:3:1");
    run(JAVASCRIPT, "1\n)");
    assert_string_equal(found("/0/error/name"), "SyntaxError");
    assert_string_equal(found("/0/error/line"), "2");
    run(JAVASCRIPT, "await 0; throw 'text'");
    assert_string_equal(found("/0/error/message"), "text");
}

static void an_error_of_any_length_is_reported(void **state)
{
    (void)state;
    run(PYTHON, "raise ValueError('x' * 9_000_000)");
    assert_string_equal(found("/0/error/name"), "ValueError");
    run(JAVASCRIPT, "throw new RangeError('x'.repeat(9_000_000))");
    assert_string_equal(found("/0/error/name"), "RangeError");
}

#define CELL_TEST(name) cmocka_unit_test_teardown(name, remove_contexts)

int main(void)
{
    const struct CMUnitTest tests[] = {
        CELL_TEST(python_keeps_variables_and_shows_the_last_expression),
        CELL_TEST(python_output_includes_subprocesses_and_c_code),
        CELL_TEST(python_tracebacks_hold_the_cells_lines_and_no_others),
        CELL_TEST(python_shows_rich_forms),
        CELL_TEST(a_time_out_interrupts_and_keeps_the_variables),
        CELL_TEST(a_closed_connection_interrupts_its_cell),
        CELL_TEST(a_runner_that_dies_is_reported_and_replaced),
        CELL_TEST(contexts_are_listed_and_removed),
        CELL_TEST(only_unseeded_generators_are_reseeded_in_a_clone),
        CELL_TEST(javascript_keeps_declarations_and_awaits),
        CELL_TEST(javascript_errors_name_the_cells_line),
        CELL_TEST(an_error_of_any_length_is_reported),
    };

    return cmocka_run_group_tests(tests, connect_to_agent, NULL);
}
