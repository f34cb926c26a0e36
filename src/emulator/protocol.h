/*
 * What the outer hutchd and the emulated host's init say to each other.
 *
 * They share one serial port, the link. Each outer process greets the init (greeting.h), and then
 * both run a multiplexer on it (mux.h). A channel's request names one of the services below. The
 * init trusts the outer side; the outer side trusts nothing.
 *
 * An init outlives the hutchd that booted it, so numbers here never change their meaning.
 */
#pragma once

#include "base/macros.h"

/* The emulated host's layout. */
#define INNER_PREFIX "/usr"
#define INNER_DAEMON INNER_PREFIX "/bin/hutchd"
#define INNER_SHARE INNER_PREFIX "/share/hutch"
#define INNER_BUSYBOX "/bin/busybox"
#define INNER_CGROUP "/sys/fs/cgroup/hutch"    /* delegated to the daemon */
#define INNER_BROKER_SOCKET "/run/broker.sock" /* each connection becomes a SERVICE_BROKER */
#define INNER_MODULES "/modules"               /* in the initrd */

enum {
    /* Raise it when an older init will not do. That one is then shut down, and replaced. */
    EMULATOR_VERSION = 3,

    /* The disks are the state, and after it the images, in the order of CONTROL_START's list. */
    EMULATOR_MAX_IMAGES = 20,

    CONTROL_MAX_SIZE = 1 * MIB,
};

/* A channel's request is a record (wire.h) with LINK_SERVICE. */
enum link_service {
    SERVICE_CONTROL = 1, /* the messages below */
    SERVICE_LOG = 2,     /* the inner daemon's standard error */
    SERVICE_API = 3,     /* a connection to the inner daemon; the request has credentials */
    SERVICE_SHELL = 4,   /* docs/emulation.md describes it */
    SERVICE_BROKER = 5,  /* broker/link.h; the only one that the init opens */
};

enum control_message {
    /* From the outer side. */
    CONTROL_ASK_TIME = 1,   /* answered by CONTROL_TIME */
    CONTROL_SHIFT_TIME = 2, /* LINK_TIME_NS, signed */
    CONTROL_OFFER_FILE = 3, /* LINK_PATH, LINK_DIGEST; answered by CONTROL_HAVE or CONTROL_WANT */
    CONTROL_FILE_DATA = 4,  /* raw bytes of a wanted file; none at all end it */
    CONTROL_START = 5,      /* credentials, LINK_CONFIG, LINK_IMAGE... */
    CONTROL_SIGNAL = 6,     /* LINK_SIGNAL, for the inner daemon; with SIGHUP, LINK_CONFIG */
    CONTROL_RETIRE = 7,     /* starts the last daemon again, only to terminate it */

    /* From the init. */
    CONTROL_TIME = 101, /* LINK_TIME_NS */
    CONTROL_HAVE = 102,
    CONTROL_WANT = 103,
    CONTROL_ENDED = 104, /* the last, at any time: LINK_POWERING_OFF, and LINK_FAILURE if any */
};

enum link_field {
    LINK_SERVICE = 1,
    LINK_UID = 2,
    LINK_GID = 3,
    LINK_GROUPS = 4, /* an array of 32-bit ids */
    LINK_TIME_NS = 5,
    LINK_PATH = 6,
    LINK_DIGEST = 7,
    LINK_CONFIG = 8, /* the config file's text */
    LINK_IMAGE = 9,  /* a file name */
    LINK_SIGNAL = 10,
    LINK_POWERING_OFF = 11, /* as soon as the link closes */
    LINK_FAILURE = 12,
};
