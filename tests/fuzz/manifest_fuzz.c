/* A manifest from a hostile VMM, with a right checksum, and all that is done with one that passes.
 */
#include <stdlib.h>

#include "format/stack.h"
#include "store/streams.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void check_round_trip(const struct manifest *manifest)
{
    AUTO_MANIFEST struct manifest again = {0};
    AUTO_BUFFER struct buffer first = {0};
    AUTO_BUFFER struct buffer second = {0};
    struct error err;

    manifest_encode(manifest, &first);
    if (manifest_decode(buffer_bytes(&first), &again, &err) < 0)
        abort();
    manifest_encode(&again, &second);
    if (!bytes_equal(buffer_bytes(&first), buffer_bytes(&second)))
        abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_MANIFEST struct manifest manifest = {0};
    AUTO_EXTENTS struct extent_table both = {0};
    AUTO_BUFFER struct buffer encoded = {0};
    uint64_t ends[MANIFEST_MAX_LAYERS];
    struct error err;

    buffer_append(&encoded, data, size);
    exported_reseal_manifest(buffer_bytes(&encoded));
    if (manifest_decode(buffer_bytes(&encoded), &manifest, &err) < 0)
        return 0;
    check_round_trip(&manifest);
    manifest_layer_ends(&manifest, ends);
    extent_table_overlay(&manifest.memory, &manifest.disk, &both);
    manifest_drop_memory(&manifest);
    check_round_trip(&manifest);
    return 0;
}
