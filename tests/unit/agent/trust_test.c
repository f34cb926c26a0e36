/* Adding the gateway's certificate to a workload's trust stores, from many connections at once. */
#include <fcntl.h>
#include <string.h>

#include "agent/caller.h"
#include "agent/network/trust.h"
#include "agent/workload.h"
#include "base/alloc.h"
#include "base/fd.h"

#define BUNDLE "etc/ssl/cert.pem"
#define ROOTS "the image's own roots\n"
#define PEM "-----BEGIN CERTIFICATE-----\n"

enum {
    CALLERS = 8
};

static char *read_bundle(void)
{
    AUTO_BUFFER struct buffer content = {0};
    struct error err;

    assert_ok(file_read(workload.root_fd, BUNDLE, MIB, &content, &err), &err);
    return alloc_string(buffer_string(&content));
}

static void rival_certificates_leave_one_in_the_bundle_and_a_withdrawal_none(void **state)
{
    struct caller callers[CALLERS];
    struct error err;

    (void)state;
    caller_shell("mkdir -p ../etc/ssl");
    assert_ok(file_write(workload.root_fd, BUNDLE, bytes_of_string(ROOTS), 0644, &err), &err);
    for (int i = 0; i < CALLERS; i++) {
        AUTO_FREE char *pem = alloc_printf(PEM "%d\n", i);

        callers[i] = caller_open();
        caller_send(&callers[i], AGENT_TRUST, FIELDS(TEXT(CERTIFICATE, pem)));
    }
    for (int i = 0; i < CALLERS; i++) {
        caller_finish(&callers[i]);
        assert_int_equal(callers[i].failure.code, ERROR_NONE);
        caller_close(&callers[i]);
    }

    AUTO_FREE char *trusting = read_bundle();
    const char *first = strstr(trusting, PEM);
    assert_ptr_equal(strstr(trusting, ROOTS), trusting);
    assert_true(first && !strstr(first + 1, PEM));
    assert_string_equal(trust_variables()[0], "SSL_CERT_FILE=/" BUNDLE);

    assert_ok(trust_withdraw(&err), &err);

    AUTO_FREE char *withdrawn = read_bundle();
    assert_string_equal(withdrawn, ROOTS);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(rival_certificates_leave_one_in_the_bundle_and_a_withdrawal_none),
    };

    return cmocka_run_group_tests(tests, caller_start_agent, NULL);
}
