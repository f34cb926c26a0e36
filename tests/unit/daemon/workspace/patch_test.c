#include <fcntl.h>
#include <spawn.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "daemon/workspace/line_diff.h"
#include "daemon/workspace/patch.h"
#include "testing.h"

enum {
    FILE_COUNT = 400,
    MODEL_LINES = 40,
};

static struct error err;

/* Few distinct lines, so that there is much to match, and some that look like a patch's own. */
static void random_text(struct buffer *text, size_t line_count)
{
    static const char *const lines[] = {"a\n", "b\n", "c\n", "\n", "é\r\n", "-- x\n", "\\ y\n"};

    while (line_count-- > 0)
        buffer_printf(text, "%s", lines[test_random_below(ARRAY_SIZE(lines))]);
}

static void edit_text(struct buffer *edited, struct bytes text, uint64_t rarity)
{
    AUTO(lines_free) struct lines lines = lines_split(text);

    for (size_t i = 0; i < lines.count; i++) {
        if (test_random_below(rarity) == 0)
            random_text(edited, 1);
        if (test_random_below(rarity) != 0)
            buffer_append(edited, lines_get(&lines, i).data, lines_get(&lines, i).size);
    }
}

/* Checks that the unchanged lines are the same in both, and returns how many there are. */
static size_t common_lines(struct lines *before, struct lines *after)
{
    size_t count = 0;

    lines_compare(before, after);
    for (size_t x = 0, y = 0;; x++, y++, count++) {
        while (x < before->count && before->changed[x])
            x++;
        while (y < after->count && after->changed[y])
            y++;
        assert_int_equal(x == before->count, y == after->count);
        if (x == before->count)
            return count;
        assert_true(bytes_equal(lines_get(before, x), lines_get(after, y)));
    }
}

static size_t longest_common_subsequence(const struct lines *before, const struct lines *after)
{
    size_t best[MODEL_LINES + 1][MODEL_LINES + 1] = {0};

    for (size_t x = 0; x < before->count; x++)
        for (size_t y = 0; y < after->count; y++)
            best[x + 1][y + 1] = bytes_equal(lines_get(before, x), lines_get(after, y))
                                     ? best[x][y] + 1
                                     : MAX(best[x][y + 1], best[x + 1][y]);
    return best[before->count][after->count];
}

static void small_texts_get_a_shortest_diff(void **state)
{
    (void)state;
    for (int round = 0; round < 500; round++) {
        AUTO_BUFFER struct buffer one = {0};
        AUTO_BUFFER struct buffer other = {0};

        random_text(&one, test_random_below(MODEL_LINES));
        random_text(&other, test_random_below(MODEL_LINES));

        AUTO(lines_free) struct lines before = lines_split(buffer_bytes(&one));
        AUTO(lines_free) struct lines after = lines_split(buffer_bytes(&other));
        assert_int_equal(common_lines(&before, &after),
                         longest_common_subsequence(&before, &after));
    }
}

static void long_texts_get_a_right_diff_however_much_they_differ(void **state)
{
    static const size_t line_count = 50000;

    (void)state;
    for (uint64_t rarity = 1; rarity <= 40; rarity += 39) {
        AUTO_BUFFER struct buffer one = {0};
        AUTO_BUFFER struct buffer other = {0};

        random_text(&one, line_count);
        edit_text(&other, buffer_bytes(&one), rarity);

        AUTO(lines_free) struct lines before = lines_split(buffer_bytes(&one));
        AUTO(lines_free) struct lines after = lines_split(buffer_bytes(&other));
        assert_true(common_lines(&before, &after) > (rarity > 1 ? line_count * 9 / 10 : 0));
    }
}

static struct patch_side random_side(struct buffer *content)
{
    static const uint64_t modes[] = {
        0, S_IFLNK | 0777, S_IFREG | 0755, S_IFREG | 0644, S_IFREG | 0644, S_IFREG | 0644};
    uint64_t mode = modes[test_random_below(ARRAY_SIZE(modes))];

    if (mode == 0 || S_ISLNK(mode))
        content->size = 0;
    if (S_ISLNK(mode))
        buffer_printf(content, "target %d", (int)test_random_below(3));
    else if (content->size > 0 && test_random_below(4) == 0)
        content->size--; /* its last line feed */
    buffer_string(content);
    return (struct patch_side){mode, buffer_bytes(content)};
}

static void make_file(int folder, const char *name, const struct patch_side *side)
{
    if (S_ISLNK(side->mode))
        assert_int_equal(symlinkat((const char *)side->content.data, folder, name), 0);
    else if (side->mode)
        assert_ok(file_write(folder, name, side->content, side->mode & ALLPERMS, &err), &err);
}

static void expect_file(int folder, const char *name, const struct patch_side *side)
{
    AUTO_BUFFER struct buffer content = {0};
    struct stat status = {0};

    fstatat(folder, name, &status, AT_SYMLINK_NOFOLLOW);
    assert_int_equal(status.st_mode & (S_IFMT | S_IXUSR), side->mode & (S_IFMT | S_IXUSR));
    if (S_ISLNK(side->mode))
        content.size = (size_t)readlinkat(folder, name, (char *)buffer_reserve(&content, KIB), KIB);
    else if (side->mode)
        assert_ok(file_read(folder, name, MIB, &content, &err), &err);
    assert_true(bytes_equal(buffer_bytes(&content), side->content));
}

/* Outside any repository and without anyone's settings, so that git does only what the patch says.
 */
static void git_apply(const char *folder)
{
    AUTO_FREE char *ceiling =
        alloc_printf("GIT_CEILING_DIRECTORIES=%.*s", (int)(strrchr(folder, '/') - folder), folder);
    const char *argv[] = {"git", "-C", folder, "apply", "--whitespace=nowarn", "patch", NULL};
    const char *env[] = {ceiling, "GIT_CONFIG_NOSYSTEM=1", NULL};
    int status;
    pid_t pid;

    assert_int_equal(posix_spawnp(&pid, "git", NULL, NULL, (char **)argv, (char **)env), 0);
    assert_int_equal(waitpid(pid, &status, 0), pid);
    assert_int_equal(status, 0);
}

static void git_applies_the_patch_and_gets_the_new_files(void **state)
{
    static const char *const names[] = {"plain",       "a b",          "end ", "q\"\\",
                                        "new\nline\t", "\xff\xc3\xa9", "-b"};
    static struct {
        char *name;
        struct buffer content;
        struct patch_side after;
    } files[FILE_COUNT];
    const char *path = test_folder();
    AUTO_FD int folder = open(path, O_DIRECTORY | O_CLOEXEC);
    AUTO_BUFFER struct buffer patch = {0};

    (void)state;
    for (size_t i = 0; i < FILE_COUNT; i++) {
        AUTO_BUFFER struct buffer content = {0};

        files[i].name = alloc_printf("%zu%s", i, names[i % ARRAY_SIZE(names)]);
        random_text(&content, test_random_below(1 + i % 60));
        edit_text(&files[i].content, buffer_bytes(&content), 1 + test_random_below(30));
        files[i].after = random_side(&files[i].content);

        struct patch_side before = random_side(&content);
        make_file(folder, files[i].name, &before);
        patch_append(&patch, files[i].name, &before, &files[i].after);
    }
    assert_true(patch_is_text(buffer_bytes(&patch)));
    assert_ok(file_write(folder, "patch", buffer_bytes(&patch), 0600, &err), &err);
    git_apply(path);
    for (size_t i = 0; i < FILE_COUNT; i++)
        expect_file(folder, files[i].name, &files[i].after);
}

static void paths_that_git_refuses_are_known(void **state)
{
    static const char *const refused[] = {"",         "../a",  "a/..",    "a//b",
                                          "a/./b",    "a/",    ".git",    "a/.GIT/b",
                                          ".git. /a", "GIT~1", "a\\.git", ".git:x"};
    static const char *const taken[] = {".gitignore", "a.git/b", "..a", "a/...", ".github/x"};

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(refused); i++)
        assert_false(patch_takes_path(refused[i]));
    for (size_t i = 0; i < ARRAY_SIZE(taken); i++)
        assert_true(patch_takes_path(taken[i]));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(small_texts_get_a_shortest_diff),
        cmocka_unit_test(long_texts_get_a_right_diff_however_much_they_differ),
        cmocka_unit_test(git_applies_the_patch_and_gets_the_new_files),
        cmocka_unit_test(paths_that_git_refuses_are_known),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
