/* A Dockerfile's stages, and what its FROMs and --froms refer to. */
#pragma once

#include "dockerfile/dockerfile.h"
#include "dockerfile/words.h"

struct stage {
    const struct instruction *instructions; /* the first is its FROM */
    size_t count;
    char *name; /* in lower case; one is made up if it has none */
    char *base; /* with its variables expanded */
    char *flag; /* of its FROM, or NULL */
    bool is_needed;
    json_object *shell; /* its SHELL so far, or NULL */
};

struct stages {
    struct words words; /* with the ARGs that come before the first FROM */
    size_t preamble;    /* how many those are */
    struct stage *items;
    size_t count;
};

#define AUTO_STAGES AUTO(stages_free)

/* `stages` starts zeroed, and borrows from `dockerfile`. `args` may be NULL. */
int stages_read(struct stages *stages, const struct dockerfile *dockerfile, json_object *args,
                struct error *err);
void stages_free(struct stages *stages);

/* The stage of this name among the first `count`, or NULL. */
struct stage *stages_find(const struct stages *stages, size_t count, const char *name);

/* Only a stage that is needed has to be for this platform. */
int stages_check_platform(struct stages *stages, const char *flag, struct error *err);

/* Puts the instruction's line before the message. Returns -1. */
int stages_blame(const struct instruction *instruction, struct error *err);
