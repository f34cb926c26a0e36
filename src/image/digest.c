#include "image/digest.h"

#include <string.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/text.h"

bool digest_parse(const char *text, const char *prefix, const char *suffix, struct digest *digest)
{
    if (!text || !text_starts_with(text, prefix))
        return false;
    text += strlen(prefix);
    if (strspn(text, "0123456789abcdef") != DIGEST_HEX_LENGTH ||
        strcmp(text + DIGEST_HEX_LENGTH, suffix) != 0)
        return false;
    *(char *)mempcpy(digest->hex, text, DIGEST_HEX_LENGTH) = '\0';
    return true;
}

/* These calls to OpenSSL fail only for want of memory, on which base/alloc.h aborts too. */
EVP_MD_CTX *digest_start(void)
{
    EVP_MD_CTX *state = EVP_MD_CTX_new();

    if (!state || !EVP_DigestInit_ex(state, EVP_sha256(), NULL))
        abort();
    return state;
}

void digest_add(EVP_MD_CTX *state, const void *data, size_t size)
{
    if (!EVP_DigestUpdate(state, data, size))
        abort();
}

struct digest digest_finish(EVP_MD_CTX *state)
{
    uint8_t raw[DIGEST_HEX_LENGTH / 2];
    struct digest digest;

    if (!EVP_DigestFinal_ex(state, raw, NULL))
        abort();
    EVP_MD_CTX_free(state);
    text_hex(digest.hex, (struct bytes){raw, sizeof(raw)});
    return digest;
}

int digest_of_range(int fd, struct spool_range range, struct digest *digest, struct error *err)
{
    AUTO_FREE uint8_t *buffer = alloc_resize(NULL, SPOOL_BUFFER_SIZE, 1);
    EVP_MD_CTX *state = digest_start();
    int result = 0;

    for (uint64_t done = 0; done < range.size && result == 0; done += SPOOL_BUFFER_SIZE) {
        size_t piece = MIN(range.size - done, SPOOL_BUFFER_SIZE);

        result = fd_pread_all(fd, buffer, piece, range.offset + done, err);
        if (result == 0)
            digest_add(state, buffer, piece);
    }
    *digest = digest_finish(state);
    return result;
}

int digest_check(const struct digest *actual, const struct digest *expected, const char *what,
                 struct error *err)
{
    if (strcmp(actual->hex, expected->hex) == 0)
        return 0;
    return error_set(err, ERROR_CORRUPT,
                     "its %s is sha256:%s, not sha256:%s; the archive is damaged, so make it again",
                     what, actual->hex, expected->hex);
}
