/*
 * What tells one clone from another: entropy, the clock, the host name and the boot id. This is on
 * the path of every create, so the files are mounted and opened at boot, and only rewritten here.
 */
#include <fcntl.h>
#include <limits.h>
#include <linux/random.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <time.h>
#include <unistd.h>

#include "agent/cells/cells.h"
#include "agent/network/outbound.h"
#include "agent/system/system.h"
#include "base/fd.h"
#include "base/id.h"
#include "base/text.h"

#define FIRST_HOST_NAME "sandbox"
#define HOST_LINE "127.0.1.1\t%s\n"
#define FIRST_HOSTS "127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n"
#define RESOLVER "nameserver " OUTBOUND_OWN_IPV4 "\n"
#define HOST_NAME_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_."

enum {
    MOST_ENTROPY = 256,
    HOST_LINE_SIZE = sizeof(HOST_LINE) + HOST_NAME_MAX,
    LARGEST_HOSTS = 16 * MIB,
    UUID_SIZE = 16,
    CLOCK_TOLERANCE_MS = 250,
};

static struct {
    pthread_mutex_t lock;
    int random_fd;
    int hosts_fd;
    int host_name_fd;
    int boot_id_fd;
    char host_line[HOST_LINE_SIZE]; /* as last written to /etc/hosts */
} identity = {.lock = PTHREAD_MUTEX_INITIALIZER};

/* The second call makes it count at once, in every CPU's batch and in the vDSO. */
static int reseed(struct bytes entropy, struct error *err)
{
    int size = (int)MIN(entropy.size, MOST_ENTROPY);
    struct {
        int bits;
        int size;
        uint8_t data[MOST_ENTROPY];
    } pool = {.bits = size * CHAR_BIT, .size = size}; /* struct rand_pool_info */

    memcpy(pool.data, entropy.data, (size_t)size);
    if (ioctl(identity.random_fd, RNDADDENTROPY, &pool) < 0 ||
        ioctl(identity.random_fd, RNDRESEEDCRNG) < 0)
        return error_errno(err, "reseeding the kernel");
    cells_reseed();
    return 0;
}

/* A correction arrives late, and must not turn back a clock that is right. */
static bool clock_is_near(uint64_t now_ns)
{
    return llabs((int64_t)(now_ns / NS_PER_MS) - clock_wall_ms()) <= CLOCK_TOLERANCE_MS;
}

static int set_clock(uint64_t now_ns, struct error *err)
{
    const uint64_t ns_per_s = NS_PER_MS * MS_PER_S;
    struct timespec now = {(time_t)(now_ns / ns_per_s), (long)(now_ns % ns_per_s)};

    return clock_settime(CLOCK_REALTIME, &now) < 0 ? error_errno(err, "setting the clock") : 0;
}

static int rewrite(int fd, struct bytes content, struct error *err)
{
    if (fd_pwrite_all(fd, content.data, content.size, 0, err) < 0)
        return -1;
    return ftruncate(fd, (off_t)content.size) < 0 ? error_errno(err, "truncating a file") : 0;
}

/* Only our own line changes, so what the user has added carries on in a fork. */
static int rewrite_hosts(const char *name, struct error *err)
{
    AUTO_BUFFER struct buffer hosts = {0};
    off_t size = lseek(identity.hosts_fd, 0, SEEK_END);

    if (size < 0 || size > LARGEST_HOSTS)
        return 0;
    if (fd_pread_all(identity.hosts_fd, buffer_reserve(&hosts, (size_t)size), (size_t)size, 0,
                     err) < 0)
        return -1;
    hosts.size = (size_t)size;

    size_t length = strlen(identity.host_line);
    uint8_t *old = memmem(hosts.data, hosts.size, identity.host_line, length);
    if (old) {
        hosts.size -= length;
        memmove(old, old + length, hosts.size - (size_t)(old - hosts.data));
    }
    if (hosts.size > 0 && hosts.data[hosts.size - 1] != '\n')
        buffer_append(&hosts, "\n", 1);
    snprintf(identity.host_line, sizeof(identity.host_line), HOST_LINE, name);
    buffer_append(&hosts, identity.host_line, strlen(identity.host_line));
    return rewrite(identity.hosts_fd, buffer_bytes(&hosts), err);
}

static int renew_boot_id(struct error *err)
{
    uint8_t uuid[UUID_SIZE];
    char hex[2 * UUID_SIZE + 1];
    char text[sizeof(hex) + sizeof("----\n")];

    random_fill(uuid, sizeof(uuid));
    uuid[6] = (uuid[6] & 0x0f) | 0x40; /* version and variant: RFC 9562, section 5.4 */
    uuid[8] = (uuid[8] & 0x3f) | 0x80;
    text_hex(hex, (struct bytes){uuid, sizeof(uuid)});
    snprintf(text, sizeof(text), "%.8s-%.4s-%.4s-%.4s-%.12s\n", hex, hex + 8, hex + 12, hex + 16,
             hex + 20);
    return fd_pwrite_all(identity.boot_id_fd, text, strlen(text), 0, err);
}

static int rename_host(const char *name, struct error *err)
{
    size_t length = strlen(name);
    char line[HOST_NAME_MAX + sizeof("\n")];

    if (length == 0 || length > HOST_NAME_MAX || strspn(name, HOST_NAME_LETTERS) != length)
        return error_set(err, ERROR_INVALID, "\"%s\" cannot be a host name", name);
    if (sethostname(name, length) < 0)
        return error_errno(err, "setting the host name");
    snprintf(line, sizeof(line), "%s\n", name);
    if (rewrite(identity.host_name_fd, bytes_of_string(line), err) < 0 ||
        rewrite_hosts(name, err) < 0 || renew_boot_id(err) < 0)
        return error_wrap(err, "renaming the host");
    return 0;
}

int serve_wake(struct exchange *exchange, struct error *err)
{
    struct bytes entropy = wire_bytes(exchange->request, AGENT_FIELD_ENTROPY);
    uint64_t now_ns = exchange_number(exchange, AGENT_FIELD_NOW_NS);
    const char *name = exchange_string(exchange, AGENT_FIELD_HOST_NAME);
    bool sets_clock = now_ns > 0 && (entropy.size > 0 || !clock_is_near(now_ns));

    wire_put_u64(&exchange->answer, AGENT_FIELD_VERSION, AGENT_PROTOCOL_VERSION);
    if ((sets_clock && set_clock(now_ns, err) < 0) ||
        (entropy.size > 0 && reseed(entropy, err) < 0))
        return -1;
    if (!name)
        return 0;
    pthread_mutex_lock(&identity.lock);

    int result = rename_host(name, err);
    pthread_mutex_unlock(&identity.lock);
    return result;
}

static int create_file(const char *path, const char *content, int *fd, struct error *err)
{
    if (file_write(AT_FDCWD, path, bytes_of_string(content), 0644, err) < 0)
        return -1;
    return system_open(path, O_RDWR, fd, err);
}

int system_create_identity(struct error *err)
{
    if (system_open("/dev/urandom", O_RDONLY, &identity.random_fd, err) < 0 ||
        folder_make("/identity", 0755, err) < 0 ||
        file_write(AT_FDCWD, "/identity/resolv.conf", bytes_of_string(RESOLVER), 0644, err) < 0 ||
        create_file("/identity/hosts", FIRST_HOSTS, &identity.hosts_fd, err) < 0 ||
        create_file("/identity/hostname", "", &identity.host_name_fd, err) < 0 ||
        create_file("/identity/boot_id", "", &identity.boot_id_fd, err) < 0)
        return -1;
    return rename_host(FIRST_HOST_NAME, err);
}
