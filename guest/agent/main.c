/* hutch-agent: the init of every guest. It boots the machine, and then serves the daemon. */
#include <fcntl.h>
#include <linux/magic.h>
#include <malloc.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/reboot.h>
#include <sys/socket.h>
#include <sys/vfs.h>
#include <termios.h>
#include <unistd.h>

#include <linux/vm_sockets.h>

#include "agent/dispatch.h"
#include "agent/network/outbound.h"
#include "agent/process/process.h"
#include "agent/process/scope.h"
#include "agent/system/system.h"
#include "base/fd.h"
#include "hutch/egress_protocol.h"

enum {
    DESCRIPTOR_TABLE_SIZE = 512,
    VSOCK_CONNECT_TIMEOUT_S = 30, /* the kernel's 2 s is too little for a busy host */
};

static const struct dispatch_route machine_routes[] = {
    {serve_wake, AGENT_WAKE, 0},
    {serve_sync, AGENT_SYNC, 0},
    {serve_stats, AGENT_STATS, 0},
    {0},
};

/* Anywhere else, even as the init of a container, booting would format somebody's disk. */
static bool is_init_of_a_guest(void)
{
    struct statfs root;

    return getpid() == 1 && statfs("/", &root) == 0 &&
           (root.f_type == TMPFS_MAGIC || root.f_type == RAMFS_MAGIC) &&
           access("/modules/order", F_OK) == 0 && access("/proc/self", F_OK) < 0;
}

__attribute__((noreturn)) static void power_off(const struct error *cause)
{
    fprintf(stderr, "hutch-agent: cannot boot: %s\n", cause->message);
    tcdrain(STDERR_FILENO);
    reboot(RB_POWER_OFF);
    exit(EXIT_FAILURE);
}

static int listen_on_vsock(struct error *err)
{
    struct sockaddr_vm address = {
        .svm_family = AF_VSOCK, .svm_cid = VMADDR_CID_ANY, .svm_port = AGENT_PORT};
    AUTO_FD int fd = socket(AF_VSOCK, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

    if (fd < 0 || bind(fd, (struct sockaddr *)&address, sizeof(address)) < 0 ||
        listen(fd, SOMAXCONN) < 0)
        return error_errno(err, "listening on vsock");
    return fd_take(&fd);
}

static int dial_gateway(void)
{
    const struct timeval timeout = {.tv_sec = VSOCK_CONNECT_TIMEOUT_S};
    const struct sockaddr_vm address = {
        .svm_family = AF_VSOCK, .svm_cid = VMADDR_CID_HOST, .svm_port = EGRESS_VSOCK_PORT};
    AUTO_FD int fd = socket(AF_VSOCK, SOCK_STREAM | SOCK_CLOEXEC, 0);

    if (fd < 0 ||
        setsockopt(fd, AF_VSOCK, SO_VM_SOCKETS_CONNECT_TIMEOUT, &timeout, sizeof(timeout)) < 0 ||
        connect(fd, (const struct sockaddr *)&address, sizeof(address)) < 0)
        return -1;
    return fd_take(&fd);
}

static void *enter_workload(void *err)
{
    int listener;

    if (system_enter_workload(err) < 0 || scope_make_spares(err) < 0 ||
        (listener = listen_on_vsock(err)) < 0 || dispatch_start(listener, machine_routes, err) < 0)
        power_off(err);
    return NULL;
}

static void prepare_for_threads(void)
{
    /* Growing a table that threads share waits for RCU. */
    close(fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, DESCRIPTOR_TABLE_SIZE - 1));

    /* One heap means fewer pages for each clone to copy. */
    mallopt(M_ARENA_MAX, 1);
}

/* The kernel runs "/init -q -- ALIAS", in the initrd: see kernel/module/kmod.c. */
static bool is_run_as_modprobe(int argc, char **argv)
{
    return argc == 4 && strcmp(argv[1], "-q") == 0 && strcmp(argv[2], "--") == 0;
}

int main(int argc, char **argv)
{
    struct error err;
    pthread_t thread;

    if (is_run_as_modprobe(argc, argv))
        return system_load_module_for(argv[3], &err) < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
    if (!is_init_of_a_guest()) {
        fputs("hutch-agent runs only as the init of a Hutch guest\n", stderr);
        return EXIT_FAILURE;
    }
    if (system_mount_kernel_filesystems(&err) < 0 || system_load_modules(&err) < 0 ||
        system_mount_storage(&err) < 0 || system_create_identity(&err) < 0 ||
        system_limit_workload(&err) < 0 || supervisor_init(&err) < 0)
        power_off(&err);

    prepare_for_threads();
    if (outbound_start(dial_gateway, &err) < 0)
        power_off(&err);
    if (pthread_create(&thread, NULL, enter_workload, &err) != 0) {
        error_set(&err, ERROR_CAPACITY, "there is no room for a thread");
        power_off(&err);
    }
    pthread_join(thread, NULL);
    supervisor_run();
}
