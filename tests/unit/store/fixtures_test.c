/*
 * Files in each version of each stored format, as Hutch once wrote them. They are never made again:
 * a new version gets a new file. All but the machine's state show one fake VMM's machine.
 */
#include "store/rig.h"

#include <archive.h>
#include <archive_entry.h>
#include <fcntl.h>
#include <sys/mman.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "format/console.h"
#include "store/events.h"
#include "store/streams.h"
#include "vmm/devices/devices.h"
#include "vmm/snapshot/record.h"

#define FIXTURES "tests/fixtures/"

static const struct fake_content saved = {.memory = {0, 11, 12}, .disk = {0, 21, 22}};
static const struct fake_content at_crash = {.disk = {0, 0, 22, 23}};

static int open_fixture(const char *path)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);

    if (fd < 0)
        fail_msg("%s is missing; run the tests from the top of the repository", path);
    return fd;
}

/* Sparse files are kept in archives. Returns the folder that it made. */
static const char *unpack(const char *path)
{
    AUTO_FD int fd = open_fixture(path);
    struct archive *archive = archive_read_new();
    const char *folder = test_folder();
    struct archive_entry *entry;

    archive_read_support_filter_gzip(archive);
    archive_read_support_format_tar(archive);
    assert_int_equal(archive_read_open_fd(archive, fd, LAYER_PAGE_SIZE), ARCHIVE_OK);
    while (archive_read_next_header(archive, &entry) == ARCHIVE_OK) {
        AUTO_FREE char *target = alloc_printf("%s/%s", folder, archive_entry_pathname(entry));

        archive_entry_set_pathname(entry, target);
        assert_int_equal(archive_read_extract(archive, entry, 0), ARCHIVE_OK);
    }
    archive_read_free(archive);
    return folder;
}

static void manifest_1_opens(void **state)
{
    static const struct extent memory[] = {{1, 1, 0, 0}, {2, 1, 1, 0}};
    AUTO_FD int fd = open_fixture(FIXTURES "manifest-1");
    AUTO_MANIFEST struct manifest manifest = {0};
    struct error err;

    (void)state;
    assert_ok(manifest_read(fd, &manifest, &err), &err);
    assert_true(shape_equal(&manifest.shape, &(struct shape){1, 128, 64}));
    assert_true(manifest_is_digest(manifest.image_digest));
    assert_string_equal(manifest.cpu, "Fake CPU");
    assert_string_equal(buffer_string(&manifest.state), "registers");
    assert_int_equal(manifest.layer_count, 4);
    assert_int_equal(manifest.memory.count, ARRAY_SIZE(memory));
    assert_memory_equal(manifest.memory.extents, memory, sizeof(memory));
}

static void assert_devices_restore(struct bytes record, const struct manifest *manifest)
{
    uint64_t ram_size = manifest->shape.memory_mib * MIB;
    uint8_t *ram = mmap(NULL, ram_size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    AUTO_FD int console = memfd_create("console", MFD_CLOEXEC);
    struct error err;
    struct devices *devices = devices_create(&(struct device_hooks){0}, console, &err);

    assert_ok(devices ? 0 : -1, &err);
    devices_attach(devices, &(struct devices_config){.memory = {{{0, ram_size, ram, false}}, 1},
                                                     .image_dax = manifest->image_dax,
                                                     .disk_mib = manifest->shape.disk_mib,
                                                     .disk_stack = &(struct stack){.count = 0},
                                                     .disk_top = {.writer = -1, .reader = -1}});
    assert_ok(devices_restore(devices, record, &err), &err);
    devices_destroy(devices);
    munmap(ram, ram_size);
}

/* The manifest of a real guest's template. */
static void machine_state_1_and_device_state_1_open(void **state)
{
    AUTO_FD int fd = open_fixture(FIXTURES "machine-state-1");
    AUTO_MANIFEST struct manifest manifest = {0};
    AUTO_FREE struct vm_state *machine = NEW(struct vm_state);
    struct state_attachments attached;
    struct error err;

    (void)state;
    assert_ok(manifest_read(fd, &manifest, &err), &err);
    assert_ok(state_record_decode(buffer_bytes(&manifest.state), 1, machine, &attached, &err),
              &err);
    assert_true(machine->vcpus[0].regs.rip >= UINT64_C(0xffffffff80000000));
    assert_devices_restore(attached.devices, &manifest);
}

static void top_layer_1_opens(void **state)
{
    AUTO_FREE char *path = alloc_printf("%s/top-layer", unpack(FIXTURES "top-layer-1.tar.gz"));
    AUTO_FD int fd = open_fixture(path);
    AUTO_EXTENTS struct extent_table changes = {0};
    struct error err;

    (void)state;
    assert_ok(top_layer_read_changes(fd, 64, 0, &changes, &err), &err);
    assert_int_equal(changes.count, 2);
    assert_int_equal(changes.extents[0].page, FAKE_DISK_STRIDE);
    assert_int_equal(changes.extents[0].layer, EXTENT_ZERO);
    assert_int_equal(changes.extents[1].page, 3 * FAKE_DISK_STRIDE);
    assert_int_equal(changes.extents[1].layer, 0);
}

static void console_1_opens(void **state)
{
    AUTO_FD int fd = open_fixture(FIXTURES "console-1");
    AUTO_BUFFER struct buffer text = {0};
    struct error err;

    (void)state;
    assert_ok(console_read(fd, &text, &err), &err);
    assert_string_equal(buffer_string(&text), "Linux version\r\n");
}

static void export_1_imports(void **state)
{
    struct rig rig = rig_without_image();
    AUTO_BUFFER struct buffer stream = {0};
    char name[NAME_SIZE];
    struct error err;

    (void)state;
    assert_ok(file_read(AT_FDCWD, FIXTURES "export-1.zst", MIB, &stream, &err), &err);

    struct checkpoint *imported =
        import_from_memory(rig.store, buffer_bytes(&stream), MIB, name, &err);
    assert_ok(imported ? 0 : -1, &err);
    assert_string_equal(name, "fixture");
    assert_restores(rig.store, imported, &saved);
    checkpoint_release(&imported);
    rig_close(&rig);
}

static void state_folder_1_opens(void **state)
{
    struct rig rig = {.state = unpack(FIXTURES "state-1.tar.gz"), .share = test_folder()};
    struct error err;

    (void)state;
    rig_open(&rig);
    struct checkpoint *checkpoint = rig_named(&rig, "fixture");
    assert_restores(rig.store, checkpoint, &saved);
    assert_ptr_equal(store_record(rig.store, "pool", 1000, "warm")->checkpoint, checkpoint);

    AUTO_JSON json_object *events =
        events_read(rig.store, &(struct event_query){.owner = 1000, .limit = 9}, &err);
    assert_int_equal(json_length(events), 1);

    struct stored_sandbox sandbox = rig_sandbox(&rig, &checkpoint->sandbox);
    struct save_origin origin = {.machine = sandbox.machine,
                                 .base = sandbox.base,
                                 .shape = checkpoint->shape,
                                 .image_digest = checkpoint->image_digest};
    struct checkpoint *disk = store_salvage_disk(rig.store, &origin, &err);
    assert_disk_restores(rig.store, disk, &at_crash);
    checkpoint_release(&disk);
    assert_sound(&rig);
    rig_close(&rig);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(manifest_1_opens),
        cmocka_unit_test(machine_state_1_and_device_state_1_open),
        cmocka_unit_test(top_layer_1_opens),
        cmocka_unit_test(console_1_opens),
        cmocka_unit_test(export_1_imports),
        cmocka_unit_test(state_folder_1_opens),
    };

    return RUN_STORE_TESTS("fixtures", tests);
}
