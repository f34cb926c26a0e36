/* The daemon's settings: built-in defaults, under a config file, under the command line's flags. */
#pragma once

#include "base/log.h"
#include "config/network.h"
#include "config/users.h"
#include "format/manifest.h"

enum {
    CONFIG_MAX_POOLS = 32,
    CONFIG_MAX_POOL_SIZE = 256
};

enum accel {
    ACCEL_KVM,
    ACCEL_EMULATE,
    ACCEL_AUTO
};
enum jail_mode {
    JAIL_FULL,
    JAIL_SECCOMP_ONLY
};

/* [pool NAME]. Sizes of 0 are the defaults, or the checkpoint's. */
struct pool_config {
    char *name;
    char *image;
    char *checkpoint;
    struct shape shape;
    uint32_t size;
};

struct config {
    char *path;         /* of the file that was read, if any */
    struct buffer text; /* its content, for the daemon inside the emulated host */

    /* [daemon] */
    char *state_dir;
    char *socket_path;
    enum accel accel;
    enum jail_mode jail;
    enum log_level log_level;
    uint32_t event_retention_s; /* 1 day */

    /* [defaults]. Times of 0 mean never. */
    struct shape shape;        /* 1 vCPU, 512 MiB, 8192 MiB */
    uint32_t pool_size;        /* 2: warm sandboxes of the default image and shape */
    uint32_t exec_timeout_s;   /* 0 */
    uint32_t idle_pause_s;     /* 0 */
    uint32_t idle_hibernate_s; /* 0 */

    /* [limits] */
    uint32_t max_sandboxes; /* 4096 */

    struct network_config network;
    struct users_config users;

    /* [emulator] */
    uint32_t emulator_memory_mib; /* 0: chosen from the host's */
    uint32_t emulator_disk_mib;   /* 64 GiB, sparse */
    bool emulator_shell;

    struct pool_config *pools;
    size_t pool_count;

    /* Set for the daemon that runs inside the emulated host. */
    bool inside_emulator;
    char *share_dir;
};

/*
 * Reads hutchd's arguments and its config file. Exits after --help, --version and --check. Paths
 * come out absolute. No folder is made.
 */
int config_load(struct config *config, int argc, char **argv, struct error *err);
void config_free(struct config *config);
