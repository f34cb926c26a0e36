#include "format/manifest.h"

#include <inttypes.h>
#include <string.h>

#define XXH_INLINE_ALL /* so that the VMM links no library for it */
#include <xxhash.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/text.h"
#include "base/wire.h"
#include "hutch/checkpoint_format.h"

_Static_assert(sizeof(struct extent) == 16, "extents are stored as they lie");
_Static_assert(MANIFEST_MAX_LAYERS <= 64, "a set of layers is one 64-bit word");

static int check_range(const char *name, uint32_t value, uint32_t least, uint32_t most,
                       struct error *err)
{
    if (value < least || value > most)
        return error_set(err, ERROR_INVALID,
                         "%s is %" PRIu32 ", and must be from %" PRIu32 " to %" PRIu32, name, value,
                         least, most);
    return 0;
}

int shape_check(const struct shape *shape, struct error *err)
{
    if (check_range("cpus", shape->cpus, 1, SHAPE_MAX_CPUS, err) < 0 ||
        check_range("memory_mib", shape->memory_mib, SHAPE_MIN_MEMORY_MIB, SHAPE_MAX_MEMORY_MIB,
                    err) < 0)
        return -1;
    return check_range("disk_mib", shape->disk_mib, SHAPE_MIN_DISK_MIB, SHAPE_MAX_DISK_MIB, err);
}

bool shape_equal(const struct shape *a, const struct shape *b)
{
    return a->cpus == b->cpus && a->memory_mib == b->memory_mib && a->disk_mib == b->disk_mib;
}

bool manifest_is_digest(const char *text)
{
    return text && strspn(text, "0123456789abcdef") == DIGEST_TEXT_SIZE - 1 &&
           text[DIGEST_TEXT_SIZE - 1] == '\0';
}

static void put_table(struct buffer *out, uint16_t tag, const struct extent_table *table)
{
    wire_put(out, tag, table->extents, table->count * sizeof(struct extent));
}

void manifest_encode(const struct manifest *manifest, struct buffer *out)
{
    struct manifest_header header = {.magic = MANIFEST_MAGIC, .version = MANIFEST_VERSION};

    buffer_append(out, &header, sizeof(header));
    size_t start = out->size;

    wire_put_u64(out, MANIFEST_FIELD_CPUS, manifest->shape.cpus);
    wire_put_u64(out, MANIFEST_FIELD_MEMORY_MIB, manifest->shape.memory_mib);
    wire_put_u64(out, MANIFEST_FIELD_DISK_MIB, manifest->shape.disk_mib);
    wire_put_u64(out, MANIFEST_FIELD_IMAGE_SIZE, manifest->image_size);
    wire_put_u64(out, MANIFEST_FIELD_IMAGE_DAX, manifest->image_dax);
    wire_put_string(out, MANIFEST_FIELD_IMAGE_DIGEST, manifest->image_digest);
    wire_put_string(out, MANIFEST_FIELD_KERNEL_DIGEST, manifest->kernel_digest);
    wire_put_u64(out, MANIFEST_FIELD_AGENT_VERSION, manifest->agent_version);
    wire_put_string(out, MANIFEST_FIELD_CPU, manifest->cpu);
    for (size_t i = 0; i < manifest->layer_count; i++)
        wire_put_string(out, MANIFEST_FIELD_LAYER, manifest->layers[i].text);
    put_table(out, MANIFEST_FIELD_MEMORY, &manifest->memory);
    put_table(out, MANIFEST_FIELD_DISK, &manifest->disk);
    wire_put(out, MANIFEST_FIELD_STATE, manifest->state.data, manifest->state.size);

    header.size = out->size - start;
    header.checksum = XXH3_64bits(out->data + start, header.size);
    memcpy(out->data + start - sizeof(header), &header, sizeof(header));
}

static int damaged(struct error *err, const char *reason)
{
    return error_set(err, ERROR_CORRUPT, "the manifest is damaged: %s", reason);
}

static int open_envelope(struct bytes encoded, struct bytes *record, struct error *err)
{
    struct manifest_header header;

    if (encoded.size < sizeof(header) || encoded.size > MANIFEST_MAX_SIZE)
        return damaged(err, "its size is impossible");
    memcpy(&header, encoded.data, sizeof(header));
    *record = (struct bytes){encoded.data + sizeof(header), encoded.size - sizeof(header)};

    if (memcmp(header.magic, MANIFEST_MAGIC, sizeof(header.magic)) != 0 || header.version == 0)
        return damaged(err, "it does not begin as a manifest does");
    if (header.version > MANIFEST_VERSION)
        return error_set(err, ERROR_INCOMPATIBLE,
                         "the manifest has format %" PRIu32 ", and this Hutch reads up to %d; "
                         "upgrade Hutch",
                         header.version, MANIFEST_VERSION);
    if (header.size != record->size || header.checksum != XXH3_64bits(record->data, record->size))
        return damaged(err, "its checksum is wrong");
    return wire_is_valid(*record) ? 0 : damaged(err, "a field is cut short");
}

/* Saturates, so that a huge number is not taken for a small one. */
static uint32_t get_u32(struct bytes record, uint16_t tag)
{
    uint64_t value = wire_u64(record, tag, 0);

    return MIN(value, UINT32_MAX);
}

static bool get_digest(struct bytes record, uint16_t tag, char digest[DIGEST_TEXT_SIZE])
{
    const char *text = wire_string(record, tag);

    text_copy(digest, DIGEST_TEXT_SIZE, text);
    return digest[0] == '\0' || manifest_is_digest(text);
}

static int decode_machine(struct bytes record, struct manifest *manifest, struct error *err)
{
    struct bytes state = wire_bytes(record, MANIFEST_FIELD_STATE);

    manifest->shape.cpus = get_u32(record, MANIFEST_FIELD_CPUS);
    manifest->shape.memory_mib = get_u32(record, MANIFEST_FIELD_MEMORY_MIB);
    manifest->shape.disk_mib = get_u32(record, MANIFEST_FIELD_DISK_MIB);
    manifest->image_size = wire_u64(record, MANIFEST_FIELD_IMAGE_SIZE, 0);
    manifest->image_dax = wire_u64(record, MANIFEST_FIELD_IMAGE_DAX, 0) != 0;
    manifest->agent_version = get_u32(record, MANIFEST_FIELD_AGENT_VERSION);
    TEXT_COPY(manifest->cpu, wire_string(record, MANIFEST_FIELD_CPU));
    for (char *letter = manifest->cpu; *letter; letter++)
        if (*letter < ' ' || *letter > '~')
            *letter = '?';

    bool blank = shape_equal(&manifest->shape, &(struct shape){0}) && state.size == 0;
    if (!blank && shape_check(&manifest->shape, err) < 0)
        return damaged(err, err->message);
    if (!get_digest(record, MANIFEST_FIELD_IMAGE_DIGEST, manifest->image_digest) ||
        !get_digest(record, MANIFEST_FIELD_KERNEL_DIGEST, manifest->kernel_digest))
        return damaged(err, "a digest is malformed");
    if (state.size > MANIFEST_MAX_STATE_SIZE)
        return damaged(err, "the machine's state is too large");
    buffer_append(&manifest->state, state.data, state.size);
    return 0;
}

static int decode_layers(struct bytes record, struct manifest *manifest, struct error *err)
{
    struct wire_field field;

    while (wire_next(&record, &field)) {
        struct id id;

        if (field.tag != MANIFEST_FIELD_LAYER)
            continue;
        if (manifest->layer_count == MANIFEST_MAX_LAYERS)
            return damaged(err, "it has too many layers");
        if (!id_parse(wire_as_string(field.value), &id))
            return damaged(err, "a layer's id is malformed");
        for (size_t i = 0; i < manifest->layer_count; i++)
            if (id_equal(&manifest->layers[i], &id))
                return damaged(err, "a layer is listed twice");
        manifest->layers[manifest->layer_count++] = id;
    }
    return 0;
}

struct table_limits {
    uint32_t size_mib;
    size_t extents;
    size_t layers;
};

/* Sets a bit in `used` for each layer that the table names. */
static int decode_table(struct bytes encoded, struct table_limits limits,
                        struct extent_table *table, uint64_t *used, struct error *err)
{
    size_t count = encoded.size / sizeof(struct extent);
    uint64_t pages = (uint64_t)limits.size_mib * LAYER_PAGES_PER_MIB;
    uint64_t done = 0;

    if (encoded.size % sizeof(struct extent) != 0 || count > limits.extents)
        return damaged(err, "a table has an impossible size");
    for (size_t i = 0; i < count; i++) {
        struct extent extent;

        memcpy(&extent, encoded.data + i * sizeof(extent), sizeof(extent));
        if (extent.count == 0 || extent.page < done)
            return damaged(err, "an extent is empty or out of order");
        done = extent_end(&extent);
        if (done > pages || (uint64_t)extent.offset + extent.count > pages)
            return damaged(err, "an extent lies outside the machine");
        if (extent.layer >= limits.layers)
            return damaged(err, "an extent lies in a layer that is not listed");
        *used |= UINT64_C(1) << extent.layer;
        extent_table_append(table, extent);
    }
    if (__builtin_popcountll(*used) > MANIFEST_MAX_LAYERS / 2)
        return damaged(err, "a table uses too many layers");
    return 0;
}

static int decode_tables(struct bytes record, struct manifest *manifest, struct error *err)
{
    struct table_limits memory = {manifest->shape.memory_mib, MANIFEST_MAX_MEMORY_EXTENTS,
                                  manifest->layer_count};
    struct table_limits disk = {manifest->shape.disk_mib, MANIFEST_MAX_DISK_EXTENTS,
                                manifest->layer_count};
    uint64_t in_memory = 0;
    uint64_t in_disk = 0;

    if (decode_table(wire_bytes(record, MANIFEST_FIELD_MEMORY), memory, &manifest->memory,
                     &in_memory, err) < 0 ||
        decode_table(wire_bytes(record, MANIFEST_FIELD_DISK), disk, &manifest->disk, &in_disk,
                     err) < 0)
        return -1;
    if ((size_t)__builtin_popcountll(in_memory ^ in_disk) != manifest->layer_count)
        return damaged(err, "a layer is used by neither table, or by both");
    return 0;
}

int manifest_decode(struct bytes encoded, struct manifest *manifest, struct error *err)
{
    struct bytes record = {0};

    *manifest = (struct manifest){0};
    if (open_envelope(encoded, &record, err) < 0 || decode_machine(record, manifest, err) < 0 ||
        decode_layers(record, manifest, err) < 0 || decode_tables(record, manifest, err) < 0) {
        manifest_free(manifest);
        return -1;
    }
    return 0;
}

int manifest_read(int fd, struct manifest *manifest, struct error *err)
{
    AUTO_BUFFER struct buffer encoded = {0};
    uint64_t size;

    *manifest = (struct manifest){0};
    if (fd_size(fd, &size, err) < 0)
        return error_wrap(err, "reading the manifest");
    if (size > MANIFEST_MAX_SIZE)
        return damaged(err, "its size is impossible");
    if (fd_pread_all(fd, buffer_reserve(&encoded, size), size, 0, err) < 0)
        return error_wrap(err, "reading the manifest");
    return manifest_decode((struct bytes){encoded.data, size}, manifest, err);
}

static void note_ends(const struct extent_table *table, uint64_t *ends)
{
    for (size_t i = 0; i < table->count; i++) {
        const struct extent *extent = &table->extents[i];

        ends[extent->layer] = MAX(ends[extent->layer], (uint64_t)extent->offset + extent->count);
    }
}

void manifest_layer_ends(const struct manifest *manifest, uint64_t ends[MANIFEST_MAX_LAYERS])
{
    memset(ends, 0, MANIFEST_MAX_LAYERS * sizeof(*ends));
    note_ends(&manifest->memory, ends);
    note_ends(&manifest->disk, ends);
}

void manifest_layer_pages(const struct manifest *manifest, uint64_t pages[MANIFEST_MAX_LAYERS])
{
    memset(pages, 0, MANIFEST_MAX_LAYERS * sizeof(*pages));
    extent_table_count_pages(&manifest->memory, pages);
    extent_table_count_pages(&manifest->disk, pages);
}

int manifest_check_layers(const struct manifest *manifest, const int *fds, struct error *err)
{
    uint64_t ends[MANIFEST_MAX_LAYERS];

    manifest_layer_ends(manifest, ends);
    for (size_t i = 0; i < manifest->layer_count; i++) {
        uint64_t size;

        if (fd_size(fds[i], &size, err) < 0)
            return error_wrap(err, "layer %s", manifest->layers[i].text);
        if (size / LAYER_PAGE_SIZE < ends[i])
            return error_set(err, ERROR_CORRUPT, "layer %s is shorter than its manifest says",
                             manifest->layers[i].text);
    }
    return 0;
}

void manifest_drop_memory(struct manifest *manifest)
{
    uint64_t pages[MANIFEST_MAX_LAYERS] = {0};
    uint32_t numbers[MANIFEST_MAX_LAYERS] = {0};
    size_t count = 0;

    extent_table_free(&manifest->memory);
    buffer_free(&manifest->state);
    extent_table_count_pages(&manifest->disk, pages);
    for (size_t i = 0; i < manifest->layer_count; i++) {
        if (pages[i] == 0)
            continue;
        numbers[i] = count;
        manifest->layers[count++] = manifest->layers[i];
    }
    manifest->layer_count = count;
    extent_table_renumber(&manifest->disk, numbers);
}

void manifest_free(struct manifest *manifest)
{
    extent_table_free(&manifest->memory);
    extent_table_free(&manifest->disk);
    buffer_free(&manifest->state);
    *manifest = (struct manifest){0};
}
