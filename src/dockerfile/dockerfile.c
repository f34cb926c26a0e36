#include "dockerfile/dockerfile.h"

#include <string.h>

#include "base/alloc.h"
#include "base/text.h"
#include "dockerfile/textfile.h"
#include "dockerfile/words.h"

static const char *const keywords[] = {
    "ADD",    "ARG",   "CMD",         "COPY",  "ENTRYPOINT", "ENV",
    "EXPOSE", "FROM",  "HEALTHCHECK", "LABEL", "MAINTAINER", "ONBUILD",
    "RUN",    "SHELL", "STOPSIGNAL",  "USER",  "VOLUME",     "WORKDIR",
};

bool instruction_is(const struct instruction *instruction, const char *keyword)
{
    return strcmp(instruction->keyword, keyword) == 0;
}

/* Returns 1 for "# escape=`" and the other directives, which only the first lines can be. */
static int read_directive(struct dockerfile *dockerfile, const char *line, struct error *err)
{
    AUTO_FREE char *copy = alloc_string(line);
    char *value = textfile_trim(copy);

    if (*value++ != '#' || !strchr(value, '='))
        return 0;

    const char *name = textfile_trim(strsep(&value, "="));
    if (strcasecmp(name, "escape") != 0)
        return strcasecmp(name, "syntax") == 0 || strcasecmp(name, "check") == 0;
    value = textfile_trim(value);
    if (strcmp(value, "\\") != 0 && strcmp(value, "`") != 0)
        return error_set(err, ERROR_INVALID, "the escape character must be \\ or `");
    dockerfile->escape = *value;
    return 1;
}

static bool says_nothing(const char *line)
{
    line += strspn(line, TEXTFILE_BLANKS);
    return *line == '\0' || *line == '#';
}

static void join_lines(struct textfile *lines, char *line, char escape, struct buffer *text)
{
    for (; line; line = textfile_next_line(lines)) {
        if (says_nothing(line))
            continue;
        textfile_trim(line);

        size_t length = strlen(line);
        bool goes_on = line[length - 1] == escape;
        buffer_append(text, line, length - goes_on);
        if (!goes_on)
            return;
    }
}

/* What follows the "<<" of a word such as <<EOF or 3<<-"EOF", or NULL. */
static const char *heredoc_marker(const char *word)
{
    word += strspn(word, "0123456789");
    if (!text_starts_with(word, "<<"))
        return NULL;
    word += strlen("<<");
    return strchr(word, '<') ? NULL : word;
}

static bool is_bare(const char *marker)
{
    return marker[*marker == '-'] == '\0';
}

char *dockerfile_next_word(const char **rest)
{
    AUTO_FREE char *word = words_next(rest, '\\');
    const char *marker = word ? heredoc_marker(word) : NULL;
    AUTO_FREE char *name = marker && is_bare(marker) ? words_next(rest, '\\') : NULL;

    return name ? alloc_printf("%s%s", word, name) : TAKE(word);
}

static int read_heredoc(struct textfile *lines, struct heredoc *heredoc, struct error *err)
{
    const char *marker = heredoc_marker(heredoc->word);
    bool drops_tabs = *marker == '-';
    AUTO_BUFFER struct buffer name = {0};

    for (const char *at = marker + drops_tabs; *at; at++)
        if (strchr("\"'\\", *at))
            heredoc->is_quoted = true;
        else
            buffer_append(&name, at, 1);
    heredoc->name = alloc_string(buffer_string(&name));

    for (const char *line; (line = textfile_next_line(lines));) {
        line += drops_tabs ? strspn(line, "\t") : 0;
        if (strcmp(line, heredoc->name) == 0) {
            buffer_string(&heredoc->body);
            return 0;
        }
        buffer_printf(&heredoc->body, "%s\n", line);
    }
    return error_set(err, ERROR_INVALID, "no line ends the here-document %.100s", heredoc->word);
}

static int read_heredocs(struct textfile *lines, struct instruction *instruction, struct error *err)
{
    const char *rest = instruction->arguments;

    if (!instruction_is(instruction, "RUN") && !instruction_is(instruction, "COPY") &&
        !instruction_is(instruction, "ADD"))
        return 0;
    for (bool in_arithmetic = false; *rest;) {
        AUTO_FREE char *word = dockerfile_next_word(&rest);
        const char *marker = in_arithmetic ? NULL : heredoc_marker(word);

        in_arithmetic = (in_arithmetic || strstr(word, "((")) && !strstr(word, "))");
        if (!marker || is_bare(marker))
            continue;
        if (instruction->heredoc_count == DOCKERFILE_MAX_HEREDOCS)
            return error_set(err, ERROR_TOO_LARGE, "it has more than %d here-documents",
                             DOCKERFILE_MAX_HEREDOCS);
        instruction->heredocs = alloc_resize(instruction->heredocs, instruction->heredoc_count + 1,
                                             sizeof(struct heredoc));

        struct heredoc *heredoc = &instruction->heredocs[instruction->heredoc_count++];
        *heredoc = (struct heredoc){.word = TAKE(word)};
        if (read_heredoc(lines, heredoc, err) < 0)
            return -1;
    }
    return 0;
}

static const char *find_keyword(const char *word)
{
    for (size_t i = 0; i < ARRAY_SIZE(keywords); i++)
        if (strcasecmp(word, keywords[i]) == 0)
            return keywords[i];
    return NULL;
}

static int read_instruction(struct dockerfile *dockerfile, struct textfile *lines, char *line,
                            struct error *err)
{
    AUTO_BUFFER struct buffer text = {0};
    unsigned number = lines->number;

    join_lines(lines, line, dockerfile->escape, &text);

    char *arguments = textfile_trim(buffer_string(&text));
    const char *word = strsep(&arguments, TEXTFILE_BLANKS);
    const char *keyword = find_keyword(word);
    if (!keyword)
        return error_set(err, ERROR_INVALID, "\"%.100s\" is no instruction", word);
    if (!arguments)
        return error_set(err, ERROR_INVALID, "%s needs an argument", keyword);
    if (dockerfile->count == DOCKERFILE_MAX_INSTRUCTIONS)
        return error_set(err, ERROR_TOO_LARGE, "there are more than %d instructions",
                         DOCKERFILE_MAX_INSTRUCTIONS);

    dockerfile->instructions =
        alloc_resize(dockerfile->instructions, dockerfile->count + 1, sizeof(struct instruction));

    struct instruction *instruction = &dockerfile->instructions[dockerfile->count++];
    *instruction = (struct instruction){
        .line = number, .keyword = keyword, .arguments = alloc_string(textfile_trim(arguments))};
    return read_heredocs(lines, instruction, err);
}

int dockerfile_parse(struct dockerfile *dockerfile, struct bytes content, struct error *err)
{
    AUTO_TEXTFILE struct textfile lines = {0};
    int in_directives = 1;

    dockerfile->escape = '\\';
    if (content.size > DOCKERFILE_MAX_SIZE)
        return error_set(err, ERROR_TOO_LARGE, "the Dockerfile is larger than 1 MiB");
    if (textfile_open(&lines, content, err) < 0)
        return error_wrap(err, "the Dockerfile");
    for (char *line; (line = textfile_next_line(&lines));) {
        unsigned number = lines.number;

        if (in_directives)
            in_directives = read_directive(dockerfile, line, err);
        if (in_directives < 0 ||
            (!says_nothing(line) && read_instruction(dockerfile, &lines, line, err) < 0))
            return error_wrap(err, "line %u of the Dockerfile", number);
    }
    return 0;
}

void dockerfile_free(struct dockerfile *dockerfile)
{
    for (size_t i = 0; i < dockerfile->count; i++) {
        struct instruction *instruction = &dockerfile->instructions[i];

        for (size_t j = 0; j < instruction->heredoc_count; j++) {
            free(instruction->heredocs[j].word);
            free(instruction->heredocs[j].name);
            buffer_free(&instruction->heredocs[j].body);
        }
        free(instruction->heredocs);
        free(instruction->arguments);
    }
    free(dockerfile->instructions);
}
