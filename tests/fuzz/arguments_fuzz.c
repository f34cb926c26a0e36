/* A command line, a word to a line, through the table of commands. No command is run. */
#include <string.h>

#include "cli/command.h"

enum {
    MAX_WORDS = 32
};

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_BUFFER struct buffer text = {0};
    AUTO_JSON json_object *request = json_object_new_object();
    char *words[MAX_WORDS + 1] = {0};
    char **argv = words;
    struct arguments arguments = {0};
    struct error err;

    buffer_append(&text, data, size);

    char *rest = buffer_string(&text);
    for (size_t i = 0; i < MAX_WORDS && rest; i++)
        words[i] = strsep(&rest, "\n");

    const struct command *command = catalog_find(&argv, &err);
    if (command && arguments_parse(&arguments, &command->syntax, argv, &err) == 0)
        for (size_t i = 0; i < MAX_OPTION_GROUPS && command->syntax.groups[i]; i++)
            options_put(arguments.options, command->syntax.groups[i], request);
    arguments_free(&arguments);
    return 0;
}
