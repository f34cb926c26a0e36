#include "agent/network/trust.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

#include "agent/files/draft.h"
#include "agent/workload.h"
#include "base/alloc.h"
#include "base/fd.h"
#include "base/text.h"

#define OPENING "# Added by Hutch\n"
#define CLOSING "# End of what Hutch added\n"
#define PEM_OPENING "-----BEGIN CERTIFICATE-----"

/* Holds the certificate alone, and is in RAM. */
#define OWN_FILE "/run/hutch-ca.pem"

enum {
    LARGEST_CERTIFICATE = 1 * MIB,
    LARGEST_STORE = 4 * MIB,
    STORE_MODE = 0644,
};

/* By their real names, not by the links to them. */
static const struct store {
    const char *path;
    bool is_bundle; /* else a source from which bundles are rebuilt, to be made if its folder exists
                     */
} stores[] = {
    {"/etc/ssl/certs/ca-certificates.crt", true},
    {"/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem", true},
    {"/var/lib/ca-certificates/ca-bundle.pem", true},
    {"/etc/ssl/cert.pem", true},
    {"/usr/local/share/ca-certificates/hutch.crt", false},
    {"/etc/pki/ca-trust/source/anchors/hutch.crt", false},
    {OWN_FILE, false},
};

/* Each of these replaces a runtime's roots, so it needs a whole bundle. */
static const char *const bundle_variables[] = {
    "SSL_CERT_FILE",  "REQUESTS_CA_BUNDLE", "PIP_CERT",      "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO", "CARGO_HTTP_CAINFO",  "AWS_CA_BUNDLE",
};
static const char *const extra_variables[] = {"NODE_EXTRA_CA_CERTS", "DENO_CERT"};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static char *installed; /* from OPENING to CLOSING */
static char *variables[ARRAY_SIZE(bundle_variables) + ARRAY_SIZE(extra_variables) + 1];
static atomic_bool has_variables;

char *const *trust_variables(void)
{
    static char *const none[] = {NULL};

    return has_variables ? variables : none;
}

/* With no bundle in the image, runtimes that have roots of their own must keep them. */
static void publish_variables(const char *bundle)
{
    size_t count = 0;

    if (has_variables)
        return;
    for (size_t i = 0; i < (bundle ? ARRAY_SIZE(bundle_variables) : 1); i++)
        variables[count++] = alloc_printf("%s=%s", bundle_variables[i], bundle ? bundle : OWN_FILE);
    for (size_t i = 0; i < ARRAY_SIZE(extra_variables); i++)
        variables[count++] = alloc_printf("%s=" OWN_FILE, extra_variables[i]);
    has_variables = true;
}

static int read_store(int root_fd, const char *path, struct buffer *content, struct stat *status,
                      struct error *err)
{
    AUTO_FD int fd = place_open_regular(root_fd, path, O_RDONLY | O_NOFOLLOW, status, err);

    return fd < 0 ? -1 : fd_read_to_end(fd, LARGEST_STORE, content, err);
}

static void replace_addition(struct buffer *content, const char *addition)
{
    char *text = buffer_string(content);
    char *opening = strstr(text, OPENING);
    const char *closing = opening ? strstr(opening, CLOSING) : NULL;

    if (closing) {
        const char *rest = closing + strlen(CLOSING);

        memmove(opening, rest, content->size - (size_t)(rest - text));
        content->size -= (size_t)(rest - opening);
    }
    if (content->size > 0 && text[content->size - 1] != '\n')
        buffer_append(content, "\n", 1);
    buffer_append(content, addition, strlen(addition));
}

/* Returns 1 if the certificate is now in the store, or 0 if the image has no such store. */
static int add_to_store(const struct store *store, const char *addition, struct error *err)
{
    struct file_settings settings = {STORE_MODE, PLACE_NO_OWNER};
    AUTO_PLACE struct place place = PLACE_CLOSED;
    AUTO_DRAFT struct draft draft = DRAFT_CLOSED;
    AUTO_BUFFER struct buffer content = {0};
    struct stat old;

    if (place_find(&place, workload.root_fd, store->path, 0, NULL, err) < 0)
        return 0;

    bool exists = place_stat(&place, &old, err) == 0;
    if (exists ? !S_ISREG(old.st_mode) : store->is_bundle)
        return 0;
    if (exists && read_store(workload.root_fd, store->path, &content, &old, err) < 0)
        return -1;
    if (exists)
        settings = (struct file_settings){old.st_mode & ALLPERMS, {old.st_uid, old.st_gid}};
    replace_addition(&content, addition);
    if (draft_open(&draft, &place, exists, STORE_MODE, err) < 0)
        return -1;
    if (fd_write_all(draft.fd, content.data, content.size, err) < 0)
        return place_error(err, "writing", store->path);
    return draft_publish(&draft, &settings, err) < 0 ? -1 : 1;
}

static int install(const char *addition, struct error *err)
{
    const char *bundle = NULL;

    if (installed && strcmp(installed, addition) == 0)
        return 0;
    free(TAKE(installed));
    for (size_t i = 0; i < ARRAY_SIZE(stores); i++) {
        int added = add_to_store(&stores[i], addition, err);

        if (added < 0)
            return error_wrap(err, "trusting the gateway's certificate");
        if (added && stores[i].is_bundle && !bundle)
            bundle = stores[i].path;
    }
    installed = alloc_string(addition);
    publish_variables(bundle);
    return 0;
}

int serve_trust(struct exchange *exchange, struct error *err)
{
    const char *pem = exchange_string(exchange, AGENT_FIELD_CERTIFICATE);

    if (!pem || !text_starts_with(pem, PEM_OPENING) || strlen(pem) > LARGEST_CERTIFICATE)
        return error_set(err, ERROR_INVALID, "certificates must be PEM of at most %d bytes",
                         LARGEST_CERTIFICATE);

    AUTO_FREE char *addition =
        alloc_printf(OPENING "%s%s" CLOSING, pem, pem[strlen(pem) - 1] == '\n' ? "" : "\n");
    pthread_mutex_lock(&lock);

    int result = install(addition, err);
    pthread_mutex_unlock(&lock);
    return result;
}

static int withdraw_from(const struct store *store, struct error *err)
{
    AUTO_BUFFER struct buffer content = {0};
    AUTO_PLACE struct place place = PLACE_CLOSED;
    struct stat status;

    if (read_store(workload.root_fd, store->path, &content, &status, err) < 0 ||
        !strstr(buffer_string(&content), OPENING))
        return 0;
    replace_addition(&content, "");
    if (content.size > 0 || store->is_bundle)
        return add_to_store(store, "", err) < 0 ? -1 : 0;
    if (place_find(&place, workload.root_fd, store->path, 0, NULL, err) < 0)
        return -1;
    return unlinkat(place.folder_fd, place.name, 0) < 0 ? place_error(err, "removing", store->path)
                                                        : 0;
}

int trust_withdraw(struct error *err)
{
    int result = 0;

    pthread_mutex_lock(&lock);
    free(TAKE(installed));
    for (size_t i = 0; result == 0 && i < ARRAY_SIZE(stores); i++)
        result = withdraw_from(&stores[i], err);
    pthread_mutex_unlock(&lock);
    return result;
}

/* It goes by content and trusts no mark, so that nothing else can be hidden this way. */
static bool holds_only_addition(const char *path)
{
    AUTO_BUFFER struct buffer expected = {0};
    AUTO_BUFFER struct buffer found = {0};
    struct stat original = {.st_mode = S_IFREG | STORE_MODE};
    struct stat current;
    struct error err;

    if ((read_store(workload.image_fd, path, &expected, &original, &err) < 0 &&
         err.code != ERROR_NOT_FOUND) ||
        read_store(workload.overlay_fd, path, &found, &current, &err) < 0)
        return false;
    replace_addition(&expected, installed);
    return current.st_mode == original.st_mode && current.st_uid == original.st_uid &&
           bytes_equal(buffer_bytes(&found), buffer_bytes(&expected));
}

bool trust_explains_change(const char *path)
{
    bool explained = false;

    pthread_mutex_lock(&lock);
    for (size_t i = 0; installed && i < ARRAY_SIZE(stores); i++)
        explained |= strcmp(stores[i].path, path) == 0 && holds_only_addition(path);
    pthread_mutex_unlock(&lock);
    return explained;
}
