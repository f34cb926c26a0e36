/*
 * The API key, and the tokens that follow from it. A token is a keyed hash of what it is for, so
 * none is stored, a fork has its own at once, and all stay good when the server is restarted.
 */
#pragma once

#include <stdbool.h>

#include "base/error.h"

enum e2b_purpose {
    E2B_TOKEN_ACCESS,  /* a sandbox's commands and files */
    E2B_TOKEN_TRAFFIC, /* its ports and cells */
    E2B_TOKEN_UPLOAD,  /* files for a build */
    E2B_TOKEN_RETRY,   /* stands for an Idempotency-Key */
};

struct e2b_token {
    char text[2 * 20 + 1];
};

/* Reads the key from a file, which is first made if it is missing. The caller frees it. */
char *e2b_key_load(const char *path, struct error *err);

struct e2b_token e2b_token_for(const char *key, enum e2b_purpose purpose, const char *subject);

/* In constant time. `offered` may be NULL. */
bool e2b_secret_matches(const char *expected, const char *offered);

/* What the SDKs sign in the URL of a download or an upload. */
struct e2b_signed_url {
    const char *path;
    const char *operation;  /* "read" or "write" */
    const char *user;       /* or NULL */
    const char *expiration; /* or NULL */
    const char *signature;
};

bool e2b_signature_matches(const struct e2b_signed_url *url, const char *access_token);
