#include "agent/process/launch.h"

#include <string.h>

#include "agent/files/place.h"
#include "agent/network/trust.h"
#include "agent/workload.h"
#include "base/alloc.h"
#include "base/clock.h"
#include "base/wire.h"
#include "hutch/agent_protocol.h"

#define DEFAULT_PATH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

enum {
    DEFAULT_LOG_LIMIT = 1 * MIB,
    LONGEST_DESCRIPTION = 4 * KIB,
};

static const char *const shells[] = {
    "/bin/bash", "/usr/bin/bash", "/usr/local/bin/bash", "/bin/sh", "/usr/bin/sh", "/busybox/sh",
};

/* Takes over `text`. */
static void add(struct launch_strings *strings, char *text)
{
    strings->items = alloc_resize(strings->items, strings->count + 2, sizeof(char *));
    strings->items[strings->count++] = text;
    strings->items[strings->count] = NULL;
}

/* The entry that sets the same variable as `setting` does, or NULL. */
static char **find_variable(const struct launch *launch, const char *setting)
{
    size_t length = strcspn(setting, "=") + 1;

    for (size_t i = 0; i < launch->environment.count; i++)
        if (strncmp(launch->environment.items[i], setting, length) == 0)
            return &launch->environment.items[i];
    return NULL;
}

/* Takes over `setting`. */
static void set_variable(struct launch *launch, char *setting)
{
    char **entry = find_variable(launch, setting);

    if (entry) {
        free(*entry);
        *entry = setting;
    } else {
        add(&launch->environment, setting);
    }
}

static int parse_environment(struct bytes request, struct launch *launch, struct error *err)
{
    set_variable(launch, alloc_string("PATH=" DEFAULT_PATH));
    set_variable(launch, alloc_printf("HOME=%s", launch->account.home));
    if (*launch->account.name)
        set_variable(launch, alloc_printf("USER=%s", launch->account.name));
    if (launch->terminal.ws_row)
        set_variable(launch, alloc_string("TERM=xterm-256color"));
    for (char *const *setting = trust_variables(); *setting; setting++)
        set_variable(launch, alloc_string(*setting));

    for (struct wire_field field; wire_next(&request, &field);) {
        if (field.tag != AGENT_FIELD_ENV)
            continue;

        const char *setting = wire_as_string(field.value);
        if (!setting || *setting == '=' || !strchr(setting, '='))
            return error_set(err, ERROR_INVALID, "a variable must have the form NAME=VALUE");
        set_variable(launch, alloc_string(setting));
    }
    return 0;
}

static void describe(struct launch *launch, enum agent_field field, const char *text)
{
    struct buffer *description = &launch->description;

    if (description->size >= LONGEST_DESCRIPTION)
        return;

    size_t length = strnlen(text, LONGEST_DESCRIPTION - description->size);
    size_t begun = wire_begin(description, field);
    buffer_append(description, text, length);
    buffer_append(description, "", 1);
    wire_end(description, begun);
}

static void use_shell(struct launch *launch, const char *command)
{
    launch->shell = true;
    add(&launch->arguments, alloc_string("sh"));
    add(&launch->arguments, alloc_string("-c"));
    add(&launch->arguments, alloc_string(command));
    for (size_t i = 0; i < ARRAY_SIZE(shells); i++)
        add(&launch->programs, alloc_string(shells[i]));
    describe(launch, AGENT_FIELD_COMMAND, command);
}

static void search_path(struct launch *launch, const char *name)
{
    if (strchr(name, '/') || !*name) {
        add(&launch->programs, alloc_string(name));
        return;
    }

    AUTO_FREE char *folders = alloc_string(*find_variable(launch, "PATH=") + strlen("PATH="));
    for (char *rest = folders; rest;) {
        const char *folder = strsep(&rest, ":");

        add(&launch->programs, alloc_printf("%s/%s", *folder ? folder : ".", name));
    }
}

static int parse_arguments(struct bytes request, struct launch *launch, struct error *err)
{
    for (struct wire_field field; wire_next(&request, &field);) {
        if (field.tag != AGENT_FIELD_ARGUMENT)
            continue;

        const char *argument = wire_as_string(field.value);
        if (!argument)
            return error_set(err, ERROR_INVALID, "an argument cannot hold a NUL");
        add(&launch->arguments, alloc_string(argument));
        describe(launch, AGENT_FIELD_ARGUMENT, argument);
    }
    if (launch->arguments.count == 0)
        return error_set(err, ERROR_INVALID, "there is no command to run");
    search_path(launch, launch->arguments.items[0]);
    return 0;
}

int launch_parse_terminal(struct bytes request, struct winsize *size, struct error *err)
{
    uint64_t rows = wire_u64(request, AGENT_FIELD_ROWS, 0);
    uint64_t columns = wire_u64(request, AGENT_FIELD_COLUMNS, 0);

    if (rows == 0 || rows > UINT16_MAX || columns == 0 || columns > UINT16_MAX)
        return error_set(err, ERROR_INVALID, "a terminal has from 1 to %u rows and columns",
                         UINT16_MAX);
    *size = (struct winsize){.ws_row = (uint16_t)rows, .ws_col = (uint16_t)columns};
    return 0;
}

int launch_parse(struct bytes request, struct launch *launch, struct error *err)
{
    const char *command = wire_string(request, AGENT_FIELD_COMMAND);
    const char *user = wire_string(request, AGENT_FIELD_USER);
    const char *cwd = wire_string(request, AGENT_FIELD_CWD);
    bool has_terminal =
        wire_u64(request, AGENT_FIELD_ROWS, 0) || wire_u64(request, AGENT_FIELD_COLUMNS, 0);

    launch->control_fd = -1;
    launch->deadline = NO_DEADLINE;
    launch->cwd = place_join(WORKLOAD_FOLDER, cwd ? cwd : "");
    launch->open_stdin = wire_u64(request, AGENT_FIELD_OPEN_STDIN, 0) != 0;
    launch->unlisted = wire_u64(request, AGENT_FIELD_UNLISTED, 0) != 0;
    launch->log_limit =
        MIN(wire_u64(request, AGENT_FIELD_LOG_LIMIT, DEFAULT_LOG_LIMIT), workload.buffer_limit);
    if (has_terminal && launch_parse_terminal(request, &launch->terminal, err) < 0)
        return -1;
    if (account_find(user, &launch->account, err) < 0 ||
        parse_environment(request, launch, err) < 0)
        return -1;

    describe(launch, AGENT_FIELD_USER, user && *user ? user : "root");
    describe(launch, AGENT_FIELD_CWD, launch->cwd);
    if (!command)
        return parse_arguments(request, launch, err);
    use_shell(launch, command);
    return 0;
}

static void free_strings(struct launch_strings *strings)
{
    for (size_t i = 0; i < strings->count; i++)
        free(strings->items[i]);
    free(strings->items);
}

void launch_free(struct launch *launch)
{
    free_strings(&launch->arguments);
    free_strings(&launch->environment);
    free_strings(&launch->programs);
    free(launch->cwd);
    buffer_free(&launch->input);
    buffer_free(&launch->description);
}
