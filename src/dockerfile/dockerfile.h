/* A Dockerfile, split into its instructions. What they mean is Buildah's business. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

/* In the order in which a context is searched. */
#define DOCKERFILE_NAMES "Dockerfile", "Containerfile", "dockerfile"

enum {
    DOCKERFILE_MAX_SIZE = 1 * MIB,
    DOCKERFILE_MAX_INSTRUCTIONS = 2048,
    DOCKERFILE_MAX_HEREDOCS = 64, /* of one instruction */
};

struct heredoc {
    char *word; /* as the instruction has it, such as <<-"EOF" */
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

bool instruction_is(const struct instruction *instruction, const char *keyword);
