/*
 * What the daemon and a VMM say to each other.
 *
 * hutch-vmm is started by jail_spawn() with the descriptors below and no arguments. It makes its
 * VM, locks itself in, and accepts one connection at a time on its SOCK_SEQPACKET socket. It
 * outlives a connection, so that a restarted daemon can adopt it; a new connection replaces the old
 * one. With no guest yet there is nothing to adopt, and it exits when its connection closes. Its
 * last words go to standard error.
 *
 * Messages are packets (base/unix.h). Each request but VMM_CONNECT and VMM_EGRESS is answered, in
 * order, by VMM_DONE or VMM_FAILED. Numbers here are never reused: a daemon must speak to older
 * VMMs.
 */
#pragma once

enum {
    VMM_PROTOCOL_VERSION = 1
};

enum vmm_descriptor {
    VMM_FD_LISTENER = 3,
    VMM_FD_KVM,
    VMM_FD_CONSOLE, /* an empty file, for format/console.h */
};

enum vmm_message {
    /*
     * Answered with VERSION, STARTED, PAUSED and, once started, MEMORY_USED and DISK_USED. A VMM
     * that is asked before it has a guest takes itself for a spare, and gets ready for one.
     */
    VMM_STATUS = 1,

    /*
     * Boots a kernel. Takes CPUS, CPU_MODEL, MEMORY_MIB, DISK_MIB, IMAGE_DAX, TOP_LAYER and
     * COMMAND_LINE, which is added to the VMM's own. Descriptors: those of enum
     * vmm_start_descriptor, the kernel, the initrd, and then the manifest's layers. The manifest
     * may hold just a disk, or nothing; the disk may be smaller than DISK_MIB.
     */
    VMM_BOOT = 2,

    /*
     * Restores a manifest and runs it. Takes TOP_LAYER. Descriptors: those of enum
     * vmm_start_descriptor, and then the manifest's layers. The guest's vsock connections are reset
     * and its generation id changes. A manifest from another CPU is ERROR_INCOMPATIBLE.
     */
    VMM_RESTORE = 3,

    /*
     * Checkpoints in one pause, and goes on as it was, running or paused, unless PAUSED is set.
     * Takes MEMORY_LAYER and TOP_LAYER, the ids of two new layers. Descriptors: enum
     * vmm_save_descriptor. When it answers, it holds no writable descriptor or mapping of any layer
     * that the manifest names. If it fails, it goes on with the layers that it had.
     * Answered with PAUSE_NS.
     *
     * A template takes two saves. After one with REHEARSE, have the guest do just what a fresh
     * clone will. The next save is then one flat layer, and lists the pages that were touched in
     * between. A restore of it, or of any checkpoint that descends from it, maps those ahead of
     * time.
     */
    VMM_SAVE = 4,

    /* A paused VMM uses no CPU. The guest's clocks go on. Both may be repeated. */
    VMM_PAUSE = 5,
    VMM_RESUME = 6,

    /*
     * Joins the stream socket that comes with it to a new vsock connection to PORT in the guest.
     * Bytes and half-closes pass both ways. If the guest refuses, the socket is closed.
     */
    VMM_CONNECT = 7,

    /*
     * Hands over the egress channel (egress_protocol.h), in place of any earlier one. It may come
     * before the guest does. Without a channel, the guest's own connections are refused.
     */
    VMM_EGRESS = 8,

    VMM_DONE = 100,
    VMM_FAILED = 101, /* CODE and MESSAGE. The VMM exits after a failed boot or restore. */

    /* Not an answer: the guest has stopped for good, and the VMM is about to exit. MESSAGE. */
    VMM_STOPPED = 102,
};

enum vmm_start_descriptor {
    VMM_START_IMAGE,      /* read-only; a file or a block device */
    VMM_START_TOP_WRITER, /* a new, empty file for disk writes (format/top_layer.h) */
    VMM_START_TOP_READER, /* the same file, read-only, for once it is sealed */
    VMM_START_MANIFEST,   /* format/manifest.h, to be read from offset 0 with pread() */
    VMM_START_DESCRIPTORS,
};

enum vmm_save_descriptor {
    VMM_SAVE_MANIFEST, /* an empty memfd */
    VMM_SAVE_MEMORY_WRITER,
    VMM_SAVE_MEMORY_READER,
    VMM_SAVE_TOP_WRITER, /* takes the disk's writes from now on */
    VMM_SAVE_TOP_READER,
    VMM_SAVE_DESCRIPTORS,
};

/* The features that a new guest is shown: all that the host allows, or a level of the x86-64 ABI.
 */
enum vmm_cpu_model {
    VMM_CPU_HOST,
    VMM_CPU_V2,
    VMM_CPU_V3,
    VMM_CPU_V4,
};

/* Numbers, unless noted. */
enum vmm_field {
    VMM_FIELD_VERSION = 1,
    VMM_FIELD_CODE = 2,    /* enum error_code */
    VMM_FIELD_MESSAGE = 3, /* string */
    VMM_FIELD_STARTED = 4,
    VMM_FIELD_PAUSED = 5,
    VMM_FIELD_CPUS = 6,
    VMM_FIELD_MEMORY_MIB = 7,
    VMM_FIELD_DISK_MIB = 8,
    VMM_FIELD_IMAGE_DAX = 9,     /* the image is pmem; otherwise it is a second block device */
    VMM_FIELD_COMMAND_LINE = 10, /* string */
    VMM_FIELD_TOP_LAYER = 11,    /* string: an id */
    VMM_FIELD_MEMORY_LAYER = 12, /* string: an id */
    VMM_FIELD_PORT = 13,
    VMM_FIELD_PAUSE_NS = 14,
    VMM_FIELD_MEMORY_USED = 15, /* bytes of guest memory that are private to this VMM */
    VMM_FIELD_DISK_USED = 16,   /* bytes of the disk that hold data, in all layers */
    VMM_FIELD_REHEARSE = 17,
    VMM_FIELD_CPU_MODEL = 18, /* enum vmm_cpu_model */
};
