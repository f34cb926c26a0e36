#include "host/room.h"

#include <ctype.h>
#include <fcntl.h>
#include <sched.h>
#include <string.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/text.h"

enum {
    LARGEST_FILE = 64 * KIB
};

/* A file that cannot be read is empty. */
static const char *read_text(const char *folder, const char *name, struct buffer *text)
{
    AUTO_FREE char *path = alloc_printf("%s/%s", folder, name);
    struct error ignored;

    text->size = 0;
    file_read(AT_FDCWD, path, LARGEST_FILE, text, &ignored);
    return buffer_string(text);
}

static bool find_number(const char *text, const char *key, uint64_t *number)
{
    while (!text_starts_with(text, key)) {
        if (!(text = strchr(text, '\n')))
            return false;
        text++;
    }
    text += strlen(key);
    text += strspn(text, " ");
    if (!isdigit((unsigned char)*text))
        return false;
    *number = strtoull(text, NULL, 10);
    return true;
}

bool room_read_number(const char *folder, const char *name, const char *key, uint64_t *number)
{
    AUTO_BUFFER struct buffer text = {0};

    return find_number(read_text(folder, name, &text), key, number);
}

int room_measure(struct room *room, const char *data_path, struct error *err)
{
    AUTO_BUFFER struct buffer text = {0};
    const char *memory = read_text("/proc", "meminfo", &text);
    uint64_t total_kib, available_kib;
    struct statvfs disk;
    cpu_set_t cpus;

    if (!find_number(memory, "MemTotal:", &total_kib) ||
        !find_number(memory, "MemAvailable:", &available_kib))
        return error_set(err, ERROR_INTERNAL, "/proc/meminfo cannot be read");
    if (statvfs(data_path, &disk) < 0)
        return error_errno(err, "measuring the disk of %s", data_path);
    *room = (struct room){
        .cpus = sched_getaffinity(0, sizeof(cpus), &cpus) == 0
                    ? (uint64_t)CPU_COUNT(&cpus)
                    : (uint64_t)sysconf(_SC_NPROCESSORS_ONLN),
        .memory_total = total_kib * KIB,
        .memory_available = available_kib * KIB,
        .disk_total = (uint64_t)disk.f_blocks * disk.f_frsize,
        .disk_available = (uint64_t)disk.f_bavail * disk.f_frsize,
    };
    return 0;
}

static uint64_t memory_in_use(const char *cgroup)
{
    static const char *const caches[] = {"active_file ", "inactive_file ", "slab_reclaimable "};
    AUTO_BUFFER struct buffer text = {0};
    const char *statistics = read_text(cgroup, "memory.stat", &text);
    uint64_t used = 0, cache;

    room_read_number(cgroup, "memory.current", "", &used);
    for (size_t i = 0; i < ARRAY_SIZE(caches); i++)
        if (find_number(statistics, caches[i], &cache))
            used -= MIN(used, cache);
    return used;
}

static void narrow_memory(struct room *room, const char *cgroup)
{
    uint64_t hard = UINT64_MAX, soft = UINT64_MAX;

    room_read_number(cgroup, "memory.max", "", &hard);
    room_read_number(cgroup, "memory.high", "", &soft);

    uint64_t limit = MIN(hard, soft);
    if (limit == UINT64_MAX)
        return;

    uint64_t used = memory_in_use(cgroup);
    room->memory_total = MIN(room->memory_total, limit);
    room->memory_available = MIN(room->memory_available, limit - MIN(limit, used));
}

/* The file holds a quota and a period. */
static void narrow_cpus(struct room *room, const char *cgroup)
{
    AUTO_BUFFER struct buffer text = {0};
    const char *limit = read_text(cgroup, "cpu.max", &text);
    uint64_t quota, period;

    if (find_number(limit, "", &quota) && find_number(limit + strcspn(limit, " "), "", &period) &&
        period > 0)
        room->cpus = MIN(room->cpus, howmany(quota, period));
}

void room_narrow(struct room *room, const char *cgroup)
{
    AUTO_FREE char *folder = alloc_string(cgroup);

    for (char *slash; (slash = strrchr(folder, '/')); *slash = '\0') {
        AUTO_FREE char *sign = alloc_printf("%s/cgroup.controllers", folder);

        if (access(sign, F_OK) < 0)
            return;
        narrow_memory(room, folder);
        narrow_cpus(room, folder);
    }
}
