/* Random layers give the same tree in the importer, in a naive model, and in `umoci unpack`. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/text.h"
#include "image/archives.h"
#include "image/imported.h"
#include "testing.h"

enum {
    ROUNDS = 25,
    LAYER_COUNT = 4,
    CHANGES_PER_LAYER = 8,
    MAX_DEPTH = 3,
    MAX_FILES = 64, /* there are 39 paths of up to three names from three */
    PATH_SIZE = 16,
};

/* A flat list. The specification's rule is applied as written: whiteouts touch only lower layers.
 */
static struct file {
    char path[PATH_SIZE]; /* empty if the slot is free */
    const char *kind;     /* "/", "=" or "->" */
    int content;          /* differs between inodes */
    int layer;
} files[MAX_FILES];

static bool is_below(const char *path, const char *folder)
{
    return text_starts_with(path, folder) && path[strlen(folder)] == '/';
}

static void model_delete(const char *path, bool itself, int before_layer)
{
    for (struct file *file = files; file < files + MAX_FILES; file++)
        if (file->layer < before_layer &&
            (is_below(file->path, path) || (itself && strcmp(file->path, path) == 0)))
            file->path[0] = '\0';
}

static struct file *model_find(const char *path)
{
    for (struct file *file = files; file < files + MAX_FILES; file++)
        if (strcmp(file->path, path) == 0)
            return file;
    return NULL;
}

static void model_put(const char *path, const char *kind, int content, int layer)
{
    struct file *file = model_find(path);

    if (!file || kind[0] != '/' || file->kind[0] != '/') {
        model_delete(path, true, LAYER_COUNT);
        file = model_find("");
    }
    *file = (struct file){.kind = kind, .content = content, .layer = layer};
    TEXT_COPY(file->path, path);
}

/* Makes a random path, and lists its parents first as the tools that write layers do. */
static void add_parents(char path[PATH_SIZE], int layer, struct buffer *words)
{
    char *end = path;

    for (uint64_t parents = test_random_below(MAX_DEPTH);; parents--) {
        *end++ = (char)('a' + test_random_below(3));
        *end = '\0';
        if (parents == 0)
            return;
        model_put(path, "/", 0, layer);
        buffer_printf(words, "%s/ ", path);
        *end++ = '/';
    }
}

static void add_hard_link(const char *path, int layer, struct buffer *words)
{
    for (const struct file *file = files; file < files + MAX_FILES; file++) {
        if (file->path[0] && file->layer == layer && file->kind[0] == '=' &&
            !text_starts_with(file->path, path)) {
            buffer_printf(words, "%s=>%s ", path, file->path);
            model_put(path, "=", file->content, layer);
            return;
        }
    }
}

static void add_change(int layer, struct buffer *words)
{
    static int content;
    char path[PATH_SIZE];

    add_parents(path, layer, words);
    int name = (int)strlen(path) - 1;
    switch (test_random_below(8)) {
    case 0:
        model_delete(path, true, layer);
        buffer_printf(words, "%.*s.wh.%s ", name, path, path + name);
        break;
    case 1:
        model_put(path, "/", 0, layer);
        model_delete(path, false, layer);
        buffer_printf(words, "%s/ %s/.wh..wh..opq ", path, path);
        break;
    case 2:
        model_put(path, "->", ++content, layer);
        buffer_printf(words, "%s->%d ", path, content);
        break;
    case 3:
    case 4:
        add_hard_link(path, layer, words);
        break;
    default:
        model_put(path, "=", ++content, layer);
        buffer_printf(words, "%s=%d ", path, content);
    }
}

static int compare_text(const void *left, const void *right)
{
    return strcmp(left, right);
}

static void list_model(struct buffer *listing)
{
    char words[MAX_FILES][4 * PATH_SIZE];
    size_t count = 0;

    for (const struct file *file = files; file < files + MAX_FILES; file++) {
        int names = 0;

        if (!file->path[0])
            continue;
        for (const struct file *other = files; other < files + MAX_FILES; other++)
            names += other->path[0] && file->content && other->content == file->content;
        /* With a precision of zero, zero prints as nothing. */
        snprintf(words[count++], sizeof(words[0]), "%s%s%.0d%s%.0d", file->path, file->kind,
                 file->content, names > 1 ? "*" : "", names > 1 ? names : 0);
    }
    qsort(words, count, sizeof(words[0]), compare_text);
    for (size_t i = 0; i < count; i++)
        buffer_printf(listing, "%s%s", i ? " " : "", words[i]);
}

static void list_umoci(struct buffer *listing)
{
    AUTO_FREE char *path = alloc_printf("%s/listing", import_folder());
    struct error err;

    assert_int_equal(
        run_shell(
            "rm -rf layout root && mkdir layout && tar -xf archive -C layout &&"
            " umoci --log=error raw unpack --rootless --image layout:latest root && find root "
            "-mindepth 1"
            " -type d -printf '%%P/\\n' -o -type l -printf '%%P->%%l\\n' -o"
            " -printf '%%P=' -exec cat {} ';' '(' -links +1 -printf '*%%n\\n' -o -printf '\\n' ')'"
            " | LC_ALL=C sort | paste -sd ' ' | tr -d '\\n' >listing"),
        0);
    assert_ok(file_read(AT_FDCWD, path, MIB, listing, &err), &err);
}

static void random_layers_match_the_model_and_umoci(void **state)
{
    (void)state;
    for (int round = 0; round < ROUNDS; round++) {
        struct bytes layers[LAYER_COUNT + 1] = {0};
        AUTO_BUFFER struct buffer modelled = {0}, unpacked = {0};

        memset(files, 0, sizeof(files));
        for (int layer = 0; layer < LAYER_COUNT; layer++) {
            AUTO_BUFFER struct buffer words = {0};

            for (int i = 0; i < CHANGES_PER_LAYER; i++)
                add_change(layer, &words);
            layers[layer] = tar_of(buffer_string(&words));
        }
        list_model(&modelled);
        assert_imports_as(oci_of(layers), buffer_string(&modelled));
        list_umoci(&unpacked);
        assert_string_equal(imported_listing(), buffer_string(&unpacked));
    }
}

static void symlinked_parents_match_umoci(void **state)
{
    AUTO_BUFFER struct buffer unpacked = {0};

    (void)state;
    assert_imports(oci_of(LAYERS(tar_of("usr/lib/old=0 lib->usr/lib var/run->/run usr/up->../.."),
                                 tar_of("lib/a=1 lib/.wh.old b=>lib/a var/run/c=2 usr/up/d=3"),
                                 tar_of("lib/../e=4 var/run/.wh..wh..opq"))));
    list_umoci(&unpacked);
    assert_string_equal(imported_listing(), buffer_string(&unpacked));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        IMPORT_TEST(random_layers_match_the_model_and_umoci),
        IMPORT_TEST(symlinked_parents_match_umoci),
    };

    return cmocka_run_group_tests_name("image model", tests, NULL, NULL);
}
