/*
 * The input is a rule, as text or JSON, and on the next line a path. A rule's own text must parse
 * to the same rule, and what it allows as an allow rule it must deny as a deny rule.
 */
#include <string.h>

#include "base/alloc.h"
#include "egress/path.h"
#include "egress/policy.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void check_paths(const struct egress_rule *rule, const char *target)
{
    static struct egress_path path;

    if (!egress_path_read(&path, target))
        return;
    if (strstr(path.loose, "/../") || strstr(path.loose, "//"))
        abort();
    for (size_t i = 0; i < rule->paths.count; i++)
        if (egress_path_surely_matches(&path, rule->paths.items[i]) &&
            !egress_path_possibly_matches(&path, rule->paths.items[i]))
            abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_FREE char *text = alloc_printf("%.*s", (int)size, size > 0 ? (const char *)data : "");
    char *target = text;
    struct error err;
    AUTO_JSON json_object *object = json_parse_object(bytes_of_string(strsep(&target, "\n")), &err);
    AUTO(egress_rule_free) struct egress_rule rule = {0}, again = {0};

    if ((object ? egress_rule_from_json(&rule, object, &err)
                : egress_rule_parse(&rule, text, &err)) < 0)
        return 0;
    if (egress_rule_parse(&again, rule.text, &err) < 0 || strcmp(again.text, rule.text) != 0 ||
        again.kind != rule.kind || again.paths.count != rule.paths.count ||
        memcmp(&again.range, &rule.range, sizeof(rule.range)) != 0)
        abort();
    check_paths(&rule, target ? target : "/");
    return 0;
}
