#include "client/location.h"

#include <errno.h>
#include <stdbool.h>
#include <sys/stat.h>

#include "base/alloc.h"

static const char *setting(const char *name)
{
    const char *value = getenv(name);

    return value && *value ? value : NULL;
}

/* A folder that may not be entered counts: being refused is no reason to go elsewhere. */
static bool is_present(const char *path)
{
    struct stat status;

    return lstat(path, &status) == 0 || errno == EACCES;
}

int location_find(struct location *location, const char *operator_socket, struct error *err)
{
    const char *named = setting("HUTCH_SOCKET");

    *location = (struct location){.kind = LOCATION_OWN, .state_dir = paths_state_folder(err)};
    if (named) {
        location->kind = LOCATION_NAMED;
        location->socket_path = paths_absolute(NULL, named, err);
    } else if (!setting("HUTCH_HOME") && is_present(operator_socket)) {
        location->kind = LOCATION_OPERATOR;
        location->socket_path = alloc_string(operator_socket);
    } else if (location->state_dir) {
        location->socket_path = alloc_printf("%s/%s", location->state_dir, STATE_SOCKET_NAME);
    }
    return location->socket_path ? 0 : -1;
}

void location_free(struct location *location)
{
    free(TAKE(location->socket_path));
    free(TAKE(location->state_dir));
}
