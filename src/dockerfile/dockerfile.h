/* A Dockerfile, split into its instructions. What they mean is Buildah's business. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

/* In the order in which a context is searched. */
#define DOCKERFILE_NAMES "Dockerfile", "Containerfile", "dockerfile"

/* For a Dockerfile that travels with a context and is no part of it. Nor is its .dockerignore. */
#define DOCKERFILE_APART ".hutch-dockerfile"

enum {
    DOCKERFILE_MAX_SIZE = 1 * MIB,
    DOCKERFILE_MAX_INSTRUCTIONS = 2048,
    DOCKERFILE_MAX_HEREDOCS = 64, /* of one instruction */
};

struct heredoc {
    char *word; /* from dockerfile_next_word(), such as <<-"EOF" */
    char *name;
    struct buffer body;
    bool is_quoted;
};

struct instruction {
    unsigned line;
    const char *keyword; /* in upper case */
    char *arguments;     /* with continued lines joined */
    struct heredoc *heredocs;
    size_t heredoc_count;
};

struct dockerfile {
    char escape;
    struct instruction *instructions;
    size_t count;
};

#define AUTO_DOCKERFILE AUTO(dockerfile_free)

/* `dockerfile` starts zeroed. An error names its line. */
int dockerfile_parse(struct dockerfile *dockerfile, struct bytes content, struct error *err);
void dockerfile_free(struct dockerfile *dockerfile);

/* Takes a word off an instruction that may have here-documents: "<< EOF" comes as "<<EOF". */
char *dockerfile_next_word(const char **rest);

bool instruction_is(const struct instruction *instruction, const char *keyword);
