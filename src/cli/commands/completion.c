/* Completion in shells. Their scripts know no command: they ask this program each time. */
#include <string.h>

#include "cli/commands/commands.h"
#include "cli/complete.h"
#include "cli/output.h"

enum {
    NAMES_TIMEOUT_MS = 2000,
    STATUS_COMPLETE_FILES = 3, /* the scripts know this number */
};

/* Bash splits words at ":" and "=", and replaces only the part after the last of those. */
static const char bash_script[] =
    "_hutch() {\n"
    "    local line=${COMP_LINE:0:COMP_POINT} words found word\n"
    "    read -r -a words <<<\"$line\"\n"
    "    [[ $line != *[[:blank:]] ]] || words+=('')\n"
    "    found=$(\"${words[0]/#\\~/$HOME}\" completion bash -- \"${words[@]:1}\" 2>/dev/null)\n"
    "    [ $? -ne 3 ] || compopt -o default 2>/dev/null\n"
    "    COMPREPLY=()\n"
    "    while IFS=$'\\t' read -r word _; do\n"
    "        [ -z \"$word\" ] || COMPREPLY+=(\"${word:${#words[-1]}-${#2}}\")\n"
    "    done <<<\"$found\"\n"
    "}\n"
    "complete -F _hutch hutch\n";

static const char zsh_script[] =
    "#compdef hutch\n"
    "_hutch() {\n"
    "    local found line\n"
    "    local -a choices\n"
    "    found=$(${~words[1]} completion zsh -- \"${(@)words[2,CURRENT]}\" 2>/dev/null)\n"
    "    if (($? == 3)); then\n"
    "        compset -P '--*='\n"
    "        _files\n"
    "        return\n"
    "    fi\n"
    "    for line in ${(f)found}; do\n"
    "        choices+=(\"${${line%%$'\\t'*}//:/\\\\:}:${line#*$'\\t'}\")\n"
    "    done\n"
    "    _describe hutch choices\n"
    "}\n"
    "if [[ $funcstack[1] == _hutch ]]; then _hutch \"$@\"; else compdef _hutch hutch; fi\n";

static const char fish_script[] =
    "function __hutch_complete\n"
    "    set -l words (commandline -opc)\n"
    "    set -l word (commandline -ct)\n"
    "    $words[1] completion fish -- $words[2..] \"$word\" 2>/dev/null\n"
    "    test $status -eq 3; and __fish_complete_path \"$word\"\n"
    "end\n"
    "complete -c hutch -f -a '(__hutch_complete)'\n";

static const struct {
    const char *name;
    const char *script;
} shells[] = {{"bash", bash_script}, {"zsh", zsh_script}, {"fish", fish_script}};

/* With no daemon there are no names, which is no reason to disturb someone who is typing. */
static void offer_names(struct completion *completion, struct client *client)
{
    const char *collection = completion->collection;
    struct error ignored;

    client->deadline = clock_deadline(NAMES_TIMEOUT_MS);

    AUTO_JSON json_object *items =
        client_list(client, &ignored, collection, "GET /v1/%s", collection);
    for (size_t i = 0; i < json_length(items); i++) {
        json_object *item = json_object_array_get_idx(items, i);
        const char *name = json_get_string(item, "name");
        const char *id = json_get_string(item, "id");
        const char *state = json_get_string(item, "state");

        if (name)
            completion_offer(completion, name, state ? state : "");
        if (id && (!name || completion->partial[0]))
            completion_offer(completion, id, state ? state : "");
    }
}

static int print_candidates(struct invocation *call)
{
    AUTO(completion_free) struct completion completion;

    completion_find(&completion, call->operands + 1);
    if (completion.collection)
        offer_names(&completion, call->client);
    output_text(buffer_bytes(&completion.lines));
    call->status = completion.files ? STATUS_COMPLETE_FILES : 0;
    return 0;
}

static int complete(struct invocation *call, struct error *err)
{
    if (call->count > 1)
        return print_candidates(call);
    for (size_t i = 0; i < ARRAY_SIZE(shells); i++) {
        if (strcmp(call->operands[0], shells[i].name) == 0) {
            output_text(bytes_of_string(shells[i].script));
            return 0;
        }
    }
    return error_set(err, ERROR_INVALID, "there is no script for \"%s\"; choose bash, zsh or fish",
                     call->operands[0]);
}

const struct command command_completion = {
    .name = "completion",
    .operands = "bash|zsh|fish [-- WORD...]",
    .summary = "Print the script that completes commands, options and names in a shell",
    .details = "An installed Hutch has these in place already. The script calls this command with\n"
               "the words typed so far, and gets what may take the place of the last.\n",
    .example = "source <(hutch completion bash)",
    .syntax = {.min_operands = 1, .max_operands = ANY_NUMBER},
    .run = complete,
    .starts_no_daemon = true,
};
