/* Writes hutch.1 and a page for each command into a folder, from the table that --help prints. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "cli/command.h"

static const char introduction[] =
    "Hutch runs code that nobody has reviewed in microVMs, each with a Linux kernel of its own, "
    "and can checkpoint, fork and roll back a whole running machine. A sandbox has no network "
    "until a host is allowed.\n"
    "\n"
    "A sandbox is named by its id, a unique prefix of that, or its name. Ids go to standard "
    "output, one a line, and progress to standard error.\n";

static const char closing_sections[] =
    ".SH ENVIRONMENT\n"
    ".TP\n.B HUTCH_SOCKET\nThe socket of the daemon to use.\n"
    ".TP\n.B HUTCH_HOME\nThe folder of your own daemon, which is started when it is needed.\n"
    ".PP\nWith neither, the operator's daemon is used if\n.I /run/hutch/hutch.sock\n"
    "exists, and otherwise your own in\n.IR \\(ti/.local/state/hutch .\n"
    ".SH EXIT STATUS\n"
    "Commands that run something in a sandbox exit as that did, with 124 after a time-out, and\n"
    "with 125 if Hutch failed. The others exit with 1 on a failure, and 2 for wrong arguments.\n"
    ".SH SEE ALSO\n.BR hutch.conf (5),\n.BR hutchd (8)\n";

/* Keeps roff from reading any of it as a request, or printing it as other characters. */
static void put_text(struct buffer *page, const char *text)
{
    static const char *const escapes[128] = {
        ['\\'] = "\\e",  ['-'] = "\\-",   ['\''] = "\\(aq", ['"'] = "\\(dq",
        ['`'] = "\\(ga", ['~'] = "\\(ti", ['^'] = "\\(ha",
    };

    for (const unsigned char *at = (const unsigned char *)text; *at; at++) {
        if (*at == '.' && page->data[page->size - 1] == '\n')
            buffer_printf(page, "\\&");
        if (*at < ARRAY_SIZE(escapes) && escapes[*at])
            buffer_printf(page, "%s", escapes[*at]);
        else
            buffer_append(page, at, 1);
    }
}

static void put_between(struct buffer *page, const char *before, const char *text,
                        const char *after)
{
    buffer_printf(page, "%s", before);
    put_text(page, text);
    buffer_printf(page, "%s", after);
}

/* Lines are filled, but for the indented ones. */
static void put_paragraphs(struct buffer *page, const char *text)
{
    AUTO_FREE char *copy = alloc_string(text);

    for (char *rest = copy; rest && *rest;) {
        const char *line = strsep(&rest, "\n");

        if (line[0] == ' ')
            put_between(page, ".nf\n", line, "\n.fi\n");
        else
            put_between(page, line[0] ? "" : ".PP", line, "\n");
    }
}

static char *page_name(const struct command *command)
{
    char *name = alloc_printf("hutch-%s", command->name);

    for (char *blank; (blank = strchr(name, ' '));)
        *blank = '-';
    return name;
}

static void put_head(struct buffer *page, const char *name, const char *summary)
{
    put_between(page, ".TH ", name, " 1 \"\" \"Hutch " HUTCH_VERSION "\"\n.nh\n.ad l\n");
    put_between(page, ".SH NAME\n", name, " \\- ");
    put_between(page, "", summary, "\n.SH SYNOPSIS\n");
}

static void put_option(struct buffer *page, const struct option_spec *spec)
{
    buffer_printf(page, ".TP\n");
    if (spec->letter)
        buffer_printf(page, "\\fB\\-%c\\fR, ", spec->letter);
    put_between(page, "\\fB\\-\\-", spec->name, "\\fR");
    if (spec->placeholder)
        put_between(page, " \\fI", spec->placeholder, "\\fR");
    put_between(page, "\n", spec->help, "\n");
}

static int save(const char *folder, const char *name, const struct buffer *page, struct error *err)
{
    AUTO_FREE char *path = alloc_printf("%s/%s.1", folder, name);

    return file_write(AT_FDCWD, path, buffer_bytes(page), 0644, err);
}

static int write_command(const char *folder, const struct command *command, struct error *err)
{
    AUTO_FREE char *name = page_name(command);
    AUTO_BUFFER struct buffer page = {0};

    put_head(&page, name, command->summary);
    put_between(&page, "\\fBhutch ", command->name, "\\fR [\\fIOPTIONS\\fR]");
    if (command->operands)
        put_between(&page, " \\fI", command->operands, "\\fR");
    put_between(&page, "\n.SH DESCRIPTION\n", command->summary, ".\n");
    if (command->details) {
        buffer_printf(&page, ".PP\n");
        put_paragraphs(&page, command->details);
    }
    if (command->alias)
        put_between(&page, ".PP\nIt is also called \\fBhutch ", command->alias, "\\fR.\n");

    buffer_printf(&page, ".SH OPTIONS\n");
    for (size_t i = 0; i < MAX_OPTION_GROUPS && command->syntax.groups[i]; i++)
        for (const struct option_spec *spec = command->syntax.groups[i]; spec->name; spec++)
            put_option(&page, spec);
    put_option(&page, &help_option);
    put_between(&page, ".SH EXAMPLE\n.EX\n", command->example, "\n.EE\n");
    buffer_printf(&page, ".SH SEE ALSO\n.BR hutch (1)\n");
    return save(folder, name, &page, err);
}

static int write_all(const char *folder, struct error *err)
{
    AUTO_BUFFER struct buffer page = {0};

    put_head(&page, "hutch", "run code in microVMs that can be checkpointed and forked");
    buffer_printf(&page, "\\fBhutch\\fR \\fICOMMAND\\fR [\\fIOPTIONS\\fR] [\\fIARGUMENTS\\fR]\n"
                         ".SH DESCRIPTION\n");
    put_paragraphs(&page, introduction);
    buffer_printf(&page, ".SH COMMANDS\n");
    for (const struct section *const *section = catalog; *section; section++) {
        put_between(&page, ".SS ", (*section)->title, "\n");
        for (const struct command *const *entry = (*section)->commands; *entry; entry++) {
            AUTO_FREE char *name = page_name(*entry);

            put_between(&page, ".TP\n.BR ", name, " (1)\n");
            put_between(&page, "", (*entry)->summary, "\n");
            if (write_command(folder, *entry, err) < 0)
                return -1;
        }
    }
    buffer_printf(&page, "%s", closing_sections);
    return save(folder, "hutch", &page, err);
}

int main(int argc, char **argv)
{
    struct error err;

    if (argc != 2)
        error_set(&err, ERROR_INVALID, "give the folder to write the pages into");
    else if (folder_make(argv[1], 0755, &err) == 0 && write_all(argv[1], &err) == 0)
        return EXIT_SUCCESS;
    fprintf(stderr, "%s: %s\n", argv[0], err.message);
    return EXIT_FAILURE;
}
