#include "cli/lineage.h"

#include "base/alloc.h"
#include "base/text.h"
#include "cli/output.h"
#include "cli/units.h"

struct node {
    json_object *object;
    bool is_checkpoint;
    struct node *parent;
    struct node *first_child;
    struct node *next; /* sibling */
    size_t indent;     /* the size of the text before its children's branches */
};

struct forest {
    struct node *nodes;
    size_t count;
    json_object *indexes; /* by id */
};

static void forest_free(struct forest *forest)
{
    free(forest->nodes);
    json_object_put(forest->indexes);
}

static void add_nodes(struct forest *forest, json_object *objects, bool are_checkpoints)
{
    for (size_t i = 0; i < json_length(objects); i++) {
        json_object *object = json_object_array_get_idx(objects, i);

        json_put_int(forest->indexes, output_member(object, "id"), (int64_t)forest->count);
        forest->nodes[forest->count++] = (struct node){object, .is_checkpoint = are_checkpoints};
    }
}

static struct node *find(const struct forest *forest, const char *id)
{
    json_object *index = id ? json_object_object_get(forest->indexes, id) : NULL;

    return index ? &forest->nodes[json_object_get_int64(index)] : NULL;
}

static struct node *related(const struct forest *forest, const struct node *node, const char *key)
{
    return find(forest, json_get_string(node->object, key));
}

static struct node *choose_parent(const struct forest *forest, const struct node *node)
{
    struct node *parent = related(forest, node, "parent");
    struct node *checkpoint = related(forest, node, "checkpoint");

    if (checkpoint && (!parent || related(forest, parent, "checkpoint") != checkpoint))
        return checkpoint;
    return parent;
}

static void link_nodes(struct forest *forest)
{
    for (size_t i = forest->count; i-- > 0;) {
        struct node *node = &forest->nodes[i];

        node->parent = choose_parent(forest, node);
        if (node->parent) {
            node->next = node->parent->first_child;
            node->parent->first_child = node;
        }
    }
}

static const char *name_of(const struct node *node)
{
    return output_member(node->object, json_get_string(node->object, "name") ? "name" : "id");
}

static void describe(const struct forest *forest, const struct node *node, struct buffer *out)
{
    const struct node *origin = related(forest, node, node->is_checkpoint ? "sandbox" : "parent");
    const char *name = json_get_string(node->object, "name");
    AUTO_BUFFER struct buffer line = {0};

    buffer_printf(&line, "%s %s", node->is_checkpoint ? "checkpoint" : "sandbox",
                  output_member(node->object, "id"));
    if (name)
        buffer_printf(&line, " %s", name);
    buffer_printf(&line, " (%s",
                  node->is_checkpoint
                      ? units_size((uint64_t)json_get_int(node->object, "size_bytes")).text
                      : output_member(node->object, "state"));
    if (origin && origin != node->parent)
        buffer_printf(&line, ", %s %s", node->is_checkpoint ? "of" : "forked from",
                      name_of(origin));
    text_append_printable(out, buffer_bytes(&line));
    buffer_printf(out, ")\n");
}

static bool continues_run(const struct node *node)
{
    return node->is_checkpoint && node->parent->first_child == node && !node->next;
}

/* Walks by the links rather than by recursion, as a chain of forks may be thousands deep. */
static void draw_tree(const struct forest *forest, struct node *root, struct buffer *out)
{
    AUTO_BUFFER struct buffer margin = {0};

    describe(forest, root, out);
    for (struct node *node = root->first_child; node;) {
        margin.size = node->parent->indent;
        buffer_append(out, margin.data, margin.size);
        if (continues_run(node)) {
            buffer_printf(out, "then ");
        } else {
            buffer_printf(out, "%s", node->next ? "├── " : "└── ");
            buffer_printf(&margin, "%s", node->next ? "│   " : "    ");
        }
        node->indent = margin.size;
        describe(forest, node, out);

        if (node->first_child) {
            node = node->first_child;
            continue;
        }
        while (node != root && !node->next)
            node = node->parent;
        node = node->next;
    }
}

void lineage_draw(json_object *checkpoints, json_object *sandboxes, const char *focus,
                  struct buffer *out)
{
    AUTO(forest_free)
    struct forest forest = {
        .nodes =
            alloc_array(json_length(checkpoints) + json_length(sandboxes) + 1, sizeof(struct node)),
        .indexes = json_object_new_object(),
    };

    add_nodes(&forest, checkpoints, true);
    add_nodes(&forest, sandboxes, false);
    link_nodes(&forest);

    const struct node *wanted = find(&forest, focus);
    for (size_t steps = 0; wanted && wanted->parent && steps < forest.count; steps++)
        wanted = wanted->parent;
    for (size_t i = 0; i < forest.count; i++)
        if (!forest.nodes[i].parent && (!focus || wanted == &forest.nodes[i]))
            draw_tree(&forest, &forest.nodes[i], out);
}
