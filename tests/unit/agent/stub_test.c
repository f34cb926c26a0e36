#include "agent/network/stub.h"

#include <arpa/inet.h>
#include <resolv.h>
#include <stdio.h>
#include <string.h>

#include "agent/network/synthetic.h"
#include "testing.h"

enum {
    AT_CODE = 3,
    AT_ANSWER_COUNT = 7, /* its lower byte */
};

struct verdict {
    int code;
    char address[INET6_ADDRSTRLEN]; /* empty if there is no record */
};

/* glibc writes the query. */
static struct verdict ask(const char *name, int type)
{
    uint8_t query[NS_PACKETSZ];
    int size = res_mkquery(ns_o_query, name, ns_c_in, type, NULL, 0, NULL, query, sizeof(query));
    AUTO_BUFFER struct buffer reply = {0};
    struct verdict verdict = {0};

    assert_true(size > 0);
    stub_answer((struct bytes){query, (size_t)size}, &reply);
    assert_in_range(reply.size, size, NS_PACKETSZ);
    assert_memory_equal(reply.data, query, NS_INT16SZ);
    assert_memory_equal(reply.data + NS_HFIXEDSZ, query + NS_HFIXEDSZ, size - NS_HFIXEDSZ);
    verdict.code = reply.data[AT_CODE] & 0xf;
    if (reply.data[AT_ANSWER_COUNT] > 0)
        inet_ntop(type == ns_t_a ? AF_INET : AF_INET6,
                  reply.data + size + NS_INT16SZ + NS_RRFIXEDSZ, verdict.address,
                  sizeof(verdict.address));
    return verdict;
}

static void assert_answer(const char *name, int type, int code, const char *address)
{
    struct verdict verdict = ask(name, type);

    assert_int_equal(verdict.code, code);
    assert_string_equal(verdict.address, address);
}

static void each_name_has_one_synthetic_address_whatever_its_case(void **state)
{
    char name[SYNTHETIC_NAME_SIZE];

    (void)state;
    assert_answer("Example.COM", ns_t_a, ns_r_noerror, "198.18.0.1");
    assert_answer("example.org.", ns_t_a, ns_r_noerror, "198.18.0.2");
    assert_answer("example.com", ns_t_a, ns_r_noerror, "198.18.0.1");
    assert_answer("example.com", ns_t_aaaa, ns_r_noerror, "");
    assert_answer("example.com", ns_t_txt, ns_r_noerror, "");
    assert_true(synthetic_name_of(ntohl(inet_addr("198.18.0.1")), name));
    assert_string_equal(name, "example.com");
    assert_false(synthetic_name_of(ntohl(inet_addr("198.18.0.3")), name));
}

static void localhost_is_loopback_and_other_things_are_no_hosts(void **state)
{
    (void)state;
    assert_answer("localhost", ns_t_a, ns_r_noerror, "127.0.0.1");
    assert_answer("app.localhost", ns_t_aaaa, ns_r_noerror, "::1");
    assert_answer("1.0.18.198.in-addr.arpa", ns_t_ptr, ns_r_nxdomain, "");
    assert_answer("a\\000.example.com", ns_t_a, ns_r_nxdomain, "");
    assert_answer("a\\.example.com", ns_t_a, ns_r_nxdomain, "");
}

static void the_longest_name_is_kept_whole(void **state)
{
    char longest[SYNTHETIC_NAME_SIZE] = {0};
    char kept[SYNTHETIC_NAME_SIZE];

    (void)state;
    for (size_t i = 0; i < sizeof(longest) - 1; i++)
        longest[i] = i % (NS_MAXLABEL + 1) == NS_MAXLABEL ? '.' : 'a';

    struct verdict verdict = ask(longest, ns_t_a);
    assert_true(synthetic_name_of(ntohl(inet_addr(verdict.address)), kept));
    assert_string_equal(kept, longest);
}

static void an_address_lasts_its_lifetime_and_then_means_nothing(void **state)
{
    char name[SYNTHETIC_NAME_SIZE];
    uint32_t once = synthetic_address_of("once.example.com");
    uint32_t often = 0;

    (void)state;
    for (int i = 0; i < 3 * SYNTHETIC_LIFETIME; i++) {
        if (i % SYNTHETIC_LIFETIME == 0)
            often = synthetic_address_of("often.example.com");
        snprintf(name, sizeof(name), "%d.example.com", i);
        synthetic_address_of(name);
        assert_true(synthetic_name_of(often, name));
        assert_string_equal(name, "often.example.com");
    }
    assert_false(synthetic_name_of(once, name));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_name_has_one_synthetic_address_whatever_its_case),
        cmocka_unit_test(localhost_is_loopback_and_other_things_are_no_hosts),
        cmocka_unit_test(the_longest_name_is_kept_whole),
        cmocka_unit_test(an_address_lasts_its_lifetime_and_then_means_nothing),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
