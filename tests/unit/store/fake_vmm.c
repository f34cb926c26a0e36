#include "store/fake_vmm.h"

#include <string.h>

#include "base/fd.h"
#include "base/text.h"
#include "testing.h"

enum {
    PAGE_WORDS = LAYER_PAGE_SIZE / sizeof(uint64_t)
};

static int write_page(int fd, uint32_t page, uint64_t tag, struct error *err)
{
    uint64_t words[PAGE_WORDS];

    for (size_t i = 0; i < PAGE_WORDS; i++)
        words[i] = tag;
    return fd_pwrite_all(fd, words, sizeof(words), (uint64_t)page * LAYER_PAGE_SIZE, err);
}

/* NULL for a zero page. */
static const struct extent *find_extent(const struct stack *stack, uint32_t page)
{
    size_t index = extent_table_seek(&stack->table, page);

    if (index == stack->table.count || stack->table.extents[index].page > page)
        return NULL;
    return &stack->table.extents[index];
}

static uint64_t read_page(const struct stack *stack, uint32_t page)
{
    const struct extent *extent = find_extent(stack, page);
    uint64_t words[PAGE_WORDS];
    struct error err;

    if (!extent)
        return 0;
    assert_ok(fd_pread_all(stack->fds[extent->layer], words, sizeof(words),
                           (uint64_t)(extent->offset + page - extent->page) * LAYER_PAGE_SIZE,
                           &err),
              &err);
    assert_int_equal(memcmp(words, words + 1, sizeof(words) - sizeof(words[0])), 0);
    return words[0];
}

static void load(struct fake_vmm *vmm, struct start_files *files)
{
    AUTO_MANIFEST struct manifest manifest = {0};
    struct error err;

    assert_ok(manifest_read(files->manifest, &manifest, &err), &err);
    assert_int_equal(manifest.layer_count, files->layer_count);
    assert_ok(manifest_check_layers(&manifest, files->layers, &err), &err);
    assert_ok(stack_load(&vmm->memory, &manifest, &manifest.memory, files->layers, &err), &err);
    assert_ok(stack_load(&vmm->disk, &manifest, &manifest.disk, files->layers, &err), &err);
    for (uint32_t page = 0; page < FAKE_PAGES; page++) {
        vmm->content.memory[page] = read_page(&vmm->memory, page);
        vmm->content.disk[page] = read_page(&vmm->disk, page * FAKE_DISK_STRIDE);
    }
    top_layer_open(&vmm->top, fd_take(&files->top_writer), FAKE_SHAPE.disk_mib);
    vmm->top_reader = fd_take(&files->top_reader);
    vmm->top_id = files->top_id;
}

int fake_vmm_start(struct fake_vmm *vmm, struct store *store, const char *image_digest,
                   struct checkpoint *base, bool disk_only, struct error *err)
{
    AUTO_CHECKPOINT struct checkpoint *held = checkpoint_hold(base);
    struct start_files files;

    *vmm = (struct fake_vmm){.store = store, .machine = id_new(), .sandbox = id_new()};
    TEXT_COPY(vmm->image_digest, base ? base->image_digest : image_digest);
    if (store_machine_create(store, &vmm->machine, err) < 0 ||
        store_open_start(store, &vmm->machine, vmm->image_digest, base, disk_only, &files, err) <
            0) {
        store_machine_remove(store, &vmm->machine);
        return -1;
    }
    load(vmm, &files);
    start_files_close(&files);
    vmm->base = TAKE(held);
    return 0;
}

void fake_write_memory(struct fake_vmm *vmm, size_t page, uint64_t tag)
{
    vmm->content.memory[page] = tag;
    vmm->is_dirty[page] = true;
}

static int write_block(struct fake_vmm *vmm, size_t page, struct error *err)
{
    uint32_t block = page * FAKE_DISK_STRIDE;
    uint64_t tag = vmm->content.disk[page];

    if (tag != 0 && write_page(vmm->top.fd, block, tag, err) < 0)
        return -1;
    vmm->written_pages += tag != 0;
    return top_layer_mark(&vmm->top, block, 1, tag != 0 ? BLOCK_WRITTEN : BLOCK_ZERO, err);
}

void fake_write_disk(struct fake_vmm *vmm, size_t page, uint64_t tag)
{
    struct error err;

    vmm->content.disk[page] = tag;
    assert_ok(write_block(vmm, page, &err), &err);
}

void fake_scribble(struct fake_vmm *vmm, size_t pages)
{
    for (size_t i = 0; i < pages; i++) {
        bool frees = i > 0 && test_random_below(8) == 0;

        fake_write_memory(vmm, test_random_below(FAKE_PAGES), frees ? 0 : test_random());
        fake_write_disk(vmm, test_random_below(FAKE_PAGES), frees ? 0 : test_random());
    }
}

static void list_memory_changes(const struct fake_vmm *vmm, struct extent_table *changes)
{
    uint32_t offset = 0;

    changes->count = 0;
    for (uint32_t page = 0; page < FAKE_PAGES; page++) {
        if (vmm->is_dirty[page] && vmm->content.memory[page] != 0)
            extent_table_append(changes, (struct extent){page, 1, 0, offset++});
        else if (vmm->is_dirty[page])
            extent_table_append(changes, (struct extent){page, 1, EXTENT_ZERO, 0});
    }
}

static bool is_absorbed(const struct stack *stack, uint32_t absorbed, uint32_t page)
{
    const struct extent *extent = find_extent(stack, page);

    return extent && absorbed >> extent->layer & 1;
}

static int save_memory(struct fake_vmm *vmm, int fd, struct extent_table *changes,
                       struct error *err)
{
    uint32_t offset = 0;

    list_memory_changes(vmm, changes);

    uint32_t absorbed = stack_choose_absorbed(&vmm->memory, changes);
    for (uint32_t page = 0; page < FAKE_PAGES; page++) {
        vmm->is_dirty[page] |= is_absorbed(&vmm->memory, absorbed, page);
        if (vmm->is_dirty[page] && vmm->content.memory[page] != 0 &&
            write_page(fd, offset++, vmm->content.memory[page], err) < 0)
            return -1;
    }
    vmm->written_pages += offset;
    list_memory_changes(vmm, changes);
    return 0;
}

static int save_disk(struct fake_vmm *vmm, struct extent_table *changes, struct error *err)
{
    top_layer_changes(&vmm->top, changes);

    uint32_t absorbed = stack_choose_absorbed(&vmm->disk, changes);
    for (uint32_t page = 0; page < FAKE_PAGES; page++) {
        uint32_t block = page * FAKE_DISK_STRIDE;

        if (is_absorbed(&vmm->disk, absorbed, block) &&
            top_layer_run(&vmm->top, block, &(uint32_t){1}) == BLOCK_UNTOUCHED &&
            write_block(vmm, page, err) < 0)
            return -1;
    }
    extent_table_free(changes);
    top_layer_changes(&vmm->top, changes);
    return 0;
}

/* The VMM's half of a save. It takes the descriptors that it goes on using. */
static int answer_save(struct fake_vmm *vmm, struct save_files *files, struct error *err)
{
    AUTO_MANIFEST struct manifest manifest = {.shape = FAKE_SHAPE, .cpu = "Fake CPU"};
    AUTO_EXTENTS struct extent_table memory = {0};
    AUTO_EXTENTS struct extent_table disk = {0};
    AUTO_BUFFER struct buffer encoded = {0};

    buffer_printf(&manifest.state, "registers");
    if (save_memory(vmm, files->memory_writer, &memory, err) < 0 ||
        save_disk(vmm, &disk, err) < 0 ||
        stack_describe(&vmm->memory, &memory, &files->memory_id, &manifest, &manifest.memory, err) <
            0 ||
        stack_describe(&vmm->disk, &disk, &vmm->top_id, &manifest, &manifest.disk, err) < 0)
        return -1;
    if (vmm->before_answer)
        vmm->before_answer(&manifest, files);
    manifest_encode(&manifest, &encoded);
    assert_ok(fd_write_all(files->manifest, encoded.data, encoded.size, err), err);

    stack_push(&vmm->memory, &memory, &files->memory_id, fd_take(&files->memory_reader));
    stack_push(&vmm->disk, &disk, &vmm->top_id, vmm->top_reader);
    memset(vmm->is_dirty, false, sizeof(vmm->is_dirty));
    top_layer_close(&vmm->top);
    top_layer_open(&vmm->top, fd_take(&files->top_writer), FAKE_SHAPE.disk_mib);
    vmm->top_reader = fd_take(&files->top_reader);
    vmm->top_id = files->top_id;
    return 0;
}

struct save_origin fake_origin(const struct fake_vmm *vmm)
{
    return (struct save_origin){.machine = vmm->machine,
                                .base = vmm->base,
                                .parent = vmm->base ? vmm->base->id : (struct id){0},
                                .sandbox = vmm->sandbox,
                                .shape = FAKE_SHAPE,
                                .image_digest = vmm->image_digest,
                                .agent_version = 1};
}

int fake_save(struct fake_vmm *vmm, struct error *err)
{
    AUTO_JSON json_object *details = json_object_new_object();
    struct save_origin origin = fake_origin(vmm);
    struct save_files files;

    json_put_string(details, "made_by", "a fake");
    origin.details = details;
    if (store_begin_save(vmm->store, &vmm->machine, &files, err) < 0)
        return -1;
    if (answer_save(vmm, &files, err) < 0) {
        store_cancel_save(vmm->store, &vmm->machine, &files);
        return -1;
    }

    struct checkpoint *saved = store_finish_save(vmm->store, &origin, &files, err);
    if (!saved)
        return -1;
    checkpoint_release(&vmm->base);
    vmm->base = saved;
    return 0;
}

int fake_put(struct fake_vmm *vmm, bool durable, struct error *err)
{
    AUTO_JSON json_object *details = json_object_new_object();
    struct stored_sandbox sandbox = {vmm->sandbox, vmm->machine, vmm->base, false, details};

    json_put_string(details, "name", "fake");
    return store_sandbox_put(vmm->store, &sandbox, durable, err);
}

int fake_checkpoint(struct fake_vmm *vmm, const char *name, struct error *err)
{
    if (fake_save(vmm, err) < 0 || fake_put(vmm, false, err) < 0)
        return -1;
    return store_keep(vmm->store, vmm->base, name, err);
}

void fake_kill(struct fake_vmm *vmm)
{
    stack_close(&vmm->memory);
    stack_close(&vmm->disk);
    top_layer_close(&vmm->top);
    fd_close(&vmm->top_reader);
    checkpoint_release(&vmm->base);
}

void fake_remove(struct fake_vmm *vmm)
{
    struct error err;

    fake_kill(vmm);
    assert_ok(store_sandbox_delete(vmm->store, &vmm->sandbox, &err), &err);
    store_machine_remove(vmm->store, &vmm->machine);
}

static void assert_starts_with(struct store *store, struct checkpoint *checkpoint, bool disk_only,
                               const struct fake_content *content)
{
    struct fake_vmm vmm;
    struct error err;

    assert_non_null(checkpoint);
    assert_ok(fake_vmm_start(&vmm, store, NULL, checkpoint, disk_only, &err), &err);
    assert_memory_equal(&vmm.content, content, sizeof(*content));
    fake_kill(&vmm);
    store_machine_remove(store, &vmm.machine);
}

void assert_restores(struct store *store, struct checkpoint *checkpoint,
                     const struct fake_content *content)
{
    assert_starts_with(store, checkpoint, false, content);
}

void assert_disk_restores(struct store *store, struct checkpoint *checkpoint,
                          const struct fake_content *content)
{
    struct fake_content disk = *content;

    memset(disk.memory, 0, sizeof(disk.memory));
    assert_starts_with(store, checkpoint, true, &disk);
}
