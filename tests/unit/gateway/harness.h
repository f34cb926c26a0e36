/*
 * A gateway with the test as its daemon, its VMM, its guest and every server. Servers are the far
 * ends of socket pairs, so nothing is dialled. Calls block, and fail the test when they time out.
 */
#pragma once

#include <openssl/types.h>

#include "base/unix.h"
#include "egress/secret.h"
#include "hutch/egress_protocol.h"
#include "hutch/gateway_protocol.h"

#define LIST(...) ((const char *const[]){__VA_ARGS__, NULL})

/* The harness's resolver leads these names to a private address, and to none. */
#define HARNESS_PRIVATE_NAME "private.example.com"
#define HARNESS_MISSING_NAME "missing.example.com"

struct harness_settings {
    const char *const *allow, *const *deny;
    struct egress_secret secrets[3];
    uint64_t connections, bytes_per_s, events_per_s;
};

/* One end of a connection. */
struct end {
    int fd;
    SSL *tls;
};

struct ends {
    struct end guest, server;
};

/* Runs the tests on the jailed program, and again on the same code under the sanitizers. */
#define HARNESS_RUN(tests)                                                                         \
    (cmocka_run_group_tests_name("jailed", tests, harness_use_program, NULL) +                     \
     cmocka_run_group_tests_name("sanitized", tests, harness_use_sanitized, NULL))
#define HARNESS_TEST(test) cmocka_unit_test_setup_teardown(test, harness_start, harness_stop)

int harness_use_program(void **state);
int harness_use_sanitized(void **state);
int harness_start(void **state);

/* Closes the channel, and fails unless the gateway then exits cleanly. */
int harness_stop(void **state);

/* The process, if it is the jailed program; else 0. */
pid_t harness_jailed_pid(void);

void harness_leave(void);
void harness_return(void);

/* The answers and events last until the next of their kind. */
const struct packet *harness_send_settings(struct bytes record);
void harness_configure(struct harness_settings settings);
const struct packet *harness_status(void);
struct bytes harness_any_event(void);
struct bytes harness_event(enum gateway_verdict verdict);
bool harness_has_event(void);
size_t harness_dials(void);

/* A new stream on which the guest has said nothing. Ends are closed when the test is over. */
struct end harness_stream(void);
struct end harness_ask(const char *host, unsigned port);
enum egress_message harness_verdict(struct end guest);
struct ends harness_connect(const char *host, unsigned port);

/* The guest trusts only Hutch's CA, and the gateway only that of the servers. */
bool harness_guest_tls(struct end *guest, const char *host, const char *protocols);
bool harness_server_tls(struct end *server, const char *host, bool is_trusted);

/* A ClientHello as OpenSSL writes it. `name` may be NULL. */
void harness_hello(struct buffer *hello, const char *name);

void end_write(struct end end, struct bytes data);
void end_say(struct end end, const char *text);
void end_expect_bytes(struct end end, struct bytes expected);
void end_expect(struct end end, const char *text);

/* All that is left, valid until the next call. */
const char *end_rest(struct end end);

void assert_contains(const char *text, const char *part);
