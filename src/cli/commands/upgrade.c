/* Moving running sandboxes onto the VMM that is installed now. */
#include "cli/commands/commands.h"
#include "cli/output.h"
#include "cli/progress.h"

static const struct option_spec upgrade_options[] = {
    {"force", 'f', OPTION_FLAG, NULL, "force", "Also those with requests in flight, which fail"},
    {"dry-run", 0, OPTION_FLAG, NULL, NULL, "Only print the ones that would be moved"},
    {0},
};

static json_object *find_chosen(struct invocation *call, struct error *err)
{
    if (call->count == 0)
        return client_list(call->client, err, "sandboxes", "GET /v1/sandboxes");

    AUTO_JSON json_object *chosen = json_object_new_array();
    for (size_t i = 0; i < call->count; i++) {
        json_object *sandbox =
            client_call(call->client, err, NULL, "GET /v1/sandboxes/%s", call->operands[i]);

        if (!sandbox)
            return NULL;
        json_object_array_add(chosen, sandbox);
    }
    return TAKE(chosen);
}

static json_object *move(struct invocation *call, json_object *sandbox, struct error *err)
{
    AUTO_JSON json_object *request = json_object_new_object();
    const char *id = output_member(sandbox, "id");

    if (call_flag(call, "dry-run"))
        return json_object_get(sandbox);
    options_put(call->options, upgrade_options, request);
    progress_begin("moving %s", id);
    return client_call(call->client, err, request, "POST /v1/sandboxes/%s/upgrade", id);
}

/* A daemon that is older than the installed VMM takes none for outdated, and says so if asked. */
static int confirm_all_current(struct invocation *call, json_object *chosen, struct error *err)
{
    AUTO_JSON json_object *first = json_length(chosen) > 0
                                       ? move(call, json_object_array_get_idx(chosen, 0), err)
                                       : json_object_new_object();

    if (!first && err->code != ERROR_NOT_FOUND)
        return -1;
    output_note("no sandbox runs on another VMM than this daemon's");
    return 0;
}

static int upgrade(struct invocation *call, struct error *err)
{
    AUTO_JSON json_object *chosen = find_chosen(call, err);
    size_t outdated = 0;
    size_t left = 0;

    if (!chosen)
        return -1;
    for (size_t i = 0; i < json_length(chosen); i++) {
        json_object *sandbox = json_object_array_get_idx(chosen, i);

        if (!json_get_bool(sandbox, "outdated"))
            continue;
        outdated++;
        if (call_print_id(call, move(call, sandbox, err)) < 0 && err->code != ERROR_NOT_FOUND) {
            output_note("%s", err->message);
            left++;
        }
    }
    if (left > 0)
        return error_set(err, ERROR_CONFLICT, "%zu of %zu sandboxes were not moved", left,
                         outdated);
    return outdated > 0 ? 0 : confirm_all_current(call, chosen, err);
}

const struct command command_upgrade = {
    .name = "upgrade",
    .operands = "[SANDBOX...]",
    .summary = "Move running sandboxes onto the newly installed VMM",
    .details =
        "Sandboxes outlive the daemon, on the VMM and gateway that they began with. After\n"
        "an install and a restart of the daemon, this saves and restores each outdated\n"
        "one in turn, and prints its id. Its processes, files, kernel and agent carry\n"
        "over; its outbound connections close. One that cannot be moved runs on as it was.\n",
    .example = "hutch upgrade",
    .syntax = {.groups = {upgrade_options, json_options}, .max_operands = ANY_NUMBER},
    .run = upgrade,
};
