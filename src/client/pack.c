#include "client/pack.h"

#include <archive.h>
#include <archive_entry.h>
#include <errno.h>
#include <fcntl.h>
#include <fts.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"

enum {
    TAR_BLOCK_SIZE = 512,
    PIECE_SIZE = 256 * KIB,
};

struct writer {
    struct pack *pack;
    struct archive *archive;
    struct archive_entry_linkresolver *links;
    uint8_t *piece;
    struct error *err;
    bool failed; /* and `err` says how */
};

static void writer_free(struct writer *writer)
{
    writer->failed = true; /* so that a tar cut short is not given a proper end */
    archive_write_free(writer->archive);
    archive_entry_linkresolver_free(writer->links);
    free(writer->piece);
}

static void walk_close(FTS **walk)
{
    if (*walk)
        fts_close(*walk);
}

static void entry_free(struct archive_entry **entry)
{
    archive_entry_free(*entry);
}

static FTS *walk_open(const struct pack *pack)
{
    char *roots[] = {(char *)pack->path, NULL};

    return fts_open(roots, FTS_PHYSICAL | FTS_NOCHDIR | (pack->follow ? FTS_COMFOLLOW : 0), NULL);
}

static la_ssize_t push(struct archive *archive, void *argument, const void *data, size_t size)
{
    struct writer *writer = argument;
    struct pack *pack = writer->pack;

    (void)archive;
    if (!writer->failed)
        writer->failed = pack->write(pack->context, (struct bytes){data, size}, writer->err) < 0;
    return writer->failed ? ARCHIVE_FATAL : (la_ssize_t)size;
}

static int fail_writing(struct writer *writer)
{
    if (writer->failed)
        return -1;
    return error_set(writer->err, ERROR_INTERNAL, "making a tar: %s",
                     archive_error_string(writer->archive));
}

/* A file that grows meanwhile is cut at the size in its header. */
static int add_content(struct writer *writer, const char *path, uint64_t size)
{
    AUTO_FD int fd = open(path, O_RDONLY | O_CLOEXEC);

    if (fd < 0)
        return error_errno(writer->err, "opening %s", path);
    while (size > 0) {
        ssize_t count = TEMP_FAILURE_RETRY(read(fd, writer->piece, MIN(size, PIECE_SIZE)));

        if (count < 0)
            return error_errno(writer->err, "reading %s", path);
        if (count == 0)
            return error_set(writer->err, ERROR_CONFLICT, "%s shrank while it was read", path);
        if (archive_write_data(writer->archive, writer->piece, (size_t)count) != count)
            return fail_writing(writer);
        size -= (uint64_t)count;
    }
    return 0;
}

static int add_entry(struct writer *writer, const FTSENT *file)
{
    const struct pack *pack = writer->pack;
    const char *below = file->fts_level > 0 ? file->fts_path + strlen(pack->path) : "";
    AUTO_FREE char *name =
        alloc_printf("%s%s%s", pack->name, *below && *below != '/' ? "/" : "", below);
    AUTO(entry_free) struct archive_entry *entry = archive_entry_new();
    struct archive_entry *unused; /* by the tar strategy */
    char target[PATH_MAX] = "";

    archive_entry_copy_stat(entry, file->fts_statp);
    archive_entry_copy_pathname(entry, name);
    archive_entry_set_uid(entry, 0);
    archive_entry_set_gid(entry, 0);
    if (S_ISLNK(file->fts_statp->st_mode)) {
        if (readlink(file->fts_path, target, sizeof(target) - 1) < 0)
            return error_errno(writer->err, "reading %s", file->fts_path);
        archive_entry_copy_symlink(entry, target);
    }
    archive_entry_linkify(writer->links, &entry, &unused);
    if (archive_write_header(writer->archive, entry) < ARCHIVE_WARN)
        return fail_writing(writer);
    if (file->fts_info != FTS_F || archive_entry_hardlink(entry))
        return 0;
    return add_content(writer, file->fts_path, (uint64_t)file->fts_statp->st_size);
}

static enum pack_choice choice_for(const struct pack *pack, const FTSENT *file)
{
    if (!pack->choose || file->fts_level == 0 || file->fts_info == FTS_DP)
        return PACK_TAKE;

    const char *below = file->fts_path + strlen(pack->path);
    return pack->choose(pack->context, below + (*below == '/'));
}

static int add_tree(struct writer *writer)
{
    AUTO(walk_close) FTS *walk = walk_open(writer->pack);

    for (FTSENT *file; walk && (file = fts_read(walk));) {
        enum pack_choice choice = choice_for(writer->pack, file);
        int kind = file->fts_info;

        errno = 0;
        if (choice == PACK_LEAVE)
            fts_set(walk, file, FTS_SKIP);
        if (choice != PACK_TAKE)
            continue;
        errno = file->fts_errno;
        if (kind == FTS_DNR || kind == FTS_ERR || kind == FTS_NS)
            return error_errno(writer->err, "reading %s", file->fts_path);
        if (kind == FTS_DEFAULT)
            writer->pack->skipped++;
        else if (kind != FTS_DP && add_entry(writer, file) < 0)
            return -1;
    }
    return errno ? error_errno(writer->err, "reading %s", writer->pack->path) : 0;
}

static int add_extra(struct writer *writer, const struct pack_extra *extra)
{
    AUTO(entry_free) struct archive_entry *entry = archive_entry_new();

    archive_entry_copy_pathname(entry, extra->name);
    archive_entry_set_mode(entry, AE_IFREG | 0644);
    archive_entry_set_size(entry, (int64_t)extra->content.size);
    if (archive_write_header(writer->archive, entry) < ARCHIVE_WARN ||
        archive_write_data(writer->archive, extra->content.data, extra->content.size) < 0)
        return fail_writing(writer);
    return 0;
}

int pack_tar(struct pack *pack, struct error *err)
{
    AUTO(writer_free)
    struct writer writer = {
        .pack = pack,
        .archive = archive_write_new(),
        .links = archive_entry_linkresolver_new(),
        .piece = alloc_array(1, PIECE_SIZE),
        .err = err,
    };

    /* GNU's format keeps names as bytes, where pax would convert them to UTF-8. */
    archive_write_set_format_gnutar(writer.archive);
    archive_entry_linkresolver_set_strategy(writer.links, ARCHIVE_FORMAT_TAR_GNUTAR);
    archive_write_set_bytes_per_block(writer.archive, PIECE_SIZE);
    archive_write_set_bytes_in_last_block(writer.archive, TAR_BLOCK_SIZE);
    if (archive_write_open(writer.archive, &writer, NULL, push, NULL) != ARCHIVE_OK)
        return fail_writing(&writer);
    if (add_tree(&writer) < 0)
        return -1;
    for (const struct pack_extra *extra = pack->extras; extra && extra->name; extra++)
        if (add_extra(&writer, extra) < 0)
            return -1;
    if (archive_write_close(writer.archive) != ARCHIVE_OK || writer.failed)
        return fail_writing(&writer);
    return 0;
}

uint64_t pack_estimate(const struct pack *pack)
{
    AUTO(walk_close) FTS *walk = walk_open(pack);
    uint64_t total = 0;

    for (const FTSENT *file; walk && (file = fts_read(walk));) {
        if (file->fts_info != FTS_DP)
            total += TAR_BLOCK_SIZE;
        if (file->fts_info == FTS_F)
            total += roundup((uint64_t)file->fts_statp->st_size, TAR_BLOCK_SIZE);
    }
    return total;
}
