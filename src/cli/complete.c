#include "cli/complete.h"

#include <ctype.h>
#include <string.h>

#include "base/alloc.h"
#include "base/text.h"

#define PLAIN_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.:/@+-"

/* In a family such as "pool rm", NAME stands for the family's own kind. */
static const struct {
    const char *placeholder;
    const char *collection;
} collections[] = {
    {"SANDBOX", "sandboxes"}, {"CHECKPOINT", "checkpoints"}, {"IMAGE", "images"},
    {"POOL", "pools"},        {"SECRET", "secrets"},
};

void completion_offer(struct completion *completion, const char *word, const char *meaning)
{
    if (word[strspn(word, PLAIN_CHARACTERS)] != '\0' ||
        !text_starts_with(word, completion->partial))
        return;
    buffer_append(&completion->lines, completion->lead.data, completion->lead.size);
    buffer_printf(&completion->lines, "%s\t", word);
    text_append_printable(&completion->lines, bytes_of_string(meaning));
    buffer_printf(&completion->lines, "\n");
}

void completion_free(struct completion *completion)
{
    buffer_free(&completion->lines);
}

/* Offers the word after `begun`, which is "" or a family's name and a blank. False if none. */
static bool offer_commands(struct completion *completion, const char *begun)
{
    AUTO_JSON json_object *offered = json_object_new_object();

    for (const struct section *const *section = catalog; *section; section++) {
        for (const struct command *const *entry = (*section)->commands; *entry; entry++) {
            if (!text_starts_with((*entry)->name, begun))
                continue;

            const char *rest = (*entry)->name + strlen(begun);
            AUTO_FREE char *word = alloc_printf("%.*s", (int)strcspn(rest, " "), rest);
            if (!json_get_bool(offered, word))
                completion_offer(completion, word,
                                 strchr(rest, ' ') ? (*section)->title : (*entry)->summary);
            json_put_bool(offered, word, true);
        }
    }
    return json_object_object_length(offered) > 0;
}

static void offer_option(struct completion *completion, const struct option_spec *spec)
{
    AUTO_FREE char *word = alloc_printf("--%s", spec->name);

    completion_offer(completion, word, spec->help);
}

static void offer_options(struct completion *completion, const struct syntax *syntax)
{
    for (size_t i = 0; i < MAX_OPTION_GROUPS && syntax->groups[i]; i++)
        for (const struct option_spec *spec = syntax->groups[i]; spec->name; spec++)
            offer_option(completion, spec);
    offer_option(completion, &help_option);
}

/* `subject` is the name of the command or option that the placeholder belongs to. */
static void offer_value(struct completion *completion, const char *placeholder, const char *subject)
{
    AUTO_FREE char *choices = alloc_string(placeholder);
    AUTO_FREE char *family = alloc_printf("%.*s", (int)strcspn(subject, " "), subject);
    const char *kind = strcmp(placeholder, "NAME") == 0 ? family : placeholder;

    for (size_t i = 0; i < ARRAY_SIZE(collections); i++)
        if (strcasecmp(kind, collections[i].placeholder) == 0)
            completion->collection = collections[i].collection;
    if (islower((unsigned char)placeholder[0]))
        for (char *rest = choices; rest;)
            completion_offer(completion, strsep(&rest, "|"), "");
    else
        completion->files = !completion->collection;
}

/* Reads a usage such as "SANDBOX [--] COMMAND...", as far as its first alternative. */
static void offer_operand(struct completion *completion, const struct command *command,
                          size_t index)
{
    AUTO_FREE char *usage = alloc_string(command->operands ? command->operands : "");
    size_t position = 0;

    for (char *rest = usage, *word; (word = strsep(&rest, " ")) && *word && *word != '|';) {
        word += strspn(word, "[");
        if (text_starts_with(word, "--") || (position++ < index && !strstr(word, "...")))
            continue;
        word[strcspn(word, "].")] = '\0';
        offer_value(completion, word, command->name);
        return;
    }
}

/* The option that a word such as "--name" or "-itw" ends with, if that takes a value. */
static const struct option_spec *find_taker(const struct syntax *syntax, const char *word)
{
    for (const char *letter = word + 1; *letter; letter++)
        for (size_t i = 0; i < MAX_OPTION_GROUPS && syntax->groups[i]; i++)
            for (const struct option_spec *spec = syntax->groups[i]; spec->name; spec++) {
                if (spec->kind == OPTION_FLAG)
                    continue;
                if (word[1] == '-' && strcmp(word + 2, spec->name) == 0)
                    return spec;
                if (word[1] != '-' && *letter == spec->letter)
                    return letter[1] ? NULL : spec;
            }
    return NULL;
}

static void offer_attached_value(struct completion *completion, const struct syntax *syntax)
{
    const char *word = completion->partial;
    size_t length = strcspn(word, "=");
    AUTO_FREE char *name = alloc_printf("%.*s", (int)length, word);
    const struct option_spec *taker = find_taker(syntax, name);

    completion->lead = (struct bytes){(const uint8_t *)word, length + 1};
    completion->partial = word + length + 1;
    if (taker)
        offer_value(completion, taker->placeholder, taker->name);
}

static void offer_arguments(struct completion *completion, const struct command *command,
                            char **words)
{
    const struct syntax *syntax = &command->syntax;
    const struct option_spec *taker = NULL;
    bool options_ended = false;
    size_t operands = 0;

    for (; words[1]; words++) {
        const char *word = words[0];

        if (taker)
            taker = NULL;
        else if (options_ended || word[0] != '-' || word[1] == '\0')
            options_ended |= ++operands == syntax->command_at;
        else if (strcmp(word, "--") == 0)
            options_ended = true;
        else
            taker = find_taker(syntax, word);
    }
    if (taker)
        offer_value(completion, taker->placeholder, taker->name);
    else if (options_ended || completion->partial[0] != '-')
        offer_operand(completion, command, operands);
    else if (strchr(completion->partial, '='))
        offer_attached_value(completion, syntax);
    else
        offer_options(completion, syntax);
}

void completion_find(struct completion *completion, char **words)
{
    struct error ignored;
    size_t last = 0;

    if (words[1] && strcmp(words[0], "help") == 0)
        words++;
    while (words[last + 1])
        last++;
    *completion = (struct completion){.partial = words[last]};

    AUTO_FREE char *begun = last == 0 ? alloc_string("") : alloc_printf("%s ", words[0]);
    if ((last == 0 || (last == 1 && words[1][0] != '-')) && offer_commands(completion, begun))
        return;

    const struct command *command = catalog_find(&words, &ignored);
    if (command && words[0])
        offer_arguments(completion, command, words);
}
