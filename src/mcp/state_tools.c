/* The tools that save, rewind and copy a whole sandbox. */
#include "mcp/tools.h"

static int checkpoint(struct tool_call *call, struct error *err)
{
    AUTO_BUFFER struct buffer name = {0};

    if (boxes_checkpoint(call->boxes, call->box, json_get_string(call->arguments, "name"), &name,
                         err) < 0)
        return -1;
    answer_remark(&call->answer, "saved %s as the checkpoint \"%s\"", call->box->name,
                  buffer_string(&name));
    return 0;
}

const struct tool tool_checkpoint = {
    .name = "checkpoint",
    .title = "Save the sandbox",
    .description = "Save the whole sandbox as it is now: files, running processes and run_code's "
                   "variables. It is quick, so do it before anything risky, and undo that with "
                   "rollback.",
    .parameters = {{"name", FIELD_STRING,
                    .description = "A name to remember it by. Using one again replaces it."}},
    .run = checkpoint,
    .only_adds = true,
};

static int rollback(struct tool_call *call, struct error *err)
{
    const char *name = json_get_string(call->arguments, "checkpoint");

    if (boxes_rollback(call->boxes, call->box, name, err) < 0)
        return -1;
    answer_remark(&call->answer, "%s is now as it was at \"%s\"", call->box->name, name);
    return 0;
}

const struct tool tool_rollback = {
    .name = "rollback",
    .title = "Go back to a checkpoint",
    .description = "Put a sandbox's files, processes and variables back as they were at a "
                   "checkpoint. All that happened in it since is lost; the checkpoints stay. The "
                   "checkpoint may be of another sandbox: to adopt a fork's work, checkpoint the "
                   "fork and roll " MAIN_BOX " back to that.",
    .parameters = {{"checkpoint", FIELD_STRING, "The checkpoint's name.", .required = true}},
    .run = rollback,
};

static int make_forks(struct tool_call *call, struct error *err)
{
    int64_t count = json_object_get_int64(json_object_object_get(call->arguments, "count"));
    AUTO_BUFFER struct buffer names = {0};

    if (boxes_fork(call->boxes, call->box, (size_t)MAX(count, 1), &names, err) < 0)
        return -1;
    answer_remark(&call->answer, "copied %s to: %s", call->box->name, buffer_string(&names));
    return 0;
}

const struct tool tool_fork = {
    .name = "fork",
    .title = "Copy the sandbox",
    .description = "Make independent, running copies of a sandbox, with its files, processes and "
                   "variables, to try several approaches side by side. You get their names: pass "
                   "one as `sandbox` to any tool. Calls to different sandboxes run at the same "
                   "time.",
    .parameters = {{"count", FIELD_U32, .description = "How many copies; the default is 1."}},
    .run = make_forks,
    .only_adds = true,
};

static int remove_fork(struct tool_call *call, struct error *err)
{
    if (boxes_remove(call->boxes, call->box, err) < 0)
        return -1;
    answer_remark(&call->answer, "removed %s", call->box->name);
    return 0;
}

const struct tool tool_remove = {
    .name = "remove_fork",
    .title = "Remove a fork",
    .description = "Discard the fork that `sandbox` names, with all that is in it, to make room "
                   "for others. Its checkpoints stay.",
    .run = remove_fork,
};
