/*
 * The routes that api_request_fuzz.c leaves out, since they change the daemon, and the manifests
 * that a pull brings. An input is a request without its Content-Length, a registry's manifest and
 * the content of every blob, with a NUL between them. Each meets one crashed sandbox, "box".
 *
 * Nothing here reaches a network or runs a program. This file defines jail_spawn(), the pull and
 * the push, so the real ones are not linked.
 */
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "broker/registry/errand.h"
#include "config/settings.h"
#include "daemon/api/server.h"
#include "daemon/api/stage_thread.h"
#include "daemon/sources/pools.h"
#include "jail/spawn.h"
#include "testing.h"

enum {
    LONGEST_INPUT = 32 * KIB /* it fits into a socket */
};

static const struct route *const tables[] = {
    sandbox_routes, checkpoint_routes, pool_routes,  network_routes,
    owner_routes,   image_routes,      build_routes, NULL};
static struct bytes manifest;
static struct bytes blob;

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void require(bool condition)
{
    if (!condition)
        abort();
}

int jail_spawn(const struct jail_request *request, pid_t *pid, struct error *err)
{
    (void)request;
    *pid = -1;
    return error_set(err, ERROR_CAPACITY, "the host has no room for another process");
}

/* A digest goes into skopeo's JSON as it is. */
int registry_serve_pull(struct registry_errand *errand, struct error *err)
{
    AUTO_BUFFER struct buffer opening = {0};
    struct wire_field want;

    wire_put_string(&opening, REGISTRY_FIELD_DIGEST, "sha256:0");
    wire_put(&opening, REGISTRY_FIELD_MANIFEST, manifest.data, manifest.size);
    if (stream_write_frame(errand->link, REGISTRY_DONE, buffer_bytes(&opening), err) < 0)
        return -1;
    while (registry_receive(errand->link, &want, err) == 0) {
        require(want.tag == REGISTRY_WANT_CONFIG ||
                reference_is_digest(wire_string(want.value, REGISTRY_FIELD_DIGEST)));
        if (stream_write_frame(errand->link, REGISTRY_DATA, blob, err) < 0 ||
            stream_write_frame(errand->link, REGISTRY_DONE, (struct bytes){0}, err) < 0)
            break;
    }
    return -1;
}

int registry_serve_push(struct registry_errand *errand, struct error *err)
{
    return error_set(err, ERROR_DENIED, "%s takes no pushes", errand->reference.text);
}

static void ship_an_image(struct daemon *daemon)
{
    struct error err;

    memset(daemon->shipped.image_digest, 'a', DIGEST_TEXT_SIZE - 1);
    daemon->shipped.image_config = json_object_new_object();

    AUTO_FREE char *images = alloc_printf("%s/images", stage.share_folder);
    AUTO_FREE char *path = alloc_printf("%s/%s.img", images, daemon->shipped.image_digest);
    require(folder_make(images, 0700, &err) == 0 &&
            file_write(AT_FDCWD, path, bytes_of_string("image"), 0600, &err) == 0);
}

/* The stage's own sandbox could not be removed. With no memory to spare, no guest is started. */
static void set_stage(struct daemon *daemon)
{
    settings_apply_defaults(&stage.config);
    stage.config.limits.memory_reserve_mib = UINT32_MAX;
    stage.config.state_dir = alloc_string(test_folder());
    stage.service.tables = tables;
    daemon->vmm_path = daemon->gateway_path = alloc_string("/dev/null");
    TAILQ_INIT(&daemon->sandboxes);
    TAILQ_INIT(&daemon->pools);
    ship_an_image(daemon);
}

static struct sandbox *crashed_sandbox(struct daemon *daemon)
{
    const struct id id = {"0123456789abcdef0123"};
    const struct sandbox_settings settings = {.name = "box"};
    struct sandbox *sandbox = sandbox_new(daemon, &id, geteuid(), &settings);
    struct error err;

    sandbox->shape = stage.config.shape;
    sandbox->image = image_find(daemon, &(struct caller){.owner = sandbox->owner}, NULL, &err);
    require(sandbox->image && sandbox_move(sandbox, SANDBOX_CRASHED));
    return sandbox;
}

static void clear_stage(struct daemon *daemon, struct sandbox *sandbox)
{
    struct error err;

    sandbox_move(sandbox, SANDBOX_REMOVED);
    while (!TAILQ_EMPTY(&daemon->pools))
        require(pool_remove(TAILQ_FIRST(&daemon->pools), &err) == 0);
    fiber_group_wait(&daemon->chores);
    secrets_free(&daemon->outside.secrets);
    daemon->outside.secrets = (struct secrets){0};
    require(daemon->sandbox_count == 0 && daemon->urgent_jobs == 0);
}

/* Returns what comes before `mark`, and leaves what follows it. */
static struct bytes take_until(struct bytes *rest, const char *mark, size_t mark_size)
{
    const uint8_t *found = memmem(rest->data, rest->size, mark, mark_size);
    struct bytes taken = {rest->data, found ? (size_t)(found - rest->data) : rest->size};
    size_t used = taken.size + (found ? mark_size : 0);

    *rest = (struct bytes){rest->data + used, rest->size - used};
    return taken;
}

static void play(struct bytes input)
{
    struct daemon *daemon = &stage.daemon;
    struct bytes head = take_until(&input, "\r\n\r\n", 4);
    struct bytes body = take_until(&input, "", 1);
    AUTO_BUFFER struct buffer request = {0};

    manifest = take_until(&input, "", 1);
    blob = input;
    if (stage.service.tables != tables)
        set_stage(daemon);
    buffer_append(&request, head.data, head.size);
    buffer_printf(&request, "\r\nContent-Length: %zu\r\n\r\n", body.size);
    buffer_append(&request, body.data, body.size);

    AUTO_SANDBOX struct sandbox *sandbox = crashed_sandbox(daemon);
    stage_check_reply(stage_send_raw(buffer_bytes(&request)));
    fiber_group_wait(&stage.served);
    clear_stage(daemon, sandbox);
    manifest = blob = (struct bytes){0};
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size > 0 && size <= LONGEST_INPUT)
        stage_thread_play(play, (struct bytes){data, size});
    return 0;
}
