#include "dockerfile/stages.h"

#include <ctype.h>
#include <string.h>

#include "base/alloc.h"
#include "base/text.h"

#define PLATFORM "linux/amd64"
#define PLATFORM_FLAG "--platform="

static const char *const builtin_args[][2] = {
    {"BUILDPLATFORM", PLATFORM},  {"BUILDOS", "linux"},  {"BUILDARCH", "amd64"},
    {"TARGETPLATFORM", PLATFORM}, {"TARGETOS", "linux"}, {"TARGETARCH", "amd64"},
};

int stages_blame(const struct instruction *instruction, struct error *err)
{
    return error_wrap(err, "line %u of the Dockerfile", instruction->line);
}

struct stage *stages_find(const struct stages *stages, size_t count, const char *name)
{
    for (size_t i = 0; i < count; i++)
        if (strcasecmp(stages->items[i].name, name) == 0)
            return &stages->items[i];
    return NULL;
}

static int read_args(struct words *words, const char *rest, json_object *given, struct error *err)
{
    while (*rest) {
        AUTO_FREE char *name = words_next(&rest, words->escape);
        char *otherwise = name;

        strsep(&otherwise, "=");

        const char *chosen = json_get_string(given, name);
        if (!chosen && !otherwise)
            continue;

        AUTO_FREE char *value = chosen ? alloc_string(chosen) : words_expand(words, otherwise, err);
        if (!value)
            return -1;
        json_put_string(words->variables, name, value);
    }
    return 0;
}

int stages_check_platform(struct stages *stages, const char *flag, struct error *err)
{
    if (!text_starts_with(flag, PLATFORM_FLAG))
        return error_set(err, ERROR_INVALID, "FROM has no flag %.100s", flag);

    AUTO_FREE char *platform = words_expand(&stages->words, flag + strlen(PLATFORM_FLAG), err);
    if (!platform)
        return -1;
    if (strcmp(platform, PLATFORM) != 0 && !text_starts_with(platform, PLATFORM "/") &&
        strcmp(platform, "linux/x86_64") != 0 && strcmp(platform, "amd64") != 0)
        return error_set(err, ERROR_INCOMPATIBLE,
                         "the stage is for \"%.100s\", and Hutch runs only " PLATFORM, platform);
    return 0;
}

static int name_stage(struct stages *stages, struct stage *stage, char *name, struct error *err)
{
    for (char *at = name; *at; at++)
        *at = (char)tolower((unsigned char)*at);
    if (*name < 'a' || *name > 'z' ||
        name[strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789-_.")] != '\0')
        return error_set(err, ERROR_INVALID,
                         "\"%.100s\" cannot name a stage; start with a letter, and go on with "
                         "letters, digits and -_.",
                         name);
    if (stages_find(stages, stages->count - 1, name))
        return error_set(err, ERROR_INVALID, "an earlier stage is named \"%.100s\" too", name);
    stage->name = alloc_string(name);
    return 0;
}

static int read_from(struct stages *stages, const struct instruction *from, struct error *err)
{
    struct stage *stage = &stages->items[stages->count++];
    const char *rest = from->arguments;
    char escape = stages->words.escape;
    AUTO_FREE char *flag = text_starts_with(rest, "--") ? words_next(&rest, escape) : NULL;
    AUTO_FREE char *base = words_next(&rest, escape);
    AUTO_FREE char *as = words_next(&rest, escape);
    AUTO_FREE char *name =
        as ? words_next(&rest, escape) : alloc_printf("hutch-stage-%zu", stages->count - 1);

    stage->instructions = from;
    if (!base || !name || *rest || (as && strcasecmp(as, "AS") != 0))
        return error_set(err, ERROR_INVALID, "write FROM [--platform=PLATFORM] IMAGE [AS NAME]");
    stage->flag = TAKE(flag);
    stage->base = words_expand(&stages->words, base, err);
    if (!stage->base)
        return -1;
    return name_stage(stages, stage, name, err);
}

static int add_instruction(struct stages *stages, const struct instruction *instruction,
                           json_object *args, struct error *err)
{
    if (instruction_is(instruction, "FROM") && read_from(stages, instruction, err) < 0)
        return -1;
    if (stages->count > 0) {
        stages->items[stages->count - 1].count++;
        return 0;
    }
    if (!instruction_is(instruction, "ARG"))
        return error_set(err, ERROR_INVALID, "only ARG may come before the first FROM");
    stages->preamble++;
    return read_args(&stages->words, instruction->arguments, args, err);
}

int stages_read(struct stages *stages, const struct dockerfile *dockerfile, json_object *args,
                struct error *err)
{
    stages->items = alloc_array(dockerfile->count + 1, sizeof(struct stage));
    stages->words =
        (struct words){dockerfile->escape, json_object_new_object(), DOCKERFILE_MAX_SIZE};
    for (size_t i = 0; i < ARRAY_SIZE(builtin_args); i++)
        json_put_string(stages->words.variables, builtin_args[i][0], builtin_args[i][1]);
    for (size_t i = 0; i < dockerfile->count; i++)
        if (add_instruction(stages, &dockerfile->instructions[i], args, err) < 0)
            return stages_blame(&dockerfile->instructions[i], err);
    return stages->count > 0 ? 0 : error_set(err, ERROR_INVALID, "the Dockerfile has no FROM");
}

void stages_free(struct stages *stages)
{
    for (size_t i = 0; i < stages->count; i++) {
        free(stages->items[i].name);
        free(stages->items[i].base);
        free(stages->items[i].flag);
        json_object_put(stages->items[i].shell);
    }
    free(stages->items);
    json_object_put(stages->words.variables);
}
