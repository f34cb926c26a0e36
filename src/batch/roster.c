#include "batch/roster.h"

#include <string.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/fd.h"
#include "batch/scratch.h"

int roster_open(struct roster *roster, uint64_t count, struct error *err)
{
    /* Over half stays empty, so a search is short and always ends. */
    *roster = (struct roster){scratch_open(err), 2 * count + 1};
    if (!roster->file)
        return -1;
    if (ftruncate(fileno(roster->file), (off_t)(roster->slots * sizeof(struct roster_entry))) < 0)
        return error_errno(err, "growing a temporary file");
    return 0;
}

void roster_close(struct roster *roster)
{
    scratch_close(&roster->file);
}

int roster_find(const struct roster *roster, const char *id, struct roster_entry *entry,
                struct error *err)
{
    const XXH128_hash_t hash = XXH3_128bits(id, strlen(id));

    for (uint64_t slot = hash.low64 % roster->slots;; slot = (slot + 1) % roster->slots) {
        if (fd_pread_all(fileno(roster->file), entry, sizeof(*entry), slot * sizeof(*entry), err) <
            0)
            return error_wrap(err, "reading a temporary file");
        if (entry->line == 0) {
            entry->key[0] = hash.low64;
            entry->key[1] = hash.high64;
            entry->slot = slot;
        }
        if (entry->key[0] == hash.low64 && entry->key[1] == hash.high64)
            return 0;
    }
}

int roster_put(const struct roster *roster, const struct roster_entry *entry, struct error *err)
{
    if (fd_pwrite_all(fileno(roster->file), entry, sizeof(*entry), entry->slot * sizeof(*entry),
                      err) < 0)
        return error_wrap(err, "writing a temporary file");
    return 0;
}
