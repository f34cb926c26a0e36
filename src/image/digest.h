/* SHA-256, the only algorithm by which registries name content in practice. */
#pragma once

#include <stdbool.h>

#include <openssl/evp.h>

#include "base/error.h"
#include "image/spool.h"

enum {
    DIGEST_HEX_LENGTH = 64
};

/* A zeroed one names nothing. */
struct digest {
    char hex[DIGEST_HEX_LENGTH + 1];
};

/* Accepts `prefix`, then 64 lower-case hex digits, then `suffix`. `text` may be NULL. */
bool digest_parse(const char *text, const char *prefix, const char *suffix, struct digest *digest);

/* digest_finish() frees what digest_start() returns. */
EVP_MD_CTX *digest_start(void);
void digest_add(EVP_MD_CTX *state, const void *data, size_t size);
struct digest digest_finish(EVP_MD_CTX *state);

int digest_of_range(int fd, struct spool_range range, struct digest *digest, struct error *err);

/* A difference is ERROR_CORRUPT. `what` names the kind of digest. */
int digest_check(const struct digest *actual, const struct digest *expected, const char *what,
                 struct error *err);
