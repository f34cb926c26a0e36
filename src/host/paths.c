#include "host/paths.h"

#include <pwd.h>
#include <string.h>
#include <unistd.h>

#include "base/alloc.h"

static char *without_final_slashes(char *path)
{
    for (size_t length = strlen(path); length > 1 && path[length - 1] == '/'; length--)
        path[length - 1] = '\0';
    return path;
}

char *paths_absolute(const char *base, const char *path, struct error *err)
{
    if (path[0] == '/')
        return without_final_slashes(alloc_string(path));

    AUTO_FREE char *folder = base ? alloc_string(base) : getcwd(NULL, 0);
    if (!folder) {
        error_errno(err, "finding the current folder, from which \"%s\" starts", path);
        return NULL;
    }
    return without_final_slashes(
        alloc_printf("%s/%s", strcmp(folder, "/") == 0 ? "" : folder, path));
}

char *paths_state_folder(struct error *err)
{
    const char *chosen = getenv("HUTCH_HOME");
    const char *state_home = getenv("XDG_STATE_HOME");
    const char *home = getenv("HOME");

    if (chosen && chosen[0])
        return paths_absolute(NULL, chosen, err);
    /* The XDG specification says to ignore a relative path. */
    if (state_home && state_home[0] == '/')
        return paths_absolute(state_home, "hutch", err);
    if (!home || home[0] != '/') {
        const struct passwd *user = getpwuid(getuid());

        home = user ? user->pw_dir : NULL;
    }
    if (!home) {
        error_set(err, ERROR_NOT_FOUND,
                  "this user has no home folder; set HUTCH_HOME to a folder for Hutch's state");
        return NULL;
    }
    return paths_absolute(home, ".local/state/hutch", err);
}
