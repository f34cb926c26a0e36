#include "testing.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/text.h"
#include "format/manifest.h"
#include "hutch/checkpoint_format.h"

enum {
    MEMORY_PAGES = SHAPE_MIN_MEMORY_MIB * LAYER_PAGES_PER_MIB
};

/* Memory is in layers 0 and 2, and the disk in layer 1. */
static struct manifest sample(void)
{
    struct manifest manifest = {
        .shape = {2, SHAPE_MIN_MEMORY_MIB, SHAPE_MIN_DISK_MIB},
        .image_size = 5 * GIB,
        .image_dax = true,
        .layers = {id_new(), id_new(), id_new()},
        .layer_count = 3,
        .cpu = "Some CPU",
        .agent_version = 7,
    };

    memset(manifest.image_digest, 'a', DIGEST_TEXT_SIZE - 1);
    extent_table_append(&manifest.memory, (struct extent){0, 4, 0, 0});
    extent_table_append(&manifest.memory, (struct extent){MEMORY_PAGES - 2, 2, 2, 1});
    extent_table_append(&manifest.disk, (struct extent){9, 1, 1, 9});
    buffer_printf(&manifest.state, "registers");
    return manifest;
}

static int decode(const struct buffer *encoded, struct error *err)
{
    AUTO_MANIFEST struct manifest decoded = {0};

    return manifest_decode(buffer_bytes(encoded), &decoded, err);
}

/* Frees the manifest. */
static void assert_refused(struct manifest *manifest, const char *reason)
{
    AUTO_BUFFER struct buffer encoded = {0};
    struct error err;

    manifest_encode(manifest, &encoded);
    assert_int_equal(decode(&encoded, &err), -1);
    assert_error(&err, ERROR_CORRUPT, reason);
    manifest_free(manifest);
    *manifest = sample();
}

static void a_manifest_reads_back_as_it_was_written(void **state)
{
    AUTO_MANIFEST struct manifest manifest = sample();
    AUTO_MANIFEST struct manifest decoded = {0};
    AUTO_BUFFER struct buffer encoded = {0};
    struct error err;

    (void)state;
    manifest_encode(&manifest, &encoded);
    assert_ok(manifest_decode(buffer_bytes(&encoded), &decoded, &err), &err);
    assert_true(shape_equal(&decoded.shape, &manifest.shape));
    assert_int_equal(decoded.image_size, 5 * GIB);
    assert_true(decoded.image_dax);
    assert_int_equal(decoded.agent_version, 7);
    assert_string_equal(decoded.cpu, "Some CPU");
    assert_string_equal(decoded.image_digest, manifest.image_digest);
    assert_string_equal(buffer_string(&decoded.state), "registers");
    assert_memory_equal(decoded.layers, manifest.layers, sizeof(decoded.layers));
    assert_int_equal(decoded.memory.count, 2);
    assert_memory_equal(decoded.memory.extents, manifest.memory.extents, 2 * sizeof(struct extent));
    assert_int_equal(decoded.disk.count, 1);
    assert_memory_equal(decoded.disk.extents, manifest.disk.extents, sizeof(struct extent));
}

static void an_empty_manifest_is_valid_and_an_empty_file_is_not(void **state)
{
    AUTO_BUFFER struct buffer encoded = {0};
    struct error err;

    (void)state;
    assert_int_equal(decode(&encoded, &err), -1);
    manifest_encode(&(struct manifest){0}, &encoded);
    assert_ok(decode(&encoded, &err), &err);
}

static void every_flipped_bit_and_every_cut_is_noticed(void **state)
{
    AUTO_MANIFEST struct manifest manifest = sample();
    AUTO_BUFFER struct buffer encoded = {0};
    struct error err;

    (void)state;
    manifest_encode(&manifest, &encoded);
    for (size_t bit = 0; bit < encoded.size * 8; bit++) {
        encoded.data[bit / 8] ^= 1 << bit % 8;
        assert_int_equal(decode(&encoded, &err), -1);
        encoded.data[bit / 8] ^= 1 << bit % 8;
    }
    while (encoded.size-- > 0)
        assert_int_equal(decode(&encoded, &err), -1);
}

static void a_newer_format_is_told_from_damage(void **state)
{
    AUTO_BUFFER struct buffer encoded = {0};
    struct error err;

    (void)state;
    manifest_encode(&(struct manifest){0}, &encoded);
    encoded.data[offsetof(struct manifest_header, version)] = MANIFEST_VERSION + 1;
    assert_int_equal(decode(&encoded, &err), -1);
    assert_error(&err, ERROR_INCOMPATIBLE, "upgrade Hutch");
}

static void hostile_tables_are_refused(void **state)
{
    AUTO_MANIFEST struct manifest manifest = sample();

    (void)state;
    manifest.memory.extents[0].count = 0;
    assert_refused(&manifest, "empty or out of order");
    manifest.memory.extents[1].page = 3;
    assert_refused(&manifest, "empty or out of order");
    manifest.memory.extents[1].count = 3;
    assert_refused(&manifest, "outside the machine");
    manifest.memory.extents[1].count = UINT32_MAX;
    assert_refused(&manifest, "outside the machine");
    manifest.disk.extents[0].offset = UINT32_MAX;
    assert_refused(&manifest, "outside the machine");
    manifest.disk.extents[0].layer = EXTENT_ZERO;
    assert_refused(&manifest, "not listed");
    extent_table_append(&manifest.disk, (struct extent){20, 1, 0, 0});
    assert_refused(&manifest, "or by both");
    manifest.layers[manifest.layer_count++] = id_new();
    assert_refused(&manifest, "by neither");

    for (uint32_t i = 0; i < MANIFEST_MAX_LAYERS / 2; i++) {
        extent_table_append(&manifest.disk, (struct extent){20 + i, 1, manifest.layer_count, 0});
        manifest.layers[manifest.layer_count++] = id_new();
    }
    assert_refused(&manifest, "too many layers");

    manifest.memory.count = 0;
    for (uint32_t i = 0; i <= MANIFEST_MAX_MEMORY_EXTENTS; i++)
        extent_table_append(&manifest.memory, (struct extent){i, 1, 0, 0});
    assert_refused(&manifest, "impossible size");
}

static void hostile_names_and_sizes_are_refused(void **state)
{
    AUTO_MANIFEST struct manifest manifest = sample();

    (void)state;
    TEXT_COPY(manifest.layers[0].text, "../../../../../catalog");
    assert_refused(&manifest, "id is malformed");
    manifest.layers[2] = manifest.layers[0];
    assert_refused(&manifest, "listed twice");
    TEXT_COPY(manifest.image_digest, "../catalog");
    assert_refused(&manifest, "digest is malformed");
    manifest.shape.cpus = SHAPE_MAX_CPUS + 1;
    assert_refused(&manifest, "cpus is 9, and must be from 1 to 8");
    buffer_printf(&manifest.state, "%*s", MANIFEST_MAX_STATE_SIZE, "");
    assert_refused(&manifest, "state is too large");
}

static void a_layer_that_is_too_short_is_named(void **state)
{
    AUTO_MANIFEST struct manifest manifest = sample();
    AUTO_FD int fd = memfd_create("layer", MFD_CLOEXEC);
    const int fds[] = {fd, fd, fd};
    struct error err;

    (void)state;
    assert_int_equal(ftruncate(fd, 10 * LAYER_PAGE_SIZE), 0);
    assert_ok(manifest_check_layers(&manifest, fds, &err), &err);
    assert_int_equal(ftruncate(fd, 10 * LAYER_PAGE_SIZE - 1), 0);
    assert_int_equal(manifest_check_layers(&manifest, fds, &err), -1);
    assert_error(&err, ERROR_CORRUPT, manifest.layers[1].text);
}

static void dropping_memory_leaves_only_the_layers_of_the_disk(void **state)
{
    AUTO_MANIFEST struct manifest manifest = sample();
    struct id disk_layer = manifest.layers[1];

    (void)state;
    manifest_drop_memory(&manifest);
    assert_int_equal(manifest.memory.count + manifest.state.size, 0);
    assert_int_equal(manifest.layer_count, 1);
    assert_string_equal(manifest.layers[manifest.disk.extents[0].layer].text, disk_layer.text);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_manifest_reads_back_as_it_was_written),
        cmocka_unit_test(an_empty_manifest_is_valid_and_an_empty_file_is_not),
        cmocka_unit_test(every_flipped_bit_and_every_cut_is_noticed),
        cmocka_unit_test(a_newer_format_is_told_from_damage),
        cmocka_unit_test(hostile_tables_are_refused),
        cmocka_unit_test(hostile_names_and_sizes_are_refused),
        cmocka_unit_test(a_layer_that_is_too_short_is_named),
        cmocka_unit_test(dropping_memory_leaves_only_the_layers_of_the_disk),
    };

    return cmocka_run_group_tests_name("manifest", tests, NULL, NULL);
}
