#include "e2b/keys.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <openssl/crypto.h>
#include <openssl/hmac.h>
#include <openssl/sha.h>
#include <string.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/id.h"
#include "base/text.h"

#define SPACE " \t\r\n"
#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define KEY_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-"

enum {
    SHORTEST_KEY = 20,
    LARGEST_KEY_FILE = 4 * KIB,
};

/* It appears whole, and of two servers that start together one makes it. */
static int make_key_file(const char *path, struct error *err)
{
    AUTO_FREE char *copy = alloc_string(path);
    AUTO_FREE char *draft = alloc_printf("%s.%s", path, id_new().text);
    AUTO_FREE char *line = alloc_printf("e2b_%s%s\n", id_new().text, id_new().text);

    if (folder_make(dirname(copy), 0700, err) < 0 ||
        file_write(AT_FDCWD, draft, bytes_of_string(line), 0600, err) < 0)
        return -1;

    int result = link(draft, path) < 0 && errno != EEXIST ? error_errno(err, "making %s", path) : 0;
    unlink(draft);
    return result;
}

char *e2b_key_load(const char *path, struct error *err)
{
    AUTO_BUFFER struct buffer content = {0};

    if ((access(path, F_OK) < 0 && make_key_file(path, err) < 0) ||
        file_read(AT_FDCWD, path, LARGEST_KEY_FILE, &content, err) < 0) {
        error_wrap(err, "the API key");
        return NULL;
    }

    const char *key = buffer_string(&content);
    key += text_starts_with(key, BYTE_ORDER_MARK) ? strlen(BYTE_ORDER_MARK) : 0;
    key += strspn(key, SPACE);

    size_t length = strspn(key, KEY_CHARACTERS);
    const char *end = key + length + strspn(key + length, SPACE);
    if (length >= SHORTEST_KEY && end == (const char *)content.data + content.size)
        return alloc_printf("%.*s", (int)length, key);
    error_set(err, ERROR_INVALID,
              "%s must hold only an API key of at least %d letters, digits, \"_\" and \"-\"; "
              "remove it to get a new one",
              path, SHORTEST_KEY);
    return NULL;
}

struct e2b_token e2b_token_for(const char *key, enum e2b_purpose purpose, const char *subject)
{
    AUTO_FREE char *text = alloc_printf("%d:%s", purpose, subject);
    uint8_t digest[SHA256_DIGEST_LENGTH];
    struct e2b_token token;

    if (!HMAC(EVP_sha256(), key, (int)strlen(key), (uint8_t *)text, strlen(text), digest, NULL))
        abort();
    text_hex(token.text, (struct bytes){digest, sizeof(token.text) / 2});
    return token;
}

bool e2b_secret_matches(const char *expected, const char *offered)
{
    return offered && strlen(offered) == strlen(expected) &&
           CRYPTO_memcmp(expected, offered, strlen(expected)) == 0;
}

bool e2b_signature_matches(const struct e2b_signed_url *url, const char *access_token)
{
    AUTO_BUFFER struct buffer text = {0};
    AUTO_BUFFER struct buffer expected = {0};
    uint8_t digest[SHA256_DIGEST_LENGTH];

    buffer_printf(&text, "%s:%s:%s:%s", url->path, url->operation, url->user ? url->user : "",
                  access_token);
    if (url->expiration)
        buffer_printf(&text, ":%s", url->expiration);
    SHA256(text.data, text.size, digest);
    buffer_printf(&expected, "v1_");
    text_append_base64(&expected, (struct bytes){digest, sizeof(digest)});
    expected.size--; /* the padding */
    return e2b_secret_matches(buffer_string(&expected), url->signature);
}
