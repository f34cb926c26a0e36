/* Hosts, rules and verdicts. Addresses here are only ever classified; nothing is dialled. */
#include "testing.h"

#include <stdio.h>
#include <string.h>

#include "base/alloc.h"
#include "egress/policy.h"

#define LIST(...) ((const char *const[]){__VA_ARGS__, NULL})
#define HOST "example.com"

static struct egress_policy policy;

static void fill(struct egress_policy *into, const char *const *allow, const char *const *deny)
{
    struct error err;

    egress_policy_free(into);
    for (; allow && *allow; allow++)
        assert_ok(egress_rules_add(&into->allow, *allow, &err), &err);
    for (; deny && *deny; deny++)
        assert_ok(egress_rules_add(&into->deny, *deny, &err), &err);
}

static void set_ceiling(const char *const *allow, const char *const *deny)
{
    AUTO_POLICY struct egress_policy ceiling = {0};

    fill(&ceiling, allow, deny);
    ceiling.allows_all = !allow;
    egress_policy_set_ceiling(&policy, &ceiling);
}

static struct egress_target target_of(const char *text)
{
    struct egress_target target;
    struct error err;

    assert_ok(egress_target_parse(&target, text, &err), &err);
    target.port = target.port ? target.port : 443;
    return target;
}

static struct egress_verdict judge(const char *text)
{
    struct egress_target target = target_of(text);

    return egress_judge_target(&policy, &target);
}

static bool reaches(const char *text, const char *address, enum egress_origin origin)
{
    struct egress_target target = target_of(text), resolved = target_of(address);

    return egress_judge_address(&policy, &target, &resolved.host.address, origin).allowed;
}

static bool may(const char *method, const char *path)
{
    struct egress_target target = target_of(HOST);

    return egress_judge_request(&policy, &target, method, path).allowed;
}

/* Checks each of a list, and names the one that fails. */
#define assert_each(item, list, condition)                                                         \
    for (const char *const *each = (list), *(item); ((item) = *each); each++)                      \
    (condition) ? (void)0 : (print_error("for \"%s\"\n", item), fail())

static bool is_public(const char *text)
{
    struct egress_address address;

    assert_true(egress_address_parse(&address, text));
    return egress_address_is_public(&address);
}

static void internal_ranges_end_where_they_should(void **state)
{
    (void)state;
    assert_each(address,
                LIST("0.0.0.0", "0.255.255.255", "10.0.0.0", "10.255.255.255", "100.64.0.0",
                     "100.127.255.255", "127.0.0.1", "127.255.255.255", "168.63.129.16",
                     "169.254.0.0", "169.254.169.254", "172.16.0.0", "172.31.255.255",
                     "192.0.0.255", "192.168.0.0", "192.168.255.255", "198.18.0.0",
                     "198.19.255.255", "224.0.0.0", "255.255.255.255", "::", "::1", "::10.0.0.1",
                     "::192.0.2.1", "::ffff:127.0.0.1", "::ffff:0:10.0.0.1",
                     "64:ff9b::169.254.169.254", "64:ff9b:1::192.0.2.1", "1fff::1", "2001::1",
                     "2002:c000:201::", "4000::", "fd00::1", "fe80::1", "ff02::1"),
                !is_public(address));
    assert_each(address,
                LIST("1.0.0.0", "9.255.255.255", "11.0.0.0", "100.63.255.255", "100.128.0.0",
                     "126.255.255.255", "128.0.0.0", "169.253.255.255", "169.255.0.0",
                     "172.15.255.255", "172.32.0.0", "192.0.1.0", "192.167.255.255", "192.169.0.0",
                     "198.17.255.255", "198.20.0.0", "223.255.255.255", "::ffff:192.0.2.1",
                     "64:ff9b::192.0.2.1", "2000::", "2001:1::", "2003::", "3fff::1"),
                is_public(address));
}

static void names_that_could_be_read_in_two_ways_are_refused(void **state)
{
    char longest[EGRESS_MAX_NAME + 2] = "";
    struct egress_host host;
    struct error err;

    (void)state;
    assert_each(name,
                LIST("", ".", "a..b", ".a", "a.b..", "-a.b", "a b", "a/b", "a@b", "a%00.b", "a\nb",
                     "b\xc3\xbc.example", "*.a", "[::1]", "fe80::1%lo", "2130706433", "0x7f000001",
                     "0X7F.1", "0177.0.0.1", "127.1", "127.0.0.1.", "1.2.3.256", "a.0x"),
                egress_host_parse(&host, name, &err) < 0);
    assert_each(name, LIST("localhost", "_a.b-.c", "1.example", "0xg", "xn--b-eha.example"),
                egress_host_parse(&host, name, &err) == 0 && !host.is_address);
    for (size_t i = 0; i <= EGRESS_MAX_NAME; i++)
        longest[i] = i % 10 == 9 ? '.' : 'a';
    assert_int_equal(egress_host_parse(&host, longest, &err), -1);
    assert_ok(egress_host_parse(&host, longest + 1, &err), &err);
}

static void rules_are_normalised(void **state)
{
    static const char *const cases[][2] = {
        {"\" Example.COM. \"", HOST},
        {"\"*.example.com:1-65535\"", "*." HOST},
        {"\"::ffff:10.0.0.0/104\"", "10.0.0.0/8"},
        {"\"[64:ff9b::a00:1]:80-80\"", "10.0.0.1:80"},
        {"\"[2001:DB8:0::/32]:22-23\"", "[2001:db8::/32]:22-23"},
        {"\"get,Head *:80 /a /b*\"", "GET,HEAD *:80 /a /b*"},
        {"{\"host\":\"::1\",\"port\":80}", "[::1]:80"},
        {"{\"paths\":[\"/a\"],\"host\":\"a\",\"port\":\"1-2\",\"methods\":[\"put\"]}",
         "PUT a:1-2 /a"},
    };

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        AUTO_JSON json_object *value = json_tokener_parse(cases[i][0]);
        AUTO(egress_rule_free) struct egress_rule rule, again;
        struct error err;

        assert_ok(egress_rule_from_json(&rule, value, &err), &err);
        assert_string_equal(rule.text, cases[i][1]);

        AUTO_JSON json_object *shown = egress_rule_to_json(&rule);
        assert_ok(egress_rule_from_json(&again, shown, &err), &err);
        assert_string_equal(again.text, rule.text);
    }
}

static void bad_rules_say_what_to_do(void **state)
{
    static const char *const cases[][2] = {
        {"\"\"", "missing"},
        {"\"https://example.com\"", "not a URL"},
        {"\"example.com/docs\"", "a space goes before a path"},
        {"\"*example.com\"", "wildcard comes first"},
        {"\"a.*.com\"", "wildcard comes first"},
        {"\"*.10.0.0.1\"", "give a range"},
        {"\"a:0\"", "from 1 to 65535"},
        {"\"a:65536\"", "from 1 to 65535"},
        {"\"a:9-8\"", "from 1 to 65535"},
        {"\"a:\"", "from 1 to 65535"},
        {"\"[a]:1\"", "brackets"},
        {"\"10.0.0.1/8\"", "first address"},
        {"\"10.0.0.0/33\"", "from 0 to 32"},
        {"\"a.com b.com\"", "a method is a word"},
        {"\"a /b?c\"", "query"},
        {"\"a /b/../c\"", "dot segments"},
        {"\"a\\u0000.b\"", "must be a string"},
        {"null", "must be a string"},
        {"{\"host\":\"a\",\"method\":[\"GET\"]}", "its members can be only"},
        {"{\"host\":\"a\",\"methods\":[]}", "not empty"},
        {"{\"host\":\"a\",\"paths\":[\"/a /b\"]}", "no spaces"},
        {"{\"host\":\"a:1\",\"port\":2}", "twice"},
        {"{\"host\":\"a\",\"port\":true}", "from 1 to 65535"},
    };

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        AUTO_JSON json_object *value = json_tokener_parse(cases[i][0]);
        struct egress_rule rule;
        struct error err;

        assert_int_equal(egress_rule_from_json(&rule, value, &err), -1);
        assert_error(&err, ERROR_INVALID, cases[i][1]);
    }
}

static void names_match_on_label_boundaries_and_deny_wins(void **state)
{
    (void)state;
    fill(&policy, NULL, NULL);
    assert_false(judge(HOST).allowed);
    fill(&policy, LIST("*." HOST ":400-500", "example.org"), LIST("*.bad." HOST, "example.org:25"));
    assert_each(target, LIST("a." HOST, "a.b." HOST ":400", "bad." HOST ":500", "Example.org.:1"),
                judge(target).allowed);
    assert_each(target,
                LIST(HOST, "a" HOST, "a." HOST ".test", "a." HOST ":399", "a." HOST ":501",
                     "a.bad." HOST, "a.example.org", "example.org:25", "192.0.2.1"),
                !judge(target).allowed);
    assert_string_equal(judge("a.bad." HOST).rule, "*.bad." HOST);
}

static void wide_rules_reach_nothing_internal(void **state)
{
    (void)state;
    fill(&policy, LIST("*", "0.0.0.0/0", "::/0", "8.0.0.0/5", "*.internal"), NULL);
    assert_each(target, LIST(HOST, "192.0.2.1", "2001:db8::1"), judge(target).allowed);
    assert_each(address, LIST("10.0.0.1", "::1", "::ffff:127.0.0.1", "64:ff9b::10.0.0.1"),
                !judge(address).allowed && !reaches(HOST, address, EGRESS_ORIGIN_OTHER));
    assert_false(judge(EGRESS_HOST_LOOPBACK).allowed);
    assert_true(reaches(HOST, "192.0.2.1", EGRESS_ORIGIN_OTHER));
    assert_false(reaches(HOST, "192.0.2.1", EGRESS_ORIGIN_OWN));
    assert_false(reaches("192.0.2.1", "192.0.2.1", EGRESS_ORIGIN_OWN));
}

static void an_internal_address_needs_its_own_rule_or_a_mapping(void **state)
{
    (void)state;
    fill(&policy, LIST(HOST, "10.1.0.0/16:443", "192.0.2.1", "GET 10.2.0.1", EGRESS_HOST_LOOPBACK),
         LIST("10.1.9.0/24"));
    assert_true(reaches(HOST, "10.1.0.1", EGRESS_ORIGIN_OTHER));
    assert_true(reaches(HOST, "192.0.2.1", EGRESS_ORIGIN_OWN));
    assert_true(reaches(HOST, "10.3.0.1", EGRESS_ORIGIN_MAPPED));
    assert_true(reaches("10.2.0.1", "10.2.0.1", EGRESS_ORIGIN_OTHER));
    assert_true(reaches(EGRESS_HOST_LOOPBACK ":80", "127.0.0.1", EGRESS_ORIGIN_MAPPED));
    assert_false(reaches(HOST ":80", "10.1.0.1", EGRESS_ORIGIN_OTHER));
    assert_false(reaches(HOST, "10.2.0.1", EGRESS_ORIGIN_OTHER));
    assert_false(reaches(HOST, "64:ff9b::10.1.9.1", EGRESS_ORIGIN_MAPPED));
    assert_false(reaches("example.org", "10.1.0.1", EGRESS_ORIGIN_MAPPED));
}

static void an_allowed_path_cannot_be_escaped(void **state)
{
    (void)state;
    fill(&policy, LIST("GET,HEAD " HOST " /simple/six/* /@scope%2Fname"), NULL);
    assert_true(judge(HOST).limits_http);
    assert_each(path, LIST("/simple/six/", "/simple/%73ix/a%20b.whl?x=/../", "/@scope%2fname"),
                may("GET", path) && !may("POST", path));
    assert_each(path,
                LIST("/simple/sixty/", "/simple/six", "/Simple/six/", "/simple/six/../a",
                     "/simple/six/%2e%2E/a", "/simple/six/..%2fa", "/simple/six/a%2f..%2f..%2fb",
                     "/simple/six/..;/a", "/simple/six/..%20/a", "/simple/six/%252e%252e/a",
                     "/simple/six/%25%32%65", "/simple/six/..\\a", "/simple/six/%5c",
                     "/simple/six/%00", "/simple/six/%c0%ae%c0%ae/a", "/simple/six/%",
                     "/simple%2fsix/", "/a?/simple/six/", "//simple/six/", "/@scope/name", "*", ""),
                !may("GET", path));
}

static void a_denied_path_cannot_be_disguised(void **state)
{
    (void)state;
    fill(&policy, LIST(HOST), LIST("POST " HOST " /*/git-receive-pack /admin/*"));
    assert_true(may("POST", "/a/b.git/git-upload-pack?/git-receive-pack"));
    assert_each(path,
                LIST("/a/b.git/git-receive-pack", "/a/git-receive-pack?x", "/a/git-receive-pack/",
                     "/a/git-receive-pack//", "/a/git-receive-pack;x", "/a/git-receive-pack#x",
                     "/a/GIT-receive-pack", "/a/git%2dreceive-pack", "/a%2fgit-receive-pack",
                     "/a/git-receive-pack/.", "/a/git-receive-pack%3f", "//admin/x", "/admin",
                     "/;/admin/x", "/x/../admin/x"),
                !may("POST", path) && may("GET", path));
}

static void a_secrets_host_keeps_its_http_limits(void **state)
{
    struct error err;

    (void)state;
    fill(&policy, LIST("GET " HOST), NULL);
    assert_ok(egress_policy_imply(&policy, HOST, &err), &err);
    assert_ok(egress_policy_imply(&policy, "example.org", &err), &err);
    assert_true(may("GET", "/") && !may("POST", "/"));
    assert_true(judge("example.org").allowed && !judge("example.org").limits_http);

    AUTO_JSON json_object *shown = egress_rules_to_json(&policy.allow);
    assert_int_equal(json_length(shown), 1);
}

static void a_secrets_other_ports_are_no_way_round_its_http_limits(void **state)
{
    struct error err;

    (void)state;
    fill(&policy, LIST("GET " HOST ":443", HOST ":22", "GET *.example.org:443"), NULL);
    assert_ok(egress_policy_imply(&policy, HOST, &err), &err);
    assert_ok(egress_policy_imply(&policy, "a.example.org", &err), &err);
    assert_ok(egress_policy_imply(&policy, "b.example.org:8443", &err), &err);
    assert_true(may("GET", "/") && !may("POST", "/"));
    assert_false(judge(HOST ":8443").allowed || judge("a.example.org:8443").allowed);
    assert_true(judge(HOST ":22").allowed && judge("b.example.org:8443").allowed);
}

static void a_policy_on_the_wire_cannot_repeat_a_rule_without_end(void **state)
{
    AUTO_BUFFER struct buffer record = {0};
    AUTO_POLICY struct egress_policy decoded = {0};
    struct error err;

    (void)state;
    fill(&policy, LIST(HOST), NULL);
    for (size_t i = 0; i <= (size_t)2 * EGRESS_MAX_RULES; i++)
        egress_policy_encode(&policy, &record);
    assert_int_equal(egress_policy_decode(&decoded, buffer_bytes(&record), &err), -1);
    assert_error(&err, ERROR_INVALID, "too many rules");
}

static void both_ceilings_must_allow_also_after_a_copy(void **state)
{
    AUTO_POLICY struct egress_policy made = {0};
    AUTO_POLICY struct egress_policy owners = {0};
    AUTO_POLICY struct egress_policy common = {0};
    AUTO_POLICY struct egress_policy copy = {0};
    AUTO_BUFFER struct buffer record = {0};
    struct egress_target target;
    struct error err;

    (void)state;
    fill(&made, LIST("*"), NULL);
    fill(&common, NULL, LIST("a.example.com"));
    fill(&owners, LIST("GET *.example.com"), NULL);
    egress_policy_add_ceiling(&made, &common);
    egress_policy_add_ceiling(&made, &owners);
    egress_policy_encode(&made, &record);
    assert_ok(egress_policy_decode(&copy, buffer_bytes(&record), &err), &err);

    assert_ok(egress_target_set(&target, "a.example.com", 80, &err), &err);
    assert_false(egress_judge_target(&copy, &target).allowed);
    assert_ok(egress_target_set(&target, "example.org", 80, &err), &err);
    assert_false(egress_judge_target(&copy, &target).allowed);
    assert_ok(egress_target_set(&target, "b.example.com", 80, &err), &err);
    assert_true(egress_judge_target(&copy, &target).limits_http);
    assert_true(egress_judge_request(&copy, &target, "GET", "/").allowed);
    assert_false(egress_judge_request(&copy, &target, "POST", "/").allowed);
}

static void the_ceiling_narrows_every_verdict(void **state)
{
    struct error err;

    (void)state;
    fill(&policy, LIST("*", "10.0.0.1"), NULL);
    set_ceiling(LIST("GET " HOST, "*.example.org:443"), NULL);
    assert_true(judge("a.example.org").allowed && judge(HOST).limits_http);
    assert_true(may("GET", "/") && !may("PUT", "/"));
    assert_false(judge("a.example.org:80").allowed ||
                 reaches(HOST, "10.0.0.1", EGRESS_ORIGIN_OTHER));
    assert_int_equal(egress_policy_check_ceiling(&policy, &err), -1);
    assert_error(&err, ERROR_DENIED, "\"10.0.0.1\" is outside the ceiling");

    set_ceiling(NULL, LIST("*.example.org"));
    assert_ok(egress_policy_check_ceiling(&policy, &err), &err);
    assert_true(judge("10.0.0.1").allowed && !judge("a.example.org").allowed);
    assert_false(judge("10.0.0.2").allowed);
}

/* A small world, in which a rule is plainly the set of hosts and ports that it stands for. */
static const char *const WORLD[] = {"a.test",    "x.a.test",    "y.x.a.test", "xa.test",
                                    "192.0.2.1", "192.0.2.129", "10.0.0.1"};
static const struct {
    const char *text;
    unsigned allows, denies;
} PLACES[] = {
    {"a.test", 0x01, 0x01},     {"*.a.test", 0x06, 0x06},     {"*.x.a.test", 0x04, 0x04},
    {"*.test", 0x0f, 0x0f},     {"192.0.2.0/25", 0x10, 0x10}, {"192.0.2.0/24", 0x30, 0x30},
    {"10.0.0.0/8", 0x40, 0x40}, {"0.0.0.0/0", 0x30, 0x70},    {"*", 0x3f, 0x7f},
};

enum {
    WORLD_PORTS = 4
};

/* Returns a bit for each host and port. */
static uint64_t add_random_rules(struct egress_rules *rules, size_t most, bool deny)
{
    uint64_t set = 0;

    for (size_t count = test_random_below(most + 1); count > 0; count--) {
        size_t place = test_random_below(ARRAY_SIZE(PLACES)),
               first = test_random_below(WORLD_PORTS);
        size_t last = first + test_random_below(WORLD_PORTS - first);
        AUTO_FREE char *text = alloc_printf("%s:%zu-%zu", PLACES[place].text, first + 1, last + 1);
        struct error err;

        assert_ok(egress_rules_add(rules, text, &err), &err);
        for (size_t port = first; port <= last; port++)
            set |= (uint64_t)(deny ? PLACES[place].denies : PLACES[place].allows) << 8 * port;
    }
    return set;
}

static uint64_t fill_at_random(struct egress_policy *into)
{
    uint64_t allowed = add_random_rules(&into->allow, 6, false);

    return allowed & ~add_random_rules(&into->deny, 2, true);
}

static void random_policies_agree_with_sets_after_a_trip_on_the_wire(void **state)
{
    (void)state;
    for (int round = 0; round < 2000; round++) {
        AUTO_POLICY struct egress_policy made = {0}, ceiling = {0};
        AUTO_BUFFER struct buffer record = {0};
        uint64_t expected = fill_at_random(&made);
        struct error err;

        if (round % 2) {
            expected &= fill_at_random(&ceiling);
            egress_policy_set_ceiling(&made, &ceiling);
        }
        egress_policy_encode(&made, &record);
        egress_policy_free(&policy);
        assert_int_equal(
            egress_policy_decode(&policy, (struct bytes){record.data, record.size - 1}, &err), -1);
        assert_ok(egress_policy_decode(&policy, buffer_bytes(&record), &err), &err);
        for (size_t host = 0; host < ARRAY_SIZE(WORLD); host++) {
            for (size_t port = 0; port < WORLD_PORTS; port++) {
                AUTO_FREE char *target = alloc_printf("%s:%zu", WORLD[host], port + 1);

                assert_int_equal(judge(target).allowed, expected >> (8 * port + host) & 1);
            }
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(internal_ranges_end_where_they_should),
        cmocka_unit_test(names_that_could_be_read_in_two_ways_are_refused),
        cmocka_unit_test(rules_are_normalised),
        cmocka_unit_test(bad_rules_say_what_to_do),
        cmocka_unit_test(names_match_on_label_boundaries_and_deny_wins),
        cmocka_unit_test(wide_rules_reach_nothing_internal),
        cmocka_unit_test(an_internal_address_needs_its_own_rule_or_a_mapping),
        cmocka_unit_test(an_allowed_path_cannot_be_escaped),
        cmocka_unit_test(a_denied_path_cannot_be_disguised),
        cmocka_unit_test(a_secrets_host_keeps_its_http_limits),
        cmocka_unit_test(a_secrets_other_ports_are_no_way_round_its_http_limits),
        cmocka_unit_test(a_policy_on_the_wire_cannot_repeat_a_rule_without_end),
        cmocka_unit_test(the_ceiling_narrows_every_verdict),
        cmocka_unit_test(both_ceilings_must_allow_also_after_a_copy),
        cmocka_unit_test(random_policies_agree_with_sets_after_a_trip_on_the_wire),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
