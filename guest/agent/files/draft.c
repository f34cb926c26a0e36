#include "agent/files/draft.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

#include "base/fd.h"

int draft_open(struct draft *draft, const struct place *place, bool replacing, mode_t mode,
               struct error *err)
{
    static atomic_uint count;

    /* The time tells it from a draft that a crash left on the disk. */
    snprintf(draft->name, sizeof(draft->name), "%s%jx-%x",
             replacing ? DRAFT_PREFIX_REPLACING : DRAFT_PREFIX, (uintmax_t)clock_wall_ms(),
             ++count);
    draft->place = place;
    draft->fd =
        openat(place->folder_fd, draft->name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    return draft->fd < 0 ? place_error(err, "writing", place->path) : 0;
}

int draft_publish(struct draft *draft, const struct file_settings *settings, struct error *err)
{
    const struct place *place = draft->place;
    const struct place hidden = {place->path, place->folder_fd, draft->name};

    if (file_settings_apply(settings, &hidden, err) < 0)
        return -1;
    if (renameat(place->folder_fd, draft->name, place->folder_fd, place->name) < 0)
        return place_error(err, "writing", place->path);
    fd_close(&draft->fd);
    return 0;
}

void draft_close(struct draft *draft)
{
    if (draft->fd >= 0)
        unlinkat(draft->place->folder_fd, draft->name, 0);
    fd_close(&draft->fd);
}
