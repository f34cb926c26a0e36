#include "image/tree.h"

#include <search.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/alloc.h"

enum {
    IMPLIED_FOLDER_MODE = S_IFDIR | 0755
};

struct tree_inode *tree_inode_new(uint32_t mode)
{
    struct tree_inode *inode = NEW(struct tree_inode);

    inode->mode = mode;
    return inode;
}

void tree_inode_free(struct tree_inode *inode)
{
    for (size_t i = 0; i < inode->xattr_count; i++) {
        free(inode->xattrs[i].name);
        free(inode->xattrs[i].value);
    }
    free(inode->xattrs);
    free(inode->target);
    free(inode);
}

static void inode_release(struct tree_inode *inode)
{
    if (--inode->names == 0)
        tree_inode_free(inode);
}

static int compare_names(const void *left, const void *right)
{
    return strcmp(*(const char *const *)left, *(const char *const *)right);
}

static struct tree_entry *child_named(struct tree_entry *folder, const char *name)
{
    struct tree_entry **found = tfind(&name, &folder->index, compare_names);

    return found ? *found : NULL;
}

static struct tree_entry *entry_new(const char *name, struct tree_inode *inode)
{
    size_t name_size = strlen(name) + 1;
    struct tree_entry *entry = alloc_array(1, sizeof(*entry) + name_size);

    entry->name = memcpy(entry + 1, name, name_size);
    entry->inode = inode;
    inode->names++;
    TAILQ_INIT(&entry->children);
    return entry;
}

/* Like every recursion here, this goes no deeper than the limit on depth. */
static void entry_remove(struct tree_entry *entry)
{
    while (!TAILQ_EMPTY(&entry->children))
        entry_remove(TAILQ_FIRST(&entry->children));
    if (entry->parent != entry) {
        tdelete(entry, &entry->parent->index, compare_names);
        TAILQ_REMOVE(&entry->parent->children, entry, siblings);
    }
    inode_release(entry->inode);
    free(entry);
}

static void mark_written(struct tree *tree, struct tree_entry *entry)
{
    for (; entry->layer != tree->layer; entry = entry->parent)
        entry->layer = tree->layer;
}

static int charge_metadata(struct tree *tree, size_t bytes, struct error *err)
{
    tree->metadata_bytes += bytes;
    if (tree->metadata_bytes > tree->limits->metadata_bytes)
        return error_set(err, ERROR_TOO_LARGE,
                         "names and extended attributes exceed the limit of %u MiB",
                         (unsigned)(tree->limits->metadata_bytes / MIB));
    return 0;
}

static int check_room(struct tree *tree, const struct tree_entry *folder, const char *name,
                      struct error *err)
{
    if (folder->depth >= tree->limits->depth)
        return error_set(err, ERROR_TOO_LARGE, "folders nest deeper than the limit of %u",
                         tree->limits->depth);
    if (tree->entries >= tree->limits->entries)
        return error_set(err, ERROR_TOO_LARGE, "the image has more than the limit of %u files",
                         tree->limits->entries);
    return charge_metadata(tree, strlen(name), err);
}

static struct tree_entry *insert(struct tree *tree, struct tree_entry *folder, const char *name,
                                 struct tree_inode *inode)
{
    struct tree_entry *entry = entry_new(name, inode);

    entry->parent = folder;
    entry->depth = folder->depth + 1;
    if (!tsearch(entry, &folder->index, compare_names))
        abort(); /* out of memory, as in base/alloc.h */
    TAILQ_INSERT_TAIL(&folder->children, entry, siblings);
    tree->entries++;
    mark_written(tree, entry);
    return entry;
}

void tree_init(struct tree *tree, const struct image_limits *limits)
{
    *tree = (struct tree){.limits = limits, .entries = 1};
    tree->root = entry_new("", tree_inode_new(IMPLIED_FOLDER_MODE));
    tree->root->parent = tree->root;
}

void tree_clear(struct tree *tree)
{
    if (tree->root)
        entry_remove(tree->root);
    tree->root = NULL;
}

void tree_begin_layer(struct tree *tree)
{
    tree->layer++;
}

struct walk {
    struct tree *tree;
    struct tree_entry *at; /* NULL once the path has led nowhere */
    bool make_folders;
    unsigned hops;
};

static int walk_path(struct walk *walk, const char *path, struct error *err);

static int walk_step(struct walk *walk, const char *name, struct error *err)
{
    struct tree_entry *folder = walk->at;

    walk->at = strcmp(name, "..") == 0 ? folder->parent : child_named(folder, name);
    if (!walk->at && walk->make_folders) {
        if (check_room(walk->tree, folder, name, err) < 0)
            return -1;
        walk->at = insert(walk->tree, folder, name, tree_inode_new(IMPLIED_FOLDER_MODE));
    }
    if (!walk->at)
        return 0;

    const struct tree_inode *inode = walk->at->inode;
    if (S_ISLNK(inode->mode)) {
        if (++walk->hops > IMAGE_MAX_SYMLINK_HOPS)
            return error_set(err, ERROR_INVALID, "its path goes through more than %d symlinks",
                             IMAGE_MAX_SYMLINK_HOPS);
        walk->at = inode->target[0] == '/' ? walk->tree->root : folder;
        return walk_path(walk, inode->target, err);
    }
    if (walk->make_folders && !S_ISDIR(inode->mode))
        return error_set(err, ERROR_INVALID, "its path goes through a file that is not a folder");
    return 0;
}

static int walk_path(struct walk *walk, const char *path, struct error *err)
{
    char name[IMAGE_MAX_NAME_BYTES + 1];

    while (walk->at && *(path += strspn(path, "/"))) {
        size_t length = strcspn(path, "/");
        if (length > IMAGE_MAX_NAME_BYTES)
            return error_set(err, ERROR_TOO_LARGE, "a name is longer than %d bytes",
                             IMAGE_MAX_NAME_BYTES);
        *(char *)mempcpy(name, path, length) = '\0';
        path += length;
        if (strcmp(name, ".") != 0 && walk_step(walk, name, err) < 0)
            return -1;
    }
    return 0;
}

/* Where a path from an archive points. Symlinks are followed up to the last name, but not in it. */
struct place {
    struct tree_entry *folder; /* NULL if it does not exist */
    struct tree_entry *entry;  /* NULL if the folder has no such name */
    const char *name;
    char path[IMAGE_MAX_PATH_BYTES + 2];
};

/* Gives "/a/b", or "" for the root. As in Docker, ".." in an entry's path cancels a name. */
static void clean_path(const char *path, char *clean)
{
    char *end = clean;

    while (*(path += strspn(path, "/"))) {
        size_t length = strcspn(path, "/");
        if (length == 2 && memcmp(path, "..", 2) == 0) {
            char *slash = memrchr(clean, '/', (size_t)(end - clean));
            end = slash ? slash : clean;
        } else if (length != 1 || path[0] != '.') {
            *end++ = '/';
            end = mempcpy(end, path, length);
        }
        path += length;
    }
    *end = '\0';
}

static int locate(struct tree *tree, const char *path, bool make_folders, struct place *place,
                  struct error *err)
{
    struct walk walk = {.tree = tree, .at = tree->root, .make_folders = make_folders};

    place->folder = place->entry = tree->root;
    place->name = "";
    if (strlen(path) > IMAGE_MAX_PATH_BYTES)
        return error_set(err, ERROR_TOO_LARGE, "a path is longer than %d bytes",
                         IMAGE_MAX_PATH_BYTES);
    clean_path(path, place->path);

    char *slash = strrchr(place->path, '/');
    if (!slash)
        return 0;
    *slash = '\0';
    place->name = slash + 1;
    if (strlen(place->name) > IMAGE_MAX_NAME_BYTES)
        return error_set(err, ERROR_TOO_LARGE, "a name is longer than %d bytes",
                         IMAGE_MAX_NAME_BYTES);
    if (walk_path(&walk, place->path, err) < 0)
        return -1;
    place->folder = walk.at;
    place->entry = walk.at ? child_named(walk.at, place->name) : NULL;
    return 0;
}

static int put(struct tree *tree, const char *path, struct tree_inode *inode, struct error *err)
{
    struct place place;

    if (locate(tree, path, true, &place, err) < 0)
        return -1;
    if (place.entry && S_ISDIR(place.entry->inode->mode) && S_ISDIR(inode->mode)) {
        inode_release(place.entry->inode);
        place.entry->inode = inode;
        inode->names++;
        mark_written(tree, place.entry);
        return 0;
    }
    if (place.entry == tree->root)
        return error_set(err, ERROR_INVALID, "the root must be a folder");
    if (check_room(tree, place.folder, place.name, err) < 0)
        return -1;
    if (place.entry)
        entry_remove(place.entry);
    insert(tree, place.folder, place.name, inode);
    return 0;
}

/* Holds the inode meanwhile: it may be new, or the entry that it replaces may be its only name. */
static int hold_and_put(struct tree *tree, const char *path, struct tree_inode *inode,
                        struct error *err)
{
    inode->names++;
    int result = put(tree, path, inode, err);
    inode_release(inode);
    return result;
}

int tree_add(struct tree *tree, const char *path, struct tree_inode *inode, struct error *err)
{
    size_t bytes = inode->target ? strlen(inode->target) : 0;

    for (size_t i = 0; i < inode->xattr_count; i++)
        bytes += sizeof(struct tree_xattr) + strlen(inode->xattrs[i].name) + inode->xattrs[i].size;
    if (charge_metadata(tree, bytes, err) < 0) {
        tree_inode_free(inode);
        return -1;
    }
    return hold_and_put(tree, path, inode, err);
}

int tree_link(struct tree *tree, const char *path, const char *existing, struct error *err)
{
    struct place place;

    if (locate(tree, existing, false, &place, err) < 0)
        return -1;
    if (!place.entry)
        return error_set(err, ERROR_INVALID,
                         "it is a hard link to a file that is not in the image");
    if (S_ISDIR(place.entry->inode->mode))
        return error_set(err, ERROR_INVALID, "it is a hard link to a folder");
    if (place.entry->inode->names >= IMAGE_MAX_HARD_LINKS)
        return error_set(err, ERROR_TOO_LARGE, "a file has more than %d hard links",
                         IMAGE_MAX_HARD_LINKS);
    return hold_and_put(tree, path, place.entry->inode, err);
}

static void hide_entry(struct tree *tree, struct tree_entry *entry);

static void hide_children(struct tree *tree, struct tree_entry *folder)
{
    struct tree_entry *next;

    /* Once is enough, and a layer of repeated markers must not take quadratic time. */
    if (folder->opaque_layer == tree->layer)
        return;
    folder->opaque_layer = tree->layer;
    for (struct tree_entry *child = TAILQ_FIRST(&folder->children); child; child = next) {
        next = TAILQ_NEXT(child, siblings);
        hide_entry(tree, child);
    }
}

/* A whiteout spares its own layer's files, even those that came before it in the archive. */
static void hide_entry(struct tree *tree, struct tree_entry *entry)
{
    if (entry->layer == tree->layer)
        hide_children(tree, entry);
    else
        entry_remove(entry);
}

int tree_hide(struct tree *tree, const char *path, struct error *err)
{
    struct place place;

    if (locate(tree, path, false, &place, err) < 0)
        return -1;
    if (place.entry == tree->root)
        return error_set(err, ERROR_INVALID, "the root cannot be deleted");
    if (place.entry)
        hide_entry(tree, place.entry);
    return 0;
}

int tree_hide_siblings(struct tree *tree, const char *path, struct error *err)
{
    struct place place;

    if (locate(tree, path, false, &place, err) < 0)
        return -1;
    if (place.folder)
        hide_children(tree, place.folder);
    return 0;
}

const struct tree_inode *tree_find(struct tree *tree, const char *path)
{
    struct walk walk = {.tree = tree, .at = tree->root};
    struct error ignored = {0};

    return walk_path(&walk, path, &ignored) == 0 && walk.at ? walk.at->inode : NULL;
}
