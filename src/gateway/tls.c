#include "gateway/tls.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <string.h>

#include "egress/authority.h"
#include "gateway/link.h"
#include "gateway/settings.h"
#include "hutch/gateway_protocol.h"

enum {
    MAX_LEAVES = 64,
    LEAF_KEPT_MS = MS_PER_S * 24 * 60 * 60,
};

#define PEM_START "-----BEGIN "

static const unsigned char PROTOCOLS[] = "\x08http/1.1";

struct leaf {
    struct egress_host host;
    X509 *certificate;
    EVP_PKEY *key;
    int64_t stale_at_wall_ms;
};

/* Each is made when it is first needed, since most gateways terminate nothing. */
static struct {
    SSL_CTX *for_guests, *for_servers;
    struct buffer roots; /* those that `for_servers` has */
    struct leaf leaves[MAX_LEAVES];
    size_t next_leaf;
} cache;

int tls_prepare(struct error *err)
{
    if (!OPENSSL_init_ssl(OPENSSL_INIT_NO_LOAD_CONFIG | OPENSSL_INIT_NO_ATEXIT, NULL))
        return error_set(err, ERROR_INTERNAL, "OpenSSL cannot start");
    return 0;
}

static SSL *no_session(SSL *unfinished, struct error *err)
{
    const char *reason = ERR_reason_error_string(ERR_peek_error());

    error_set(err, ERROR_INTERNAL, "starting TLS: %s", reason ? reason : "OpenSSL failed");
    ERR_clear_error();
    SSL_free(unfinished);
    return NULL;
}

static SSL_CTX *new_context(const SSL_METHOD *method)
{
    SSL_CTX *context = SSL_CTX_new(method);

    if (!context)
        abort(); /* out of memory */
    SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
    SSL_CTX_set_security_level(context, 2);
    SSL_CTX_set_options(context, SSL_OP_NO_RENEGOTIATION | SSL_OP_NO_TICKET);
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_num_tickets(context, 0);
    return context;
}

static int choose_protocol(SSL *tls, const unsigned char **chosen, unsigned char *size,
                           const unsigned char *offered, unsigned offered_size, void *unused)
{
    (void)tls;
    (void)unused;
    if (SSL_select_next_proto((unsigned char **)chosen, size, PROTOCOLS, sizeof(PROTOCOLS) - 1,
                              offered, offered_size) != OPENSSL_NPN_NEGOTIATED)
        return SSL_TLSEXT_ERR_ALERT_FATAL;
    return SSL_TLSEXT_ERR_OK;
}

static const struct leaf *find_leaf(const struct egress_host *host)
{
    for (const struct leaf *leaf = cache.leaves; leaf < cache.leaves + MAX_LEAVES; leaf++)
        if (egress_host_equal(&leaf->host, host) && clock_wall_ms() < leaf->stale_at_wall_ms)
            return leaf;
    return NULL;
}

static const struct leaf *fetch_leaf(const struct egress_host *host, struct error *err)
{
    AUTO_BUFFER struct buffer fields = {0};
    AUTO(packet_close) struct packet answer = {0};

    wire_put_string(&fields, GATEWAY_TAG_HOST, host->text);
    if (link_call(GATEWAY_CERTIFY, buffer_bytes(&fields), &answer, err) < 0)
        return NULL;

    struct leaf *leaf = &cache.leaves[cache.next_leaf++ % MAX_LEAVES];
    X509_free(leaf->certificate);
    EVP_PKEY_free(leaf->key);
    *leaf = (struct leaf){.host = *host};
    if (!egress_identity_read(wire_bytes(answer.value, GATEWAY_TAG_CERTIFICATE), &leaf->certificate,
                              &leaf->key)) {
        error_set(err, ERROR_INTERNAL, "the daemon's certificate cannot be read");
        return NULL;
    }
    leaf->stale_at_wall_ms = clock_wall_ms() + LEAF_KEPT_MS;
    return leaf;
}

SSL *tls_session_for_guest(const struct egress_host *host, struct error *err)
{
    const struct leaf *leaf = find_leaf(host);

    if (!leaf)
        leaf = fetch_leaf(host, err);
    if (!leaf)
        return NULL;
    if (!cache.for_guests) {
        cache.for_guests = new_context(TLS_server_method());
        SSL_CTX_set_alpn_select_cb(cache.for_guests, choose_protocol, NULL);
    }

    SSL *tls = SSL_new(cache.for_guests);
    if (!tls || !SSL_use_cert_and_key(tls, leaf->certificate, leaf->key, NULL, 1))
        return no_session(tls, err);
    SSL_set_accept_state(tls);
    return tls;
}

/* Each is read from its own first line, so that neither a BOM nor a damaged neighbour hides it. */
static void add_roots(X509_STORE *store, struct bytes roots)
{
    char no_password[] = "";

    for (size_t at = 0; at < roots.size; at++) {
        const uint8_t *start =
            memmem(roots.data + at, roots.size - at, PEM_START, strlen(PEM_START));

        if (!start)
            break;
        at = (size_t)(start - roots.data);

        BIO *text = BIO_new_mem_buf(start, (int)(roots.size - at));
        X509 *root = text ? PEM_read_bio_X509_AUX(text, NULL, NULL, no_password) : NULL;
        if (root)
            X509_STORE_add_cert(store, root);
        X509_free(root);
        BIO_free(text);
    }
    ERR_clear_error();
}

static SSL_CTX *context_for_servers(void)
{
    struct bytes roots = buffer_bytes(&settings_current()->roots);

    if (cache.for_servers && bytes_equal(roots, buffer_bytes(&cache.roots)))
        return cache.for_servers;
    SSL_CTX_free(cache.for_servers);
    cache.for_servers = new_context(TLS_client_method());
    SSL_CTX_set_verify(cache.for_servers, SSL_VERIFY_PEER, NULL);
    add_roots(SSL_CTX_get_cert_store(cache.for_servers), roots);
    cache.roots.size = 0;
    buffer_append(&cache.roots, roots.data, roots.size);
    return cache.for_servers;
}

static bool expect_host(SSL *tls, const struct egress_host *host)
{
    X509_VERIFY_PARAM *checks = SSL_get0_param(tls);

    /* An operator's extra CA need not be a root. */
    X509_VERIFY_PARAM_set_flags(checks, X509_V_FLAG_PARTIAL_CHAIN);
    X509_VERIFY_PARAM_set_hostflags(checks, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
    if (host->is_address)
        return X509_VERIFY_PARAM_set1_ip_asc(checks, host->text);
    return X509_VERIFY_PARAM_set1_host(checks, host->text, 0) &&
           SSL_set_tlsext_host_name(tls, host->text);
}

SSL *tls_session_for_server(const struct egress_host *host, struct error *err)
{
    SSL *tls = SSL_new(context_for_servers());

    if (!tls || !expect_host(tls, host) ||
        SSL_set_alpn_protos(tls, PROTOCOLS, sizeof(PROTOCOLS) - 1) != 0)
        return no_session(tls, err);
    SSL_set_connect_state(tls);
    return tls;
}
