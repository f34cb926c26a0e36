#include "e2b/control/templates.h"

#include <ctype.h>
#include <string.h>

#include "base/alloc.h"
#include "base/id.h"
#include "base/text.h"
#include "e2b/control/network.h"
#include "e2b/guest.h"
#include "e2b/turn.h"

#define PREFIX "e2b."
#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-"

/* ---- Names */

struct e2b_template e2b_template_new(enum e2b_kind kind)
{
    struct e2b_template template = {.kind = kind};

    TEXT_COPY(template.serial, id_new().text);
    TEXT_COPY(template.name, id_new().text);
    return template;
}

static int copy_part(char *out, const char *text, const char *allowed, size_t room,
                     struct error *err)
{
    if (*text == '\0' || text[strspn(text, allowed)] != '\0')
        return error_set(err, ERROR_INVALID,
                         "\"%.80s\" cannot be a template's name or tag: use letters, digits, \"_\" "
                         "and \"-\", and in a tag also \".\"",
                         text);
    if (strlen(text) > room)
        return error_set(err, ERROR_INVALID,
                         "\"%.80s\" is too long: a template's name and tag have at most %d "
                         "characters together, and the default tag is \"" E2B_DEFAULT_TAG "\"",
                         text, E2B_MAX_NAME_AND_TAG);
    do
        *out++ = (char)tolower((unsigned char)*text);
    while (*text++);
    return 0;
}

int e2b_template_set_tag(struct e2b_template *template, const char *tag, struct error *err)
{
    return copy_part(template->tag, tag, NAME_CHARACTERS ".",
                     E2B_MAX_NAME_AND_TAG - strlen(template->name), err);
}

int e2b_template_set_name(struct e2b_template *template, const char *reference, struct error *err)
{
    size_t team = strspn(reference, NAME_CHARACTERS);
    AUTO_FREE char *name = alloc_string(reference + (reference[team] == '/' ? team + 1 : 0));
    char *tag = name;

    strsep(&tag, ":");
    template->tag[0] = '\0';
    if (copy_part(template->name, name, NAME_CHARACTERS,
                  E2B_MAX_NAME_AND_TAG - strlen(E2B_DEFAULT_TAG), err) < 0)
        return -1;
    return tag ? e2b_template_set_tag(template, tag, err) : 0;
}

bool e2b_template_of(struct e2b_template *template, json_object *checkpoint)
{
    AUTO_FREE char *text = alloc_string(json_get_string(checkpoint, "name"));
    struct error ignored;

    if (!text || !text_starts_with(text, PREFIX))
        return false;

    char *tag = text + strlen(PREFIX);
    const char *build = strsep(&tag, ".");
    const char *name = strsep(&tag, ".");
    if (!tag || strlen(build) != 1 + E2B_SERIAL_LENGTH ||
        strspn(build + 1, "0123456789abcdef") != E2B_SERIAL_LENGTH)
        return false;
    *template = (struct e2b_template){.kind = (enum e2b_kind)build[0], .checkpoint = checkpoint};
    TEXT_COPY(template->serial, build + 1);
    return e2b_template_set_name(template, name, &ignored) == 0 &&
           e2b_template_set_tag(template, tag, &ignored) == 0;
}

void e2b_template_put_ids(json_object *view, const struct e2b_template *template)
{
    AUTO_FREE char *uuid = alloc_printf("%s-0000-4000-8000-000000000000", template->serial);

    json_put_string(view, "templateID", template->name);
    json_put_string(view, "buildID", uuid);
}

bool e2b_template_is_standard(const char *reference)
{
    static const char *const names[] = {"base", "code-interpreter-v1", "e2bdev/base",
                                        "e2bdev/base:latest"};

    for (size_t i = 0; i < ARRAY_SIZE(names); i++)
        if (strcmp(reference, names[i]) == 0)
            return true;
    return false;
}

/* ---- The daemon's checkpoints */

static json_object *list_checkpoints(struct client *client, struct error *err)
{
    return client_list(client, err, "checkpoints", "GET /v1/checkpoints?limit=1000");
}

static bool is_meant(const struct e2b_template *template, const struct e2b_template *wanted)
{
    return strcmp(template->name, wanted->name) == 0 &&
           (wanted->tag[0] == '\0' || strcmp(template->tag, wanted->tag) == 0);
}

json_object *e2b_templates_list(struct client *client, struct error *err)
{
    AUTO_JSON json_object *all = list_checkpoints(client, err);
    AUTO_JSON json_object *newest = json_object_new_object(); /* which keeps its members' order */

    if (!all)
        return NULL;
    for (size_t i = 0; i < json_length(all); i++) {
        struct e2b_template template;

        if (!e2b_template_of(&template, json_object_array_get_idx(all, i)))
            continue;

        AUTO_FREE char *key = alloc_printf("%s:%s", template.name, template.tag);
        json_object_object_del(newest, key);
        json_put(newest, key, json_object_get(template.checkpoint));
    }

    json_object *list = json_object_new_array();
    json_object_object_foreach (newest, key, checkpoint) {
        (void)key;
        json_object_array_add(list, json_object_get(checkpoint));
    }
    return list;
}

int e2b_template_find(struct e2b_template *found, json_object *list, const char *reference,
                      struct error *err)
{
    struct e2b_template wanted;
    bool is_name = e2b_template_set_name(&wanted, reference, err) == 0;

    if (is_name && wanted.tag[0] == '\0')
        TEXT_COPY(wanted.tag, E2B_DEFAULT_TAG);
    for (size_t i = 0; is_name && i < json_length(list); i++)
        if (e2b_template_of(found, json_object_array_get_idx(list, i)) && is_meant(found, &wanted))
            return 0;
    return error_set(err, ERROR_NOT_FOUND, "the template \"%.200s\" was not found", reference);
}

/* With `kept`, it removes only what is older than the checkpoint of that id. */
static int remove_checkpoints(struct client *client, const struct e2b_template *wanted,
                              const char *kept, struct error *err)
{
    AUTO_JSON json_object *all = list_checkpoints(client, err);
    int count = 0;

    for (size_t i = 0; i < json_length(all); i++) {
        const char *id = json_get_string(json_object_array_get_idx(all, i), "id");
        struct e2b_template template;

        if (kept && strcmp(id, kept) == 0)
            break;
        if (!e2b_template_of(&template, json_object_array_get_idx(all, i)) ||
            !is_meant(&template, wanted))
            continue;
        if (e2b_succeeded(client_call(client, err, NULL, "DELETE /v1/checkpoints/%s", id)) < 0 &&
            err->code != ERROR_NOT_FOUND)
            return -1;
        count++;
    }
    return all ? count : -1;
}

int e2b_template_remove(struct client *client, const struct e2b_template *template,
                        struct error *err)
{
    return remove_checkpoints(client, template, NULL, err);
}

int e2b_template_save(struct client *client, const char *sandbox,
                      const struct e2b_template *template, struct error *err)
{
    AUTO_TURN struct e2b_turn *turn = e2b_turn_take("template %s", template->name);
    AUTO_JSON json_object *request = json_object_new_object();
    AUTO_FREE char *name = alloc_printf(PREFIX "%c%s.%s.%s", template->kind, template->serial,
                                        template->name, template->tag);
    struct error ignored;

    json_put_string(request, "name", name);

    AUTO_JSON json_object *saved =
        client_call(client, err, request, "POST /v1/sandboxes/%s/checkpoints", sandbox);
    if (!saved)
        return -1;
    /* One that stays, such as a published one, is outranked all the same. */
    remove_checkpoints(client, template, json_get_string(saved, "id"), &ignored);
    return 0;
}

/* ---- Starting from one */

static bool resizes(json_object *request, json_object *checkpoint, const char *size)
{
    return json_get_int(request, size) &&
           json_get_int(request, size) != json_get_int(checkpoint, size);
}

static int choose_source(struct client *client, const char *reference, json_object *request,
                         struct error *err)
{
    AUTO_JSON json_object *list = e2b_templates_list(client, err);
    struct e2b_template template;

    if (!list)
        return -1;
    if (e2b_template_find(&template, list, reference, err) == 0) {
        json_put_string(request, "checkpoint", json_get_string(template.checkpoint, "id"));
        json_put_bool(request, "disk_only",
                      json_get_bool(request, "disk_only") || template.kind == E2B_KIND_FILES ||
                          resizes(request, template.checkpoint, "cpus") ||
                          resizes(request, template.checkpoint, "memory_mib"));
        return 0;
    }
    json_object_object_del(request, "disk_only");
    if (e2b_template_is_standard(reference))
        return 0;
    json_put_string(request, "image", reference);
    if (e2b_succeeded(client_call(client, err, NULL, "GET /v1/images/%s", reference)) == 0)
        return 0;
    if (err->code != ERROR_NOT_FOUND && err->code != ERROR_INVALID)
        return -1;
    return error_set(err, ERROR_NOT_FOUND,
                     "the template \"%.200s\" was not found; build it with Template.build(), or "
                     "name an image from \"hutch image ls\"",
                     reference);
}

json_object *e2b_template_start(struct client *client, const char *reference, json_object *request,
                                struct error *err)
{
    if (reference && choose_source(client, reference, request, err) < 0)
        return NULL;

    AUTO_JSON json_object *view = client_call(client, err, request, "POST /v1/sandboxes");
    if (!view && e2b_network_narrow(request, err))
        view = client_call(client, err, request, "POST /v1/sandboxes");
    if (!view || json_get_string(request, "checkpoint"))
        return TAKE(view);

    const char *id = json_get_string(view, "id");
    struct error ignored;
    if (e2b_guest_prepare(client, id, E2B_DEFAULT_USER, err) == 0)
        return TAKE(view);
    e2b_succeeded(client_call(client, &ignored, NULL, "DELETE /v1/sandboxes/%s", id));
    return NULL;
}
