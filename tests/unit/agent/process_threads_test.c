#include <fcntl.h>
#include <netinet/in.h>
#include <signal.h>
#include <string.h>
#include <sys/socket.h>

#include "agent/caller.h"
#include "agent/files/walk.h"
#include "agent/process/launch.h"
#include "agent/workload.h"
#include "base/alloc.h"
#include "base/fd.h"

#define RUN(caller, ...)                                                                           \
    caller_do(caller, AGENT_PROCESS_START, FIELDS(NUMBER(FOLLOW, 1), __VA_ARGS__), NULL)
#define START(caller, ...) start(caller, FIELDS(__VA_ARGS__))
#define STDOUT(caller) buffer_string(&(caller)->outputs[0])
#define STDERR(caller) buffer_string(&(caller)->outputs[1])

enum {
    SEQ_MILLION_SIZE = 6888896, /* of what `seq 1000000` prints */
    HISTORY_LENGTH = 512,
};

static uint64_t start(struct caller *caller, const struct caller_field *fields)
{
    caller_do(caller, AGENT_PROCESS_START, fields, NULL);
    return caller_number(caller, AGENT_FIELD_PROCESS);
}

static void await_exit(struct caller *caller, uint64_t id)
{
    caller_do(caller, AGENT_PROCESS_WAIT, FIELDS(NUMBER(PROCESS, id)), NULL);
    assert_int_equal(caller_number(caller, AGENT_FIELD_RUNNING), 0);
}

static void type_in(uint64_t id, const char *text, bool close)
{
    AUTO_CALLER struct caller caller = caller_open();
    struct bytes input = bytes_of_string(text);

    caller_do(&caller, AGENT_PROCESS_INPUT, FIELDS(NUMBER(PROCESS, id), NUMBER(CLOSE, close)),
              &input);
}

static void await_output(struct caller *follower, const char *text)
{
    while (!strstr(STDOUT(follower), text))
        assert_int_equal(caller_step(follower), AGENT_OUTPUT);
}

static void a_command_has_its_streams_environment_and_exit_code(void **state)
{
    AUTO_CALLER struct caller caller = caller_open();

    (void)state;
    caller_shell("mkdir sub");
    RUN(&caller, TEXT(COMMAND, "echo $A ${PWD##*/} $HOME; cat; echo oops >&2; exit 3"),
        TEXT(ENV, "A=first"), TEXT(ENV, "A=x=y"), TEXT(CWD, "sub"));
    assert_string_equal(STDOUT(&caller), "x=y sub /root\n");
    assert_string_equal(STDERR(&caller), "oops\n");
    assert_int_equal(caller_number(&caller, AGENT_FIELD_EXIT_CODE), 3);
    assert_string_equal(wire_string(buffer_bytes(&caller.started), AGENT_FIELD_CWD),
                        "/workspace/sub");
}

static void a_command_inherits_no_blocked_signal(void **state)
{
    AUTO_CALLER struct caller caller = caller_open();

    (void)state;
    RUN(&caller, TEXT(ARGUMENT, "grep"), TEXT(ARGUMENT, "SigBlk"),
        TEXT(ARGUMENT, "/proc/self/status"));
    assert_string_equal(STDOUT(&caller), "SigBlk:\t0000000000000000\n");
}

static void a_program_that_cannot_run_exits_as_in_a_shell(void **state)
{
    AUTO_CALLER struct caller caller = caller_open();

    (void)state;
    RUN(&caller, TEXT(ARGUMENT, "true"), TEXT(ENV, "PATH=/nowhere:"));
    assert_int_equal(caller_number(&caller, AGENT_FIELD_EXIT_CODE), 127);
    assert_string_equal(STDERR(&caller), "hutch: true: command not found\n");

    caller_shell("touch plain");
    RUN(&caller, TEXT(ARGUMENT, "./plain"));
    assert_int_equal(caller_number(&caller, AGENT_FIELD_EXIT_CODE), 126);
    assert_string_equal(STDERR(&caller), "hutch: ./plain: Permission denied\n");
}

static void bad_requests_are_refused_and_the_connection_goes_on(void **state)
{
    const struct {
        enum agent_message type;
        enum error_code code;
        const struct caller_field *fields;
        const char *text;
    } cases[] = {
        {AGENT_PROCESS_START, ERROR_INVALID, NO_FIELDS, "no command"},
        {AGENT_PROCESS_START, ERROR_INVALID, FIELDS(TEXT(COMMAND, ":"), TEXT(ENV, "A")), "NAME="},
        {AGENT_PROCESS_START, ERROR_INVALID, FIELDS(TEXT(COMMAND, ":"), TEXT(USER, "al")),
         "\"al\""},
        {AGENT_PROCESS_START, ERROR_INVALID, FIELDS(TEXT(COMMAND, ":"), TEXT(CWD, "/x")), "in /x"},
        {AGENT_PROCESS_START, ERROR_INVALID, FIELDS(TEXT(COMMAND, ":"), NUMBER(ROWS, 1)),
         "columns"},
        {AGENT_PROCESS_WAIT, ERROR_NOT_FOUND, FIELDS(NUMBER(PROCESS, 99999)), "no process 99999"},
        {AGENT_PROCESS_WAIT, ERROR_NOT_FOUND, NO_FIELDS, "no process 0"},
        {AGENT_PROCESS_SIGNAL, ERROR_INVALID, FIELDS(NUMBER(SIGNAL, 99)), "signals"},
        {AGENT_PORT_CONNECT, ERROR_INVALID, FIELDS(NUMBER(PORT, 65536)), "ports"},
        {AGENT_WAKE, ERROR_INCOMPATIBLE, NO_FIELDS, "request 1"},
    };
    AUTO_CALLER struct caller caller = caller_open();

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        caller_try(&caller, cases[i].type, cases[i].fields, NULL);
        assert_error(&caller.failure, cases[i].code, cases[i].text);
    }
}

static void users_come_from_the_workloads_own_files(void **state)
{
    struct account account;
    struct error err;

    (void)state;
    assert_ok(account_find("1000", &account, &err), &err);
    assert_int_equal(account.gid, 0);
    assert_string_equal(account.home, "/");

    caller_shell("mkdir ../etc; printf '\\nbad\\nal:x:1000:100::/home/al\\r\\n' >../etc/passwd;"
                 "printf 'ops:x:7:bo,al\\nalps:x:8:alp\\n' >../etc/group");
    assert_ok(account_find("1000", &account, &err), &err);
    assert_string_equal(account.name, "al");
    assert_string_equal(account.home, "/home/al");
    assert_int_equal(account.group_count, 2);
    assert_memory_equal(account.groups, ((gid_t[]){100, 7}), 2 * sizeof(gid_t));

    assert_ok(account_find("al:alps", &account, &err), &err);
    assert_int_equal(account.gid, 8);
    assert_int_equal(account.group_count, 1);
    assert_int_equal(account_find("4294967295", &account, &err), -1);
}

static void a_follower_loses_nothing_however_small_the_log(void **state)
{
    AUTO_CALLER struct caller caller = caller_open();

    (void)state;
    RUN(&caller, TEXT(COMMAND, "seq 1000000; seq 1000000 >&2"), NUMBER(LOG_LIMIT, 10));
    assert_int_equal(caller.outputs[0].size, SEQ_MILLION_SIZE);
    assert_true(bytes_equal(buffer_bytes(&caller.outputs[0]), buffer_bytes(&caller.outputs[1])));

    RUN(&caller, TEXT(COMMAND, "seq 1000000"), NUMBER(OUTPUT_LIMIT, 5));
    assert_string_equal(STDOUT(&caller), "1\n2\n3");
    assert_int_equal(caller_number(&caller, AGENT_FIELD_STDOUT_SIZE), SEQ_MILLION_SIZE);
}

static void a_log_is_read_from_an_offset_and_shows_its_gap(void **state)
{
    AUTO_CALLER struct caller caller = caller_open();
    uint64_t id = START(&caller, TEXT(COMMAND, "seq 1000000"), NUMBER(LOG_LIMIT, 15));

    (void)state;
    await_exit(&caller, id);
    caller_do(&caller, AGENT_PROCESS_OUTPUT, FIELDS(NUMBER(PROCESS, id)), NULL);
    assert_string_equal(STDOUT(&caller), "999999\n1000000\n");
    assert_int_equal(caller.first_offsets[0], SEQ_MILLION_SIZE - 15);

    caller_do(&caller, AGENT_PROCESS_OUTPUT,
              FIELDS(NUMBER(PROCESS, id), NUMBER(STDOUT_OFFSET, SEQ_MILLION_SIZE - 3)), NULL);
    assert_string_equal(STDOUT(&caller), "00\n");
}

static void a_silent_command_is_announced_while_it_runs(void **state)
{
    AUTO_CALLER struct caller silent = caller_open();
    AUTO_CALLER struct caller other = caller_open();

    (void)state;
    caller_send(&silent, AGENT_PROCESS_START,
                FIELDS(TEXT(COMMAND, "exec sleep 600"), NUMBER(FOLLOW, 1)));
    assert_int_equal(caller_step(&silent), AGENT_STARTED);

    uint64_t id = wire_u64(buffer_bytes(&silent.started), AGENT_FIELD_PROCESS, 0);
    caller_do(&other, AGENT_PROCESS_SIGNAL, FIELDS(NUMBER(PROCESS, id), NUMBER(SIGNAL, SIGKILL)),
              NULL);
    assert_int_equal(caller_step(&silent), AGENT_DONE);
}

static void a_slow_reader_holds_up_only_its_own_process(void **state)
{
    AUTO_CALLER struct caller slow = caller_open();
    AUTO_CALLER struct caller other = caller_open();

    (void)state;
    caller_send(&slow, AGENT_PROCESS_START,
                FIELDS(TEXT(COMMAND, "seq 1000000"), NUMBER(FOLLOW, 1)));
    assert_int_equal(caller_step(&slow), AGENT_STARTED);

    uint64_t id = wire_u64(buffer_bytes(&slow.started), AGENT_FIELD_PROCESS, 0);
    RUN(&other, TEXT(COMMAND, "seq 1000000"));
    caller_do(&other, AGENT_PROCESS_WAIT, FIELDS(NUMBER(PROCESS, id), NUMBER(TIMEOUT_MS, 20)),
              NULL);
    assert_int_equal(caller_number(&other, AGENT_FIELD_RUNNING), 1);

    caller_close(&slow);
    await_exit(&other, id);
    assert_int_equal(caller_number(&other, AGENT_FIELD_EXIT_CODE), 0);
}

static void a_background_child_neither_delays_the_exit_nor_loses_its_stdout(void **state)
{
    AUTO_CALLER struct caller caller = caller_open();

    (void)state;
    RUN(&caller, TEXT(COMMAND, "mkfifo go done; (cat go; echo >done) & echo first"));
    assert_string_equal(STDOUT(&caller), "first\n");

    uint64_t id = caller_number(&caller, AGENT_FIELD_PROCESS);
    caller_shell("echo later >go; cat done");
    caller_do(&caller, AGENT_PROCESS_OUTPUT, FIELDS(NUMBER(PROCESS, id)), NULL);
    assert_string_equal(STDOUT(&caller), "first\nlater\n");
}

static void a_time_out_and_a_signal_end_a_process(void **state)
{
    AUTO_CALLER struct caller caller = caller_open();
    uint64_t id = START(&caller, TEXT(ARGUMENT, "sleep"), TEXT(ARGUMENT, "600"),
                        NUMBER(TIMEOUT_MS, UINT64_MAX));

    (void)state;
    RUN(&caller, TEXT(COMMAND, "sleep 600; :"), NUMBER(TIMEOUT_MS, 1));
    assert_int_equal(caller_number(&caller, AGENT_FIELD_TIMED_OUT), 1);
    assert_int_equal(caller_number(&caller, AGENT_FIELD_SIGNAL), SIGKILL);

    caller_do(&caller, AGENT_PROCESS_SIGNAL, FIELDS(NUMBER(PROCESS, id), NUMBER(SIGNAL, SIGTERM)),
              NULL);
    await_exit(&caller, id);
    assert_int_equal(caller_number(&caller, AGENT_FIELD_TIMED_OUT), 0);
    assert_int_equal(caller_number(&caller, AGENT_FIELD_SIGNAL), SIGTERM);
}

static void first_input_may_be_larger_than_every_buffer_on_its_way(void **state)
{
    AUTO_CALLER struct caller caller = caller_open();
    AUTO_FREE uint8_t *random = alloc_array(4 * MIB, 1);
    struct bytes input = {random, 4 * MIB};

    (void)state;
    test_random_fill(random, input.size);
    caller_do(&caller, AGENT_PROCESS_START,
              FIELDS(TEXT(COMMAND, "cat"), NUMBER(HAS_INPUT, 1), NUMBER(FOLLOW, 1)), &input);
    assert_true(bytes_equal(buffer_bytes(&caller.outputs[0]), input));

    caller_do(&caller, AGENT_PROCESS_START,
              FIELDS(TEXT(COMMAND, "true"), NUMBER(HAS_INPUT, 1), NUMBER(FOLLOW, 1)), &input);
    assert_int_equal(caller_number(&caller, AGENT_FIELD_EXIT_CODE), 0);
}

static void logs_and_first_input_are_bounded_by_the_machines_size(void **state)
{
    AUTO_CALLER struct caller caller = caller_open();
    struct bytes input = bytes_of_string("12345");
    size_t usual = workload.buffer_limit;

    (void)state;
    workload.buffer_limit = 4;

    uint64_t id = START(&caller, TEXT(COMMAND, "printf 12345"), NUMBER(LOG_LIMIT, GIB));
    await_exit(&caller, id);
    caller_do(&caller, AGENT_PROCESS_OUTPUT, FIELDS(NUMBER(PROCESS, id)), NULL);
    assert_string_equal(STDOUT(&caller), "2345");
    caller_try(&caller, AGENT_PROCESS_START, FIELDS(TEXT(COMMAND, "cat"), NUMBER(HAS_INPUT, 1)),
               &input);
    workload.buffer_limit = usual;
    assert_error(&caller.failure, ERROR_TOO_LARGE, "open_stdin");
}

static void stdin_streams_until_it_is_closed(void **state)
{
    AUTO_CALLER struct caller caller = caller_open();
    uint64_t id = START(&caller, TEXT(COMMAND, "cat"), NUMBER(OPEN_STDIN, 1));
    struct bytes late = bytes_of_string("late");

    (void)state;
    caller_send(&caller, AGENT_PROCESS_OUTPUT, FIELDS(NUMBER(PROCESS, id), NUMBER(FOLLOW, 1)));
    type_in(id, "one", false);
    await_output(&caller, "one");
    type_in(id, "two", true);
    caller_finish(&caller);
    assert_string_equal(STDOUT(&caller), "onetwo");

    caller_try(&caller, AGENT_PROCESS_INPUT, FIELDS(NUMBER(PROCESS, id)), &late);
    assert_error(&caller.failure, ERROR_CONFLICT, "has exited");
}

static void a_terminal_resizes_and_turns_ctrl_c_into_a_signal(void **state)
{
    AUTO_CALLER struct caller caller = caller_open();
    AUTO_CALLER struct caller other = caller_open();
    uint64_t id = START(&caller, TEXT(COMMAND, "stty size; read; stty size; exec sleep 600"),
                        NUMBER(ROWS, 24), NUMBER(COLUMNS, 80));
    uint64_t pid = caller_number(&caller, AGENT_FIELD_PID);

    (void)state;
    caller_send(&caller, AGENT_PROCESS_OUTPUT, FIELDS(NUMBER(PROCESS, id), NUMBER(FOLLOW, 1)));
    await_output(&caller, "24 80\r\n");
    caller_do(&other, AGENT_PROCESS_RESIZE,
              FIELDS(NUMBER(PROCESS, id), NUMBER(ROWS, 50), NUMBER(COLUMNS, 132)), NULL);
    type_in(id, "\n", false);
    await_output(&caller, "50 132\r\n");

    /* A shell drops an interrupt that comes just as its child exits. */
    AUTO_FREE char *await_sleep =
        alloc_printf("until grep -qx sleep /proc/%ju/comm; do :; done", (uintmax_t)pid);
    caller_shell(await_sleep);
    type_in(id, "\003", false);
    caller_finish(&caller);
    assert_int_equal(caller_number(&caller, AGENT_FIELD_SIGNAL), SIGINT);
}

static void history_keeps_the_latest_to_exit(void **state)
{
    AUTO_CALLER struct caller caller = caller_open();
    uint64_t lasting = START(&caller, TEXT(COMMAND, "cat"), NUMBER(OPEN_STDIN, 1));
    size_t listed = 0;

    (void)state;
    for (int i = 0; i < HISTORY_LENGTH; i++)
        await_exit(&caller, START(&caller, TEXT(ARGUMENT, "/bin/true")));
    RUN(&caller, TEXT(ARGUMENT, "/bin/true"), NUMBER(UNLISTED, 1));
    type_in(lasting, "", true);
    await_exit(&caller, lasting);

    caller_try(&caller, AGENT_PROCESS_WAIT, FIELDS(NUMBER(PROCESS, lasting + 1)), NULL);
    assert_error(&caller.failure, ERROR_NOT_FOUND, "forgotten");
    caller_do(&caller, AGENT_PROCESS_LIST, NO_FIELDS, NULL);

    struct bytes items = buffer_bytes(&caller.items);
    for (struct wire_field item; wire_next(&items, &item);) {
        uint64_t id = wire_u64(item.value, AGENT_FIELD_PROCESS, 0);

        if (id < lasting) /* of an earlier test */
            continue;
        assert_int_equal(id, lasting + listed + (listed > 0));
        listed++;
    }
    assert_int_equal(listed, HISTORY_LENGTH);
}

static size_t count_descriptors(void)
{
    AUTO_NAMES struct walk_names names = {0};
    AUTO_FD int folder = open("/proc/self/fd", O_DIRECTORY | O_CLOEXEC);

    assert_int_equal(walk_names_add(&names, folder), 0);
    return names.count;
}

static void many_commands_leak_nothing_and_push_out_no_unread_log(void **state)
{
    AUTO_CALLER struct caller caller = caller_open();
    uint64_t unread = START(&caller, TEXT(COMMAND, "echo built"));

    (void)state;
    await_exit(&caller, unread);

    size_t descriptors = count_descriptors();
    for (int i = 0; i < 10; i++)
        RUN(&caller, TEXT(COMMAND, "head -c 1M /dev/zero"));
    for (int i = 0; i < HISTORY_LENGTH; i++)
        RUN(&caller, TEXT(ARGUMENT, "/bin/true"));
    caller_do(&caller, AGENT_PROCESS_OUTPUT, FIELDS(NUMBER(PROCESS, unread)), NULL);
    assert_string_equal(STDOUT(&caller), "built\n");

    /* The last command's pipes may be closed a moment after its exit. */
    for (int64_t deadline = clock_deadline(10000); count_descriptors() > descriptors; wait_ms(1))
        assert_true(clock_now_ms() < deadline);
    caller_try(&caller, AGENT_PROCESS_WAIT, FIELDS(NUMBER(PROCESS, unread + 1)), NULL);
    assert_error(&caller.failure, ERROR_NOT_FOUND, "forgotten");
}

static void many_connections_run_commands_at_once(void **state)
{
    struct caller callers[24];

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(callers); i++) {
        AUTO_FREE char *command = alloc_printf("head -c %zu /dev/zero; exit %zu", i * 50000, i);

        callers[i] = caller_open();
        caller_send(&callers[i], AGENT_PROCESS_START,
                    FIELDS(TEXT(COMMAND, command), NUMBER(FOLLOW, 1)));
    }
    for (size_t i = ARRAY_SIZE(callers); i-- > 0;) {
        caller_finish(&callers[i]);
        assert_int_equal(callers[i].outputs[0].size, i * 50000);
        assert_int_equal(caller_number(&callers[i], AGENT_FIELD_EXIT_CODE), i);
        caller_close(&callers[i]);
    }
}

static void assert_reads_to_end(struct stream *stream, const char *expected)
{
    struct error err;
    ssize_t count;

    while ((count = stream_fill(stream, &err)) != 0)
        assert_ok(count, &err);
    assert_true(bytes_equal(stream_buffered(stream), bytes_of_string(expected)));
}

static void a_port_carries_bytes_sent_ahead_and_half_closes(void **state)
{
    AUTO_CALLER struct caller caller = caller_open();
    AUTO_FD int listener = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof(address);
    struct error err;

    (void)state;
    assert_int_equal(bind(listener, (struct sockaddr *)&address, size), 0);
    assert_int_equal(getsockname(listener, (struct sockaddr *)&address, &size), 0);
    assert_int_equal(listen(listener, 1), 0);
    caller_send(&caller, AGENT_PORT_CONNECT, FIELDS(NUMBER(PORT, ntohs(address.sin_port))));
    assert_ok(stream_write(&caller.stream, "question", 8, &err), &err);
    shutdown(caller.stream.fd, SHUT_WR);
    assert_int_equal(caller_step(&caller), AGENT_DONE);

    struct stream server = stream_from_fd(accept4(listener, NULL, NULL, SOCK_CLOEXEC));
    assert_reads_to_end(&server, "question");
    assert_ok(stream_write(&server, "answer", 6, &err), &err);
    stream_close(&server);
    assert_reads_to_end(&caller.stream, "answer");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_command_has_its_streams_environment_and_exit_code),
        TEST(a_command_inherits_no_blocked_signal),
        TEST(a_program_that_cannot_run_exits_as_in_a_shell),
        TEST(bad_requests_are_refused_and_the_connection_goes_on),
        TEST(users_come_from_the_workloads_own_files),
        TEST(a_follower_loses_nothing_however_small_the_log),
        TEST(a_log_is_read_from_an_offset_and_shows_its_gap),
        TEST(a_silent_command_is_announced_while_it_runs),
        TEST(a_slow_reader_holds_up_only_its_own_process),
        TEST(a_background_child_neither_delays_the_exit_nor_loses_its_stdout),
        TEST(a_time_out_and_a_signal_end_a_process),
        TEST(first_input_may_be_larger_than_every_buffer_on_its_way),
        TEST(logs_and_first_input_are_bounded_by_the_machines_size),
        TEST(stdin_streams_until_it_is_closed),
        TEST(a_terminal_resizes_and_turns_ctrl_c_into_a_signal),
        TEST(history_keeps_the_latest_to_exit),
        TEST(many_commands_leak_nothing_and_push_out_no_unread_log),
        TEST(many_connections_run_commands_at_once),
        TEST(a_port_carries_bytes_sent_ahead_and_half_closes),
    };

    return cmocka_run_group_tests(tests, caller_start_agent, NULL);
}
