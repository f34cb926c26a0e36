#include "testing.h"

#include <ftw.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/text.h"

static char *root;
static pid_t root_owner;
static char **folders;
static size_t folder_count;

/* A shell starts a background job with these ignored, which all that a test runs would inherit. */
__attribute__((constructor)) static void heed_keyboard_signals(void)
{
    signal(SIGINT, SIG_DFL);
    signal(SIGQUIT, SIG_DFL);
}

void assert_error(const struct error *err, enum error_code code, const char *text)
{
    if (err->code != code || !strstr(err->message, text))
        fail_msg("expected %s with \"%s\", got %s: %s", error_code_name(code), text,
                 error_code_name(err->code), err->message);
}

/* SplitMix64. */
uint64_t test_random(void)
{
    static uint64_t state;

    if (state == 0 && getenv("HUTCH_SEED"))
        text_parse_u64(getenv("HUTCH_SEED"), &state);

    uint64_t mixed = state += UINT64_C(0x9e3779b97f4a7c15);
    mixed = (mixed ^ mixed >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    mixed = (mixed ^ mixed >> 27) * UINT64_C(0x94d049bb133111eb);
    return mixed ^ mixed >> 31;
}

uint64_t test_random_below(uint64_t bound)
{
    return test_random() % bound;
}

void test_random_fill(void *data, size_t size)
{
    for (size_t at = 0; at < size; at += sizeof(uint64_t)) {
        uint64_t word = test_random();

        memcpy((char *)data + at, &word, MIN(sizeof(word), size - at));
    }
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk)
{
    (void)status;
    (void)type;
    (void)walk;
    remove(path);
    return 0;
}

static void remove_root(void)
{
    if (getpid() == root_owner)
        nftw(root, remove_entry, 16, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
}

const char *test_folder(void)
{
    if (!root) {
        root = alloc_printf("%s/hutch-test-XXXXXX", getenv("TMPDIR") ? getenv("TMPDIR") : "/tmp");
        assert_non_null(mkdtemp(root));
        root_owner = getpid();
        atexit(remove_root);
    }
    folders = alloc_resize(folders, folder_count + 1, sizeof(*folders));
    folders[folder_count] = alloc_printf("%s/%zu", root, folder_count);
    assert_int_equal(mkdir(folders[folder_count], 0700), 0);
    return folders[folder_count++];
}
