#include "client/hostile_tar.h"

#include <fcntl.h>
#include <fts.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "testing.h"

enum {
    BLOCK_SIZE = 512,
    MAX_MEMBERS = 6,
    MAX_PARTS = 3,
    SCENE_DEPTH = 16,
    PIECE_SIZE = 700,
};

struct ustar_header {
    char name[100], mode[8], uid[8], gid[8], size[12], mtime[12], checksum[8], type;
    char target[100], magic[8], rest[247];
};

void tar_append(struct buffer *tar, struct tar_member member)
{
    static const char padding[BLOCK_SIZE];
    struct ustar_header header = {.type = member.type, .magic = "ustar  "};
    size_t size = member.type == '0' ? strlen(member.text) : 0;
    unsigned sum = 0;

    snprintf(header.name, sizeof(header.name), "%s", member.name);
    snprintf(header.target, sizeof(header.target), "%s", !size && member.text ? member.text : "");
    snprintf(header.mode, sizeof(header.mode), "%07o", member.mode);
    snprintf(header.size, sizeof(header.size), "%011zo", size);
    memset(header.checksum, ' ', sizeof(header.checksum));
    for (size_t i = 0; i < sizeof(header); i++)
        sum += ((uint8_t *)&header)[i];
    snprintf(header.checksum, sizeof(header.checksum), "%06o", sum);
    buffer_append(tar, &header, sizeof(header));
    buffer_append(tar, member.text, size);
    buffer_append(tar, padding, -size % BLOCK_SIZE);
}

static unsigned choose(struct bytes *choices, size_t count)
{
    if (choices->size == 0)
        return 0;
    choices->size--;
    return *choices->data++ % count;
}

/* At most two steps up for each name, so that even a broken unpacker stays within the scene. */
static char *choose_path(struct bytes *choices, const char *outside)
{
    static const char *const parts[] = {"top", "a",         "b",          "link",  "hard",
                                        ".",   "file-link", "../outside", "secret"};
    const char *starts[] = {"top", "top", "top", "top", ".", "a", "..", outside};
    AUTO_BUFFER struct buffer path = {0};

    buffer_printf(&path, "%s", starts[choose(choices, ARRAY_SIZE(starts))]);
    for (unsigned left = choose(choices, MAX_PARTS); left > 0; left--)
        buffer_printf(&path, "/%s", parts[choose(choices, ARRAY_SIZE(parts))]);
    return alloc_string(buffer_string(&path));
}

void tar_from_choices(struct buffer *tar, struct bytes choices, const char *outside)
{
    static const char types[] = "000112225556";

    for (int i = 0; i < MAX_MEMBERS && choices.size > 0; i++) {
        char type = types[choose(&choices, strlen(types))];
        AUTO_FREE char *name = choose_path(&choices, outside);
        AUTO_FREE char *text = choose_path(&choices, outside);

        tar_append(tar, (struct tar_member){type, name, text, choose(&choices, 2) ? 07777 : 0});
    }
}

static int give_piece(void *context, struct bytes *piece, struct error *err)
{
    struct bytes *rest = context;

    (void)err;
    *piece = (struct bytes){rest->data, MIN(rest->size, PIECE_SIZE)};
    if (piece->size > 0)
        *rest = (struct bytes){rest->data + piece->size, rest->size - piece->size};
    return 0;
}

int tar_unpack(struct bytes tar, const char *folder, struct unpack *unpack, struct error *err)
{
    AUTO_FD int fd = open(folder, O_PATH | O_DIRECTORY);

    assert_true(fd >= 0);
    unpack->folder_fd = fd;
    unpack->read = give_piece;
    unpack->context = &tar;

    int result = unpack_tar(unpack, err);
    unpack->context = NULL;
    return result;
}

static void plant_links(const struct scene *scene)
{
    AUTO_FD int fd = open(scene->destination, O_PATH | O_DIRECTORY);

    assert_int_equal(symlinkat("../outside", fd, "link"), 0);
    assert_int_equal(symlinkat("../outside/secret", fd, "file-link"), 0);
    assert_int_equal(linkat(fd, "../outside/secret", fd, "hard", 0), 0);
}

/* Describes all outside the destination, empties that, and returns what was wrong in it. */
static const char *survey(const struct scene *scene, struct buffer *outside)
{
    FTS *walk = fts_open((char *[]){(char *)scene->root, NULL}, FTS_PHYSICAL, NULL);
    size_t length = strlen(scene->destination);
    const char *wrong = NULL;

    for (const FTSENT *file; (file = fts_read(walk));) {
        const struct stat *status = file->fts_statp;
        bool is_below = strncmp(file->fts_path, scene->destination, length) == 0;

        if (!is_below) {
            buffer_printf(outside, "%s %o %ju %jd %jd.%ld\n", file->fts_path, status->st_mode,
                          (uintmax_t)status->st_ino, (intmax_t)status->st_size,
                          (intmax_t)status->st_mtime, status->st_mtim.tv_nsec);
            continue;
        }
        if (file->fts_info == FTS_DEFAULT || status->st_mode & (S_ISUID | S_ISGID | S_ISVTX))
            wrong = "a special file or mode was made";
        if (file->fts_info != FTS_D && file->fts_path[length] != '\0')
            remove(file->fts_accpath);
    }
    fts_close(walk);
    return wrong;
}

void scene_set_up(struct scene *scene, const char *root)
{
    AUTO_BUFFER struct buffer deep = {0};
    struct error err;

    buffer_printf(&deep, "%s", root);
    for (int i = 0; i < SCENE_DEPTH; i++)
        buffer_printf(&deep, "/d");
    *scene = (struct scene){
        .root = root,
        .outside = alloc_printf("%s/outside", buffer_string(&deep)),
        .destination = alloc_printf("%s/destination", buffer_string(&deep)),
    };

    AUTO_FREE char *secret = alloc_printf("%s/secret", scene->outside);
    assert_ok(folder_make(scene->outside, 0700, &err), &err);
    assert_ok(folder_make(scene->destination, 0700, &err), &err);
    assert_ok(file_write(AT_FDCWD, secret, bytes_of_string("a secret, and a long one"), 0600, &err),
              &err);
    survey(scene, &scene->before);
    plant_links(scene);
}

const char *scene_check_and_reset(struct scene *scene)
{
    AUTO_BUFFER struct buffer after = {0};
    const char *wrong = survey(scene, &after);

    if (!bytes_equal(buffer_bytes(&after), buffer_bytes(&scene->before)))
        return "something outside the destination has changed";
    plant_links(scene);
    return wrong;
}

void scene_free(struct scene *scene)
{
    free(scene->outside);
    free(scene->destination);
    buffer_free(&scene->before);
}
