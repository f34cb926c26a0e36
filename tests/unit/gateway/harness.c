#include "gateway/harness.h"

#include "testing.h"

#include <errno.h>
#include <fcntl.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/fiber.h"
#include "egress/authority.h"
#include "egress/policy.h"
#include "gateway/server.h"
#include "jail/spawn.h"

enum {
    TIMEOUT_S = 30,
    MAX_ENDS = 512,
};

/* What the daemon's thread hands to the test's. */
enum tray {
    TRAY_ANSWERS,
    TRAY_EVENTS,
    TRAY_SERVERS,
    TRAY_COUNT,
};

static struct {
    bool is_jailed;
    struct egress_authority *hutch, *servers;
    char *socket_path;
    pid_t pid;
    int channel, control;
    pthread_t daemon;
    int trays[TRAY_COUNT][2];
    atomic_size_t dials;
    struct end ends[MAX_ENDS];
    size_t end_count;
} harness;

static int64_t deadline(void)
{
    return clock_deadline(TIMEOUT_S * MS_PER_S);
}

static struct egress_authority *new_authority(void)
{
    AUTO_BUFFER struct buffer stored = {0};
    struct error err;

    assert_ok(egress_authority_generate(&stored, &err), &err);
    return egress_authority_load(buffer_bytes(&stored), &err);
}

static int prepare(bool is_jailed)
{
    harness.is_jailed = is_jailed;
    signal(SIGPIPE, SIG_IGN);
    if (!harness.hutch) {
        harness.hutch = new_authority();
        harness.servers = new_authority();
        harness.socket_path = alloc_printf("%s/gateway", test_folder());
    }
    return 0;
}

int harness_use_program(void **state)
{
    (void)state;
    return prepare(true);
}

static void do_nothing(void *unused)
{
    (void)unused;
}

int harness_use_sanitized(void **state)
{
    (void)state;
    fiber_run(do_nothing,
              NULL); /* the sanitizer's notice on fibers comes once, not from each child */
    return prepare(false);
}

static void issue(const struct egress_authority *authority, const char *name, struct buffer *leaf)
{
    struct egress_host host;
    struct error err;

    if (egress_host_parse(&host, name, &err) < 0 ||
        egress_authority_issue(authority, &host, leaf, &err) < 0)
        abort();
}

static void pass(int fd, uint16_t type, struct bytes fields, int passed_fd)
{
    struct error ignored; /* the test may be over */

    packet_send(fd, type, fields, &passed_fd, passed_fd >= 0, deadline(), &ignored);
}

static void answer_dial(const char *host, struct buffer *fields)
{
    AUTO_FD int near = -1, far = -1;
    struct egress_address address;
    struct error err;

    harness.dials++;
    if (strcmp(host, HARNESS_MISSING_NAME) == 0) {
        wire_put_u64(fields, GATEWAY_TAG_ERROR_CODE, ERROR_NOT_FOUND);
        wire_put_string(fields, GATEWAY_TAG_ERROR_MESSAGE, "there is no such name");
        pass(harness.control, GATEWAY_FAILED, buffer_bytes(fields), -1);
        return;
    }
    if (!egress_address_parse(&address, host))
        egress_address_parse(&address,
                             strcmp(host, HARNESS_PRIVATE_NAME) ? "192.0.2.1" : "10.0.0.1");
    wire_put(fields, GATEWAY_TAG_ADDRESS, &address, sizeof(address));
    if (unix_pair(SOCK_STREAM, &near, &far, &err) < 0)
        abort();
    pass(harness.trays[TRAY_SERVERS][1], GATEWAY_DIAL, (struct bytes){0}, far);
    pass(harness.control, GATEWAY_DONE, buffer_bytes(fields), near);
}

static void *play_daemon(void *unused)
{
    struct packet packet;
    struct error err;

    while (packet_receive(harness.control, &packet, NO_DEADLINE, &err) == 0) {
        const char *host = wire_string(packet.value, GATEWAY_TAG_HOST);
        AUTO_BUFFER struct buffer fields = {0};

        wire_put_u64(&fields, GATEWAY_TAG_ID, wire_u64(packet.value, GATEWAY_TAG_ID, 0));
        if (packet.type == GATEWAY_DIAL) {
            answer_dial(host, &fields);
        } else if (packet.type == GATEWAY_CERTIFY) {
            size_t begun = wire_begin(&fields, GATEWAY_TAG_CERTIFICATE);

            issue(harness.hutch, host, &fields);
            wire_end(&fields, begun);
            pass(harness.control, GATEWAY_DONE, buffer_bytes(&fields), -1);
        } else {
            pass(harness.trays[packet.type == GATEWAY_EVENT ? TRAY_EVENTS : TRAY_ANSWERS][1],
                 packet.type, packet.value, -1);
        }
    }
    return unused;
}

void harness_return(void)
{
    struct error err;

    assert_ok(harness.control = unix_connect(harness.socket_path, SOCK_SEQPACKET, &err), &err);
    assert_int_equal(pthread_create(&harness.daemon, NULL, play_daemon, NULL), 0);
}

void harness_leave(void)
{
    shutdown(harness.control, SHUT_RDWR);
    pthread_join(harness.daemon, NULL);
    fd_close(&harness.control);
}

static void serve_and_exit(void *unused)
{
    (void)unused;
    gateway_serve();
    _exit(EXIT_SUCCESS);
}

static void start_sanitized(int listener, int channel)
{
    harness.pid = fork();
    if (harness.pid != 0)
        return;
    channel = fcntl(channel, F_DUPFD, GATEWAY_FD_CHANNEL + 1);
    dup2(listener, GATEWAY_FD_LISTENER);
    dup2(channel, GATEWAY_FD_CHANNEL);
    closefrom(GATEWAY_FD_CHANNEL + 1);
    fiber_run(serve_and_exit, NULL);
}

static void start_program(int listener, int channel)
{
    const char *build = getenv("HUTCH_BUILD");
    AUTO_FREE char *path = alloc_printf("%s/libexec/hutch/hutch-gateway", build ? build : "build");
    struct jail_request request = {
        path, LIST("hutch-gateway"), (int[]){listener, channel},
        2,    STDERR_FILENO,         .namespaces = true,
    };
    struct error err;
    AUTO_FD int pidfd = jail_spawn(&request, &harness.pid, &err);

    if (pidfd < 0) { /* a host that blocks user namespaces has the seccomp-only jail */
        request.namespaces = false;
        pidfd = jail_spawn(&request, &harness.pid, &err);
    }
    assert_ok(pidfd, &err);
}

int harness_start(void **state)
{
    struct error err;
    AUTO_FD int listener = unix_listen(harness.socket_path, SOCK_SEQPACKET, &err), channel = -1;

    (void)state;
    assert_ok(listener, &err);
    assert_ok(unix_pair(SOCK_SEQPACKET, &harness.channel, &channel, &err), &err);
    (harness.is_jailed ? start_program : start_sanitized)(listener, channel);
    for (size_t i = 0; i < TRAY_COUNT; i++)
        assert_ok(unix_pair(SOCK_SEQPACKET, &harness.trays[i][0], &harness.trays[i][1], &err),
                  &err);
    harness.dials = 0;
    harness_return();
    return 0;
}

int harness_stop(void **state)
{
    int status;

    (void)state;
    while (harness.end_count > 0) {
        struct end *end = &harness.ends[--harness.end_count];

        SSL_free(end->tls);
        fd_close(&end->fd);
    }
    for (size_t i = 0; i < TRAY_COUNT; i++)
        fd_close(&harness.trays[i][0]);
    fd_close(&harness.channel);
    assert_int_equal(waitpid(harness.pid, &status, 0), harness.pid);
    harness_leave();
    for (size_t i = 0; i < TRAY_COUNT; i++)
        fd_close(&harness.trays[i][1]);
    assert_int_equal(status, 0);
    return 0;
}

pid_t harness_jailed_pid(void)
{
    return harness.is_jailed ? harness.pid : 0;
}

static struct packet *take(enum tray tray)
{
    static struct packet packets[TRAY_COUNT];
    struct error err;

    assert_ok(packet_receive(harness.trays[tray][0], &packets[tray], deadline(), &err), &err);
    return &packets[tray];
}

const struct packet *harness_send_settings(struct bytes record)
{
    AUTO_FD int fd = memfd_create("settings", MFD_CLOEXEC);
    struct error err;

    assert_ok(fd_write_all(fd, record.data, record.size, &err), &err);
    pass(harness.control, GATEWAY_CONFIGURE, (struct bytes){0}, fd);
    return take(TRAY_ANSWERS);
}

void harness_configure(struct harness_settings settings)
{
    /* As people keep them: a root after a damaged one, and with a BOM. */
    AUTO_FREE char *roots = alloc_printf("-----BEGIN CERTIFICATE-----\n?\n\n\xef\xbb\xbf%s",
                                         egress_authority_certificate(harness.servers));
    AUTO_POLICY struct egress_policy policy = {0};
    AUTO_BUFFER struct buffer record = {0};
    struct error err;

    for (; settings.allow && *settings.allow; settings.allow++)
        assert_ok(egress_rules_add(&policy.allow, *settings.allow, &err), &err);
    for (; settings.deny && *settings.deny; settings.deny++)
        assert_ok(egress_rules_add(&policy.deny, *settings.deny, &err), &err);
    for (size_t i = 0; i < ARRAY_SIZE(settings.secrets) && settings.secrets[i].name; i++) {
        size_t begun = wire_begin(&record, GATEWAY_SETTING_SECRET);

        egress_secret_encode(&settings.secrets[i], &record);
        wire_end(&record, begun);
        assert_ok(egress_policy_imply(&policy, settings.secrets[i].host, &err), &err);
    }

    size_t begun = wire_begin(&record, GATEWAY_SETTING_POLICY);
    egress_policy_encode(&policy, &record);
    wire_end(&record, begun);
    wire_put(&record, GATEWAY_SETTING_ROOTS, roots, strlen(roots));
    wire_put_u64(&record, GATEWAY_SETTING_CONNECTIONS, settings.connections);
    wire_put_u64(&record, GATEWAY_SETTING_BYTES_PER_S, settings.bytes_per_s);
    wire_put_u64(&record, GATEWAY_SETTING_EVENTS_PER_S, settings.events_per_s);
    assert_int_equal(harness_send_settings(buffer_bytes(&record))->type, GATEWAY_DONE);
}

const struct packet *harness_status(void)
{
    pass(harness.control, GATEWAY_STATUS, (struct bytes){0}, -1);
    return take(TRAY_ANSWERS);
}

struct bytes harness_any_event(void)
{
    return take(TRAY_EVENTS)->value;
}

struct bytes harness_event(enum gateway_verdict verdict)
{
    struct bytes event = harness_any_event();

    assert_int_equal(wire_u64(event, GATEWAY_TAG_VERDICT, 0), verdict);
    return event;
}

bool harness_has_event(void)
{
    harness_status();
    return wait_for_fd(harness.trays[TRAY_EVENTS][0], POLLIN, 0);
}

size_t harness_dials(void)
{
    return harness.dials;
}

static struct end keep(struct end end)
{
    assert_true(harness.end_count < MAX_ENDS);
    return harness.ends[harness.end_count++] = end;
}

static struct end new_end(int fd)
{
    const struct timeval timeout = {.tv_sec = TIMEOUT_S};

    fcntl(fd, F_SETFL, 0);
    setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof(timeout));
    setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof(timeout));
    return keep((struct end){.fd = fd});
}

struct end harness_stream(void)
{
    AUTO_FD int far = -1;
    struct error err;
    int near;

    assert_ok(unix_pair(SOCK_STREAM, &near, &far, &err), &err);
    pass(harness.channel, EGRESS_STREAM, (struct bytes){0}, far);
    return new_end(near);
}

struct end harness_ask(const char *host, unsigned port)
{
    AUTO_BUFFER struct buffer frame = {0};
    size_t begun = wire_begin(&frame, EGRESS_CONNECT);
    struct end guest = harness_stream();

    wire_put_string(&frame, EGRESS_TAG_HOST, host);
    wire_put_u64(&frame, EGRESS_TAG_PORT, port);
    wire_end(&frame, begun);
    end_write(guest, buffer_bytes(&frame));
    return guest;
}

/* Less than `size` only at the end. */
static size_t end_read(struct end end, void *data, size_t size)
{
    size_t done = 0;

    while (done < size) {
        char *room = (char *)data + done;

        errno = 0;
        ssize_t count =
            end.tls ? SSL_read(end.tls, room, (int)(size - done)) : read(end.fd, room, size - done);
        if (count <= 0 && errno == EAGAIN)
            fail_msg("timed out after \"%.*s\"", (int)MIN(done, KIB), (char *)data);
        if (count <= 0)
            break;
        done += (size_t)count;
    }
    ERR_clear_error();
    return done;
}

enum egress_message harness_verdict(struct end guest)
{
    uint8_t frame[EGRESS_MAX_FRAME];
    uint16_t type;
    uint32_t size;

    assert_int_equal(end_read(guest, frame, WIRE_HEADER_SIZE), WIRE_HEADER_SIZE);
    wire_decode_header(frame, &type, &size);
    assert_in_range(size, 0, sizeof(frame));
    assert_int_equal(end_read(guest, frame, size), size);
    return type;
}

struct ends harness_connect(const char *host, unsigned port)
{
    struct end guest = harness_ask(host, port);

    assert_int_equal(harness_verdict(guest), EGRESS_ACCEPTED);
    return (struct ends){guest, new_end(take(TRAY_SERVERS)->fds[0])};
}

static SSL *new_session(const SSL_METHOD *method)
{
    SSL_CTX *context = SSL_CTX_new(method);
    SSL *tls = SSL_new(context);

    SSL_CTX_free(context);
    return keep((struct end){-1, tls}).tls;
}

static bool shake_hands(struct end *end, SSL *tls, int (*shake)(SSL *))
{
    SSL_set_fd(tls, end->fd);
    end->tls = shake(tls) == 1 ? tls : NULL;
    ERR_clear_error();
    return end->tls;
}

bool harness_guest_tls(struct end *guest, const char *host, const char *protocols)
{
    SSL *tls = new_session(TLS_client_method());
    BIO *text = BIO_new_mem_buf(egress_authority_certificate(harness.hutch), -1);
    X509 *root = PEM_read_bio_X509(text, NULL, NULL, NULL);

    X509_STORE_add_cert(SSL_CTX_get_cert_store(SSL_get_SSL_CTX(tls)), root);
    X509_free(root);
    BIO_free(text);
    SSL_set_verify(tls, SSL_VERIFY_PEER, NULL);
    X509_VERIFY_PARAM_set_flags(SSL_get0_param(tls), X509_V_FLAG_X509_STRICT);
    if (!X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(tls), host)) {
        SSL_set1_host(tls, host);
        SSL_set_tlsext_host_name(tls, host);
    }
    SSL_set_alpn_protos(tls, (const unsigned char *)protocols, (unsigned)strlen(protocols));
    return shake_hands(guest, tls, SSL_connect);
}

bool harness_server_tls(struct end *server, const char *host, bool is_trusted)
{
    SSL *tls = new_session(TLS_server_method());
    AUTO_BUFFER struct buffer leaf = {0};
    X509 *certificate;
    EVP_PKEY *key;

    issue(is_trusted ? harness.servers : harness.hutch, host, &leaf);
    assert_true(egress_identity_read(buffer_bytes(&leaf), &certificate, &key));
    assert_true(SSL_use_cert_and_key(tls, certificate, key, NULL, 1));
    X509_free(certificate);
    EVP_PKEY_free(key);
    return shake_hands(server, tls, SSL_accept);
}

void harness_hello(struct buffer *hello, const char *name)
{
    SSL_CTX *context = SSL_CTX_new(TLS_client_method());
    SSL *tls = SSL_new(context);
    char *data;

    SSL_set_bio(tls, BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
    if (name)
        SSL_set_tlsext_host_name(tls, name);
    SSL_connect(tls);

    long size = BIO_get_mem_data(SSL_get_wbio(tls), &data);
    buffer_append(hello, data, (size_t)size);
    SSL_free(tls);
    SSL_CTX_free(context);
}

void end_write(struct end end, struct bytes data)
{
    assert_int_equal(end.tls ? SSL_write(end.tls, data.data, (int)data.size)
                             : write(end.fd, data.data, data.size),
                     data.size);
}

void end_say(struct end end, const char *text)
{
    end_write(end, bytes_of_string(text));
}

void end_expect_bytes(struct end end, struct bytes expected)
{
    AUTO_FREE char *got = alloc_array(expected.size + 1, 1);
    size_t size = end_read(end, got, expected.size);

    if (!bytes_equal((struct bytes){(uint8_t *)got, size}, expected))
        fail_msg("got \"%.1000s\"\nand not \"%.*s\"", got, (int)MIN(expected.size, KIB),
                 expected.data);
}

void end_expect(struct end end, const char *text)
{
    end_expect_bytes(end, bytes_of_string(text));
}

const char *end_rest(struct end end)
{
    static char text[4 * KIB];

    text[end_read(end, text, sizeof(text) - 1)] = '\0';
    return text;
}

void assert_contains(const char *text, const char *part)
{
    if (!text || !strstr(text, part))
        fail_msg("\"%s\" is not in \"%s\"", part, text ? text : "(nothing)");
}
