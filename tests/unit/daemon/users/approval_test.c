/* The policy and the audit log as a daemon on real hardware has them, before a played agent. */
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "daemon/api/stage.h"
#include "in_fiber.h"
#include "testing.h"

static struct error err;
static const char *folder;
static int frames_heard;

static void refuse_all(struct stream *daemon, const struct wire_field *frame)
{
    struct buffer record = {0};

    (void)frame;
    frames_heard++;
    wire_put_u64(&record, AGENT_FIELD_ERROR_CODE, ERROR_EXISTS);
    wire_put_string(&record, AGENT_FIELD_MESSAGE, "it reached the guest");
    stage_say(daemon, AGENT_FAILED, &record);
}

static void open_with(const char *script)
{
    config_free(&stage.config);
    folder = test_folder();
    stage.config.users.audit.file = alloc_printf("%s/audit", folder);
    stage.agent = refuse_all;
    frames_heard = 0;
    if (script) {
        AUTO_FREE char *text = alloc_printf("#!/bin/sh\ncd %s\n%s\n", folder, script);
        char *path = alloc_printf("%s/judge", folder);

        assert_ok(file_write(AT_FDCWD, path, bytes_of_string(text), 0700, &err), &err);
        stage.config.users.policy = (struct policy_config){.program = path, .timeout_s = 60};
    }
    stage_open();
}

static void expect(const char *route, const char *body, int status, const char *text)
{
    stage_expect(stage_request("POST", route, body), status, text);
}

static char *content_of(const char *name)
{
    AUTO_FREE char *path = alloc_printf("%s/%s", folder, name);
    AUTO_BUFFER struct buffer text = {0};

    audit_flush(&stage.daemon);
    assert_ok(file_read(AT_FDCWD, path, GIB, &text, &err), &err);
    return alloc_string(buffer_string(&text));
}

static size_t occurrences(const char *text, const char *part)
{
    size_t count = 0;

    for (; (text = strstr(text, part)); text++)
        count++;
    return count;
}

static void what_is_denied_never_reaches_the_guest(void)
{
    open_with(
        "case $(cat) in *miner*) echo deny: no mining;; *odd*) exit 1;; *) echo allow;; esac");
    expect("exec", "{\"command\": \"miner\"}", 403, "policy denies this: no mining");
    expect("exec", "{\"argv\": [\"sh\"], \"stdin\": \"miner\"}", 403, "no mining");
    expect("processes", "{\"argv\": [\"sh\"], \"env\": {\"ENV\": \"miner\"}}", 403, "no mining");
    expect("code", "{\"code\": \"import miner\"}", 403, "no mining");
    expect("exec", "{\"command\": \"odd\"}", 403, "policy program failed");
    assert_int_equal(frames_heard, 0);
    expect("exec", "{\"command\": \"true\"}", 409, "it reached the guest");

    AUTO_FREE char *log = content_of("audit");
    assert_int_equal(occurrences(log, "\"verdict\":\"denied\""), 5);
    assert_int_equal(occurrences(log, "\"verdict\":\"allowed\""), 1);
    stage_close();
}

static void a_policy_that_requires_hardware_stops_commands_under_emulation(void)
{
    open_with(NULL);
    stage.config.users.policy.isolation = REQUIRE_HARDWARE;
    expect("exec", "{\"command\": \"true\"}", 409, "it reached the guest");
    free(TAKE(stage.config.users.audit.file));
    stage.config.inside_emulator = true;
    expect("exec", "{\"command\": \"true\"}", 403, "requires hardware isolation");
    stage_close();
}

static void nothing_runs_that_cannot_be_logged(void)
{
    open_with(NULL);
    assert_int_equal(mkdir(stage.config.users.audit.file, 0700), 0);
    expect("exec", "{\"command\": \"first\"}", 503, "audit log cannot be written");
    expect("code", "{\"code\": \"second\"}", 503, "audit log cannot be written");
    assert_int_equal(frames_heard, 0);

    assert_int_equal(rmdir(stage.config.users.audit.file), 0);
    expect("exec", "{\"command\": \"third\"}", 409, "it reached the guest");

    AUTO_FREE char *log = content_of("audit");
    assert_non_null(strstr(log, "\"command\":\"third\""));
    assert_non_null(strstr(log, "\"action\":\"lost\",\"count\":2"));
    stage_close();
}

static void a_record_is_one_bounded_line_without_values(void)
{
    AUTO_BUFFER struct buffer body = {0};

    open_with("cat >asked; echo deny");
    buffer_printf(&body,
                  "{\"env\": {\"TOKEN\": \"hush\"}, \"stdin\": \"hush\", \"cwd\": \"/%0*d\", "
                  "\"command\": \"start\\n",
                  100000, 0);
    for (int i = 0; i < 100000; i++)
        buffer_printf(&body, "\\u0001é");
    buffer_printf(&body, "finish\"}");
    expect("exec", buffer_string(&body), 403, "policy denies this\"");

    AUTO_FREE char *asked = content_of("asked");
    assert_int_equal(occurrences(asked, "hush"), 2);
    assert_non_null(strstr(asked, "finish"));

    AUTO_FREE char *log = content_of("audit");
    AUTO_JSON json_object *record = json_parse_object(bytes_of_string(log), &err);
    assert_int_equal(occurrences(log, "\n"), 1);
    assert_in_range(strlen(log), 30 * KIB, 34 * KIB);
    assert_true(json_get_bool(record, "truncated"));
    assert_true(strstr(log, "\"env\":[\"TOKEN\"]") && strstr(log, "\"stdin_bytes\":4"));
    assert_true(strstr(log, "\"command\":\"start\\n") && !strstr(log, "hush"));
    stage_close();
}

static void a_guest_cannot_flood_the_log_or_hide_a_host_in_a_flood(void)
{
    struct egress_target target;

    open_with(NULL);

    struct sandbox *sandbox = TAILQ_FIRST(&stage.daemon.sandboxes);
    for (int port = 1; port <= 1000; port++) {
        assert_ok(egress_target_set(&target, "example.com", (uint64_t)port, &err), &err);
        audit_refused(sandbox, &target);
    }
    for (int i = 0; i < 1000; i++)
        audit_reached(sandbox, &target, NULL);

    AUTO_FREE char *log = content_of("audit");
    assert_int_equal(occurrences(log, "\"verdict\":\"denied\""), 64);
    assert_int_equal(occurrences(log, "\"allowed\",\"host\":\"example.com\",\"port\":1000"), 1);
    stage_close();
}

static void hosts_that_were_reached_do_not_hide_one_that_was_denied(void)
{
    struct egress_target target;

    open_with(NULL);

    struct sandbox *sandbox = TAILQ_FIRST(&stage.daemon.sandboxes);
    for (int port = 1; port <= 2000; port++) {
        assert_ok(egress_target_set(&target, "example.com", (uint64_t)port, &err), &err);
        audit_reached(sandbox, &target, NULL);
    }
    audit_refused(sandbox, &target);

    AUTO_FREE char *log = content_of("audit");
    assert_int_equal(occurrences(log, "\"denied\",\"host\":\"example.com\",\"port\":2000"), 1);
    stage_close();
}

static void set_up_and_run(void *test)
{
    ((void (*)(void))test)();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        IN_FIBER(what_is_denied_never_reaches_the_guest),
        IN_FIBER(a_policy_that_requires_hardware_stops_commands_under_emulation),
        IN_FIBER(nothing_runs_that_cannot_be_logged),
        IN_FIBER(a_record_is_one_bounded_line_without_values),
        IN_FIBER(a_guest_cannot_flood_the_log_or_hide_a_host_in_a_flood),
        IN_FIBER(hosts_that_were_reached_do_not_hide_one_that_was_denied),
    };

    signal(SIGPIPE, SIG_IGN);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
