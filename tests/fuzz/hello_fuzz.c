/* Whatever name OpenSSL, as a server, finds in a hello is the one that the gateway judged. */
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <stdlib.h>

#include "gateway/hello.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static enum hello_kind kind;
static struct egress_host name;

static int compare_name(SSL *tls, int *alert, void *unused)
{
    const char *text = SSL_get_servername(tls, TLSEXT_NAMETYPE_host_name);
    struct egress_host seen;
    struct error err;

    (void)unused;
    if (text && kind != HELLO_MALFORMED &&
        (kind != HELLO_NAMED || egress_host_parse(&seen, text, &err) < 0 ||
         !egress_host_equal(&seen, &name)))
        abort();
    *alert = SSL_AD_UNRECOGNIZED_NAME;
    return SSL_TLSEXT_ERR_ALERT_FATAL;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static SSL_CTX *context;

    if (!context) {
        context = SSL_CTX_new(TLS_server_method());
        SSL_CTX_set_tlsext_servername_callback(context, compare_name);
    }
    kind = hello_parse((struct bytes){data, size}, &name);

    SSL *tls = SSL_new(context);
    SSL_set_bio(tls, BIO_new_mem_buf(data, (int)size), BIO_new(BIO_s_null()));
    SSL_accept(tls);
    SSL_free(tls);
    ERR_clear_error();
    return 0;
}
