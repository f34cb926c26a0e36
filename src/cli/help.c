#include "cli/help.h"

#include <string.h>

#include "base/alloc.h"

enum {
    COMMAND_WIDTH = 21,
    OPTION_WIDTH = 27,
};

static void list_command(FILE *out, const struct command *command)
{
    fprintf(out, "  %-*s %s\n", COMMAND_WIDTH, command->name, command->summary);
}

void help_overview(FILE *out)
{
    fputs("Usage: hutch COMMAND [OPTIONS] [ARGUMENTS]\n\n"
          "Runs code in microVMs that start in milliseconds, and can be checkpointed and forked.\n",
          out);
    for (const struct section *const *section = catalog; *section; section++) {
        fprintf(out, "\n%s:\n", (*section)->title);
        for (const struct command *const *entry = (*section)->commands; *entry; entry++)
            list_command(out, *entry);
    }
    fputs("\nA sandbox is named by its id, a unique prefix of that, or its name.\n"
          "\"hutch --owner group:NAME COMMAND\", or HUTCH_OWNER, acts for one of your groups.\n"
          "\"hutch COMMAND --help\" says more. To begin:\n\n"
          "  hutch run -- python3 -c 'print(6 * 7)'\n",
          out);
}

void help_usage(FILE *out, const struct command *command)
{
    fprintf(out, "Usage: hutch %s%s%s%s\n", command->name,
            command->syntax.groups[0] ? " [OPTIONS]" : "", command->operands ? " " : "",
            command->operands ? command->operands : "");
}

static void list_option(FILE *out, const struct option_spec *spec)
{
    const char letter[] = {'-', spec->letter, ',', '\0'};
    AUTO_FREE char *form = alloc_printf("%3s --%s %s", spec->letter ? letter : "", spec->name,
                                        spec->placeholder ? spec->placeholder : "");

    fprintf(out, "  %-*s %s\n", OPTION_WIDTH, form, spec->help);
}

/* Lists the other commands that begin with the same word. */
static void list_family(FILE *out, const struct command *command)
{
    size_t length = strcspn(command->name, " ") + 1;

    fputs("\nSee also:\n", out);
    for (const struct section *const *section = catalog; *section; section++)
        for (const struct command *const *entry = (*section)->commands; *entry; entry++)
            if (*entry != command && strncmp((*entry)->name, command->name, length) == 0)
                list_command(out, *entry);
}

void help_command(FILE *out, const struct command *command)
{
    help_usage(out, command);
    fprintf(out, "\n%s.\n", command->summary);
    if (command->details)
        fprintf(out, "\n%s", command->details);
    fputs("\nOptions:\n", out);
    for (size_t i = 0; i < MAX_OPTION_GROUPS && command->syntax.groups[i]; i++)
        for (const struct option_spec *spec = command->syntax.groups[i]; spec->name; spec++)
            list_option(out, spec);
    list_option(out, &help_option);
    fprintf(out, "\nExample:\n  %s\n", command->example);
    if (strchr(command->name, ' '))
        list_family(out, command);
}
