#include "egress/authority.h"

#include <limits.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>

#include "base/alloc.h"

enum {
    AUTHORITY_DAYS = 20 * 365,
    BACKDATED_DAYS = 2, /* for a guest whose clock is behind */
    SERIAL_BITS = 127,
    MAX_COMMON_NAME = 64,
};

struct egress_authority {
    X509 *certificate;
    EVP_PKEY *key;
    struct buffer text;
};

struct extension {
    int id;
    const char *value;
};

struct profile {
    const char *common_name;
    int days;
    const struct extension *extensions; /* ends with a zeroed one */
};

static bool set_serial(X509 *certificate)
{
    BIGNUM *number = BN_new();
    bool done = number && BN_rand(number, SERIAL_BITS, BN_RAND_TOP_ONE, BN_RAND_BOTTOM_ANY) &&
                BN_to_ASN1_INTEGER(number, X509_get_serialNumber(certificate));

    BN_free(number);
    return done;
}

static bool add_to_subject(X509 *certificate, const char *field, const char *text)
{
    return X509_NAME_add_entry_by_txt(X509_get_subject_name(certificate), field, MBSTRING_UTF8,
                                      (const unsigned char *)text, -1, -1, 0);
}

/* Strict verifiers, such as Python's since 3.13, insist on both key identifiers. */
static bool add_extensions(X509 *certificate, X509 *issuer, const struct extension *extensions)
{
    X509V3_CTX context = {0};
    bool done = true;

    X509V3_set_ctx(&context, issuer, certificate, NULL, NULL, 0);
    for (; done && extensions->id; extensions++) {
        X509_EXTENSION *made =
            X509V3_EXT_nconf_nid(NULL, &context, extensions->id, extensions->value);

        done = made && X509_add_ext(certificate, made, -1);
        X509_EXTENSION_free(made);
    }
    return done;
}

static bool describe(X509 *certificate, X509 *issuer, const struct profile *profile)
{
    return X509_set_version(certificate, X509_VERSION_3) && set_serial(certificate) &&
           X509_time_adj_ex(X509_getm_notBefore(certificate), -BACKDATED_DAYS, 0, NULL) &&
           X509_time_adj_ex(X509_getm_notAfter(certificate), profile->days, 0, NULL) &&
           add_to_subject(certificate, "O", "Hutch") &&
           add_to_subject(certificate, "CN", profile->common_name) &&
           X509_set_issuer_name(certificate, X509_get_subject_name(issuer)) &&
           add_extensions(certificate, issuer, profile->extensions);
}

/* `key` may be NULL. */
static bool append_pem(struct buffer *out, X509 *certificate, EVP_PKEY *key)
{
    BIO *memory = BIO_new(BIO_s_mem());
    bool done = memory && PEM_write_bio_X509(memory, certificate) &&
                (!key || PEM_write_bio_PrivateKey(memory, key, NULL, NULL, 0, NULL, NULL));

    if (done) {
        char *text;
        long size = BIO_get_mem_data(memory, &text);

        buffer_append(out, text, (size_t)size);
    }
    BIO_free(memory);
    return done;
}

/* With no authority, the certificate signs itself. */
static int make(const struct egress_authority *authority, const struct profile *profile,
                struct buffer *out, struct error *err)
{
    EVP_PKEY *key = EVP_EC_gen("P-256");
    X509 *certificate = X509_new();
    bool done = key && certificate && X509_set_pubkey(certificate, key) &&
                describe(certificate, authority ? authority->certificate : certificate, profile) &&
                X509_sign(certificate, authority ? authority->key : key, EVP_sha256()) > 0 &&
                append_pem(out, certificate, key);
    const char *reason = ERR_reason_error_string(ERR_get_error());

    ERR_clear_error();
    X509_free(certificate);
    EVP_PKEY_free(key);
    if (!done)
        return error_set(err, ERROR_INTERNAL, "making a certificate for %s: %s",
                         profile->common_name, reason ? reason : "OpenSSL failed");
    return 0;
}

int egress_authority_generate(struct buffer *stored, struct error *err)
{
    static const struct extension extensions[] = {
        {NID_basic_constraints, "critical,CA:TRUE,pathlen:0"},
        {NID_key_usage, "critical,keyCertSign,cRLSign"},
        {NID_subject_key_identifier, "hash"},
        {NID_authority_key_identifier, "keyid:always"},
        {0},
    };

    return make(NULL, &(struct profile){"Hutch gateway CA", AUTHORITY_DAYS, extensions}, stored,
                err);
}

int egress_authority_issue(const struct egress_authority *authority, const struct egress_host *host,
                           struct buffer *leaf, struct error *err)
{
    AUTO_FREE char *common_name = alloc_printf("%.*s", MAX_COMMON_NAME, host->text);
    AUTO_FREE char *name = alloc_printf("%s:%s", host->is_address ? "IP" : "DNS", host->text);
    const struct extension extensions[] = {
        {NID_basic_constraints, "critical,CA:FALSE"},
        {NID_key_usage, "critical,digitalSignature"},
        {NID_ext_key_usage, "serverAuth"},
        {NID_subject_alt_name, name},
        {NID_subject_key_identifier, "hash"},
        {NID_authority_key_identifier, "keyid:always"},
        {0},
    };

    return make(authority, &(struct profile){common_name, EGRESS_LEAF_DAYS, extensions}, leaf, err);
}

struct egress_authority *egress_authority_load(struct bytes stored, struct error *err)
{
    struct egress_authority *authority = NEW(struct egress_authority);

    if (!egress_identity_read(stored, &authority->certificate, &authority->key) ||
        X509_check_ca(authority->certificate) != 1 ||
        !append_pem(&authority->text, authority->certificate, NULL)) {
        egress_authority_free(authority);
        error_set(err, ERROR_CORRUPT, "it is not a CA's certificate followed by its key");
        return NULL;
    }
    buffer_string(&authority->text);
    return authority;
}

void egress_authority_free(struct egress_authority *authority)
{
    if (!authority)
        return;
    X509_free(authority->certificate);
    EVP_PKEY_free(authority->key);
    buffer_free(&authority->text);
    free(authority);
}

const char *egress_authority_certificate(const struct egress_authority *authority)
{
    return (const char *)authority->text.data;
}

bool egress_identity_read(struct bytes text, X509 **certificate, EVP_PKEY **key)
{
    char no_password[] = ""; /* without one, OpenSSL would ask at the terminal */
    BIO *memory = BIO_new_mem_buf(text.data, (int)MIN(text.size, INT_MAX));

    *certificate = memory ? PEM_read_bio_X509(memory, NULL, NULL, no_password) : NULL;
    *key = memory ? PEM_read_bio_PrivateKey(memory, NULL, NULL, no_password) : NULL;

    bool done = *certificate && *key && X509_check_private_key(*certificate, *key);
    ERR_clear_error();
    BIO_free(memory);
    return done;
}
