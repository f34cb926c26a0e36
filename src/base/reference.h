/*
 * The name of an image, as Docker writes it: [REGISTRY/]REPOSITORY[:TAG][@sha256:DIGEST]. The first
 * part is a registry if it has a dot, a colon or a capital, or is "localhost".
 *
 * The grammar leaves no room for another of skopeo's transports, an option or a path.
 */
#pragma once

#include <stdbool.h>

#include "base/error.h"

#define REFERENCE_DIGEST_PREFIX "sha256:"

enum {
    REFERENCE_MAX_NAME = 255, /* the registry and the repository together */
    REFERENCE_MAX_TAG = 128,
    REFERENCE_DIGEST_SIZE = sizeof(REFERENCE_DIGEST_PREFIX) + 64,
};

struct reference {
    char registry[REFERENCE_MAX_NAME + 1]; /* HOST[:PORT] in lower case; "" for Docker's default */
    char name[REFERENCE_MAX_NAME + 1];     /* with the registry */
    bool has_digest;

    /* The name and the digest if there is one, or else the tag, which is "latest" unless given. */
    char text[REFERENCE_MAX_NAME + REFERENCE_MAX_TAG + 2];
};

/* Fails with ERROR_INVALID. `text` may be NULL. */
int reference_parse(struct reference *reference, const char *text, struct error *err);

/* Whether it is "sha256:" and 64 lower-case hex digits. It may be NULL. */
bool reference_is_digest(const char *text);
