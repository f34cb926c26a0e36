#include "daemon/network/outside.h"

#include <fcntl.h>
#include <sys/socket.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/unix.h"
#include "broker/link.h"
#include "broker/operator.h"
#include "daemon/daemon.h"
#include "daemon/network/private.h"
#include "emulator/protocol.h"

#define PRIVATE_FOLDER "secrets"
#define AUTHORITY_FILE "authority.pem"

enum {
    LARGEST_AUTHORITY = 64 * KIB
};

void outside_open(struct outside *outside, const struct config *config)
{
    AUTO_FREE char *folder = alloc_printf("%s/" PRIVATE_FOLDER, config->state_dir);

    outside->config = config;
    secrets_load(&outside->secrets, config->store_secrets ? folder : NULL);
}

int outside_dial(const struct outside *outside, struct dial *dial, struct error *err)
{
    if (!outside->config->inside_emulator)
        return broker_dial(&outside->config->network, dial, err);

    int fd = unix_connect(INNER_BROKER_SOCKET, SOCK_STREAM, err);
    return fd < 0 ? -1 : broker_link_dial(fd, dial, err);
}

int outside_judge(const struct outside *outside, struct bytes question, struct error *err)
{
    if (!outside->config->inside_emulator)
        return broker_judge(&outside->config->users.policy, question, err);

    int fd = unix_connect(INNER_BROKER_SOCKET, SOCK_STREAM, err);
    return fd < 0 ? -1 : broker_link_judge(fd, question, err);
}

int outside_audit(const struct outside *outside, struct bytes lines, struct error *err)
{
    if (!outside->config->inside_emulator)
        return broker_audit(&outside->config->users.audit, lines, err);

    int fd = unix_connect(INNER_BROKER_SOCKET, SOCK_STREAM, err);
    return fd < 0 ? -1 : broker_link_audit(fd, lines, err);
}

int outside_find_account(const char *text, owner_id *owner, struct error *err)
{
    int fd = unix_connect(INNER_BROKER_SOCKET, SOCK_STREAM, err);

    return fd < 0 ? -1 : broker_link_find_account(fd, text, owner, err);
}

struct local_call {
    const struct config *config;
    int fd;
};

static void serve_locally(void *argument)
{
    AUTO_FREE struct local_call *call = argument;

    broker_serve(call->config, call->fd);
}

int outside_reach_registry(const struct outside *outside, struct error *err)
{
    AUTO_FREE struct local_call *call = NEW(struct local_call);
    int fd = -1;

    call->config = outside->config;
    if (outside->config->inside_emulator)
        fd = unix_connect(INNER_BROKER_SOCKET, SOCK_STREAM, err);
    else if (unix_pair(SOCK_STREAM, &fd, &call->fd, err) == 0)
        fiber_spawn(serve_locally, TAKE(call));
    return fd < 0 ? -1 : broker_link_reach_registry(fd, err);
}

static int read_cas(const struct config *config, struct cas *cas, struct error *err)
{
    if (!config->inside_emulator)
        return broker_read_cas(&config->network, cas, err);

    int fd = unix_connect(INNER_BROKER_SOCKET, SOCK_STREAM, err);
    return fd < 0 ? -1 : broker_link_read_cas(fd, cas, err);
}

const struct cas *outside_cas(struct outside *outside, struct error *err)
{
    FIBER_LOCKED(&outside->loading);

    if (!outside->has_cas && read_cas(outside->config, &outside->cas, err) < 0) {
        broker_free_cas(&outside->cas);
        return NULL;
    }
    outside->has_cas = true;
    return &outside->cas;
}

static int read_or_make_authority(const char *folder, const char *path, struct buffer *stored,
                                  struct error *err)
{
    if (!folder)
        return egress_authority_generate(stored, err);
    if (file_read(AT_FDCWD, path, LARGEST_AUTHORITY, stored, err) == 0)
        return 0;
    if (err->code != ERROR_NOT_FOUND || egress_authority_generate(stored, err) < 0)
        return -1;
    return private_file_set(folder, AUTHORITY_FILE, &(struct bytes){stored->data, stored->size},
                            err);
}

const struct egress_authority *outside_authority(struct outside *outside, struct error *err)
{
    FIBER_LOCKED(&outside->loading);
    const char *folder = outside->secrets.folder;
    AUTO_FREE char *path = alloc_printf("%s/" AUTHORITY_FILE, folder ? folder : PRIVATE_FOLDER);
    AUTO_BUFFER struct buffer stored = {0};

    if (outside->authority)
        return outside->authority;
    if (read_or_make_authority(folder, path, &stored, err) < 0)
        return NULL;
    outside->authority = egress_authority_load(buffer_bytes(&stored), err);
    if (!outside->authority)
        error_wrap(err, "%s cannot be used; remove it, and a new one is made", path);
    return outside->authority;
}

struct grant_scope outside_scope(const struct outside *outside, owner_id owner)
{
    return (struct grant_scope){
        .config = &outside->config->network,
        .secrets = &outside->secrets,
        .owner = owner,
        .by_operator = owner_is_operator(owner),
        .ceiling =
            users_config_quota(&outside->config->users, owner, owner_is_operator(owner)).ceiling,
    };
}
