/*
 * What the daemon and a gateway say to each other.
 *
 * hutch-gateway is started by jail_spawn() with the descriptors below and no arguments. It accepts
 * one connection at a time on its SOCK_SEQPACKET socket, and a new one replaces the old. It takes
 * no stream from the guest until it has been configured. Without a daemon it goes on serving open
 * connections and keeps a bounded number of events; new connections wait a while for the next
 * daemon. When the egress channel closes, it reports its last connections and exits.
 *
 * Messages are packets (base/unix.h). The gateway parses what a guest wrote, so the daemon trusts
 * it no more than a VMM. Numbers here are never reused: a daemon must speak to older gateways.
 */
#pragma once

enum {
    GATEWAY_PROTOCOL_VERSION = 1,
    GATEWAY_MAX_SETTINGS = 8 << 20,
    GATEWAY_MAX_CONNECTIONS = 1024,
};

enum gateway_descriptor {
    GATEWAY_FD_LISTENER = 3,
    GATEWAY_FD_CHANNEL, /* see egress_protocol.h */
};

/*
 * Either side may ask, and puts an ID of its own choice in the request. The other answers with the
 * same ID, by GATEWAY_DONE or GATEWAY_FAILED. The gateway answers in order; the daemon need not.
 */
enum gateway_message {
    GATEWAY_DONE = 1,
    GATEWAY_FAILED = 2, /* has ERROR_CODE and ERROR_MESSAGE */

    /* From the daemon. Answered with VERSION and CONNECTIONS, after every event that came before.
     */
    GATEWAY_STATUS = 3,

    /*
     * From the daemon. Its one descriptor is a memfd with a record of enum gateway_setting, which
     * replaces all settings. By the answer, connections that they do not allow have been cut, and
     * later requests carry the new secrets. If it fails, the old settings stay.
     */
    GATEWAY_CONFIGURE = 4,

    /*
     * From the gateway. Takes HOST and PORT. Answered with a connected stream socket and, if it is
     * known, ADDRESS and ORIGIN, by which later policies are judged. ERROR_DENIED may have RULE.
     */
    GATEWAY_DIAL = 5,

    /* From the gateway. Takes HOST. Answered with CERTIFICATE. */
    GATEWAY_CERTIFY = 6,

    /*
     * From the gateway, with no ID and no answer: one for each connection, when it ends or is
     * refused. A refused HTTP request ends its connection. A refusal is sent before the guest hears
     * of it. Has HOST, PORT, VERDICT, SENT, RECEIVED and DURATION_MS, and may have RULE, REASON,
     * METHOD, PATH, SECRET and DROPPED. One that has only DROPPED reports just that.
     */
    GATEWAY_EVENT = 7,
};

enum gateway_verdict {
    GATEWAY_VERDICT_ALLOWED = 1,
    GATEWAY_VERDICT_DENIED = 2,  /* with neither RULE nor REASON, a rule for HOST would permit it */
    GATEWAY_VERDICT_FAILED = 3,  /* allowed, but not reached, not verified, or past a limit */
    GATEWAY_VERDICT_REVOKED = 4, /* cut by a new policy */
};

/* Strings, unless they say otherwise. */
enum gateway_tag {
    GATEWAY_TAG_ID = 1,         /* number */
    GATEWAY_TAG_ERROR_CODE = 2, /* enum error_code */
    GATEWAY_TAG_ERROR_MESSAGE = 3,
    GATEWAY_TAG_VERSION = 4,      /* number */
    GATEWAY_TAG_CONNECTIONS = 5,  /* number: those that are open */
    GATEWAY_TAG_HOST = 6,         /* the text of a struct egress_host; "" if the guest gave none */
    GATEWAY_TAG_PORT = 7,         /* number */
    GATEWAY_TAG_ADDRESS = 8,      /* the bytes of a struct egress_address */
    GATEWAY_TAG_ORIGIN = 9,       /* enum egress_origin */
    GATEWAY_TAG_CERTIFICATE = 10, /* bytes, from egress_authority_issue() */
    GATEWAY_TAG_VERDICT = 11,     /* enum gateway_verdict */
    GATEWAY_TAG_RULE = 12,        /* the text of the rule that decided */
    GATEWAY_TAG_REASON = 13,      /* for people, where the rule does not say it all */
    GATEWAY_TAG_SENT = 14,        /* number: bytes to the host */
    GATEWAY_TAG_RECEIVED = 15,    /* number: bytes from the host */
    GATEWAY_TAG_DURATION_MS = 16, /* number */
    GATEWAY_TAG_METHOD = 17,
    GATEWAY_TAG_PATH = 18,    /* without the query, and perhaps cut short */
    GATEWAY_TAG_SECRET = 19,  /* the name of a secret that was sent */
    GATEWAY_TAG_DROPPED = 20, /* number: events before this one that were left out */
};

enum gateway_setting {
    GATEWAY_SETTING_POLICY = 1,      /* from egress_policy_encode() */
    GATEWAY_SETTING_SECRET = 2,      /* from egress_secret_encode(); repeats */
    GATEWAY_SETTING_ROOTS = 3,       /* bytes: PEM certificates that vouch for servers; repeats */
    GATEWAY_SETTING_CONNECTIONS = 4, /* number: open at once; by default, the most there can be */
    GATEWAY_SETTING_BYTES_PER_S = 5, /* number: both ways together; by default, no limit */
    GATEWAY_SETTING_EVENTS_PER_S =
        6, /* number: 100 by default, with bursts of ten seconds' worth */
};
