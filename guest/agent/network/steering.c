/*
 * Hands new TCP connections, to whatever port, to one listener, with a socket-lookup BPF program
 * (Documentation/bpf/prog_sk_lookup.rst in the kernel). That needs no module, and rewrites no
 * packet, so getsockname() gives the address that was dialled.
 *
 * The program cannot ask whether an address is the guest's own. It leaves alone 127.0.0.0/8, and
 * any destination in the same /16 or /64 as the source, which covers a container and its bridge.
 */
#include <fcntl.h>
#include <linux/bpf.h>
#include <netinet/in.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "agent/network/outbound.h"
#include "base/fd.h"

/* Registers. Calls take R1 to R5 and return R0; R6 and R7 survive them. */
enum {
    R0 = BPF_REG_0,
    R1 = BPF_REG_1,
    R2 = BPF_REG_2,
    R3 = BPF_REG_3,
    CONTEXT = BPF_REG_6,
    LISTENER = BPF_REG_7,
    FRAME = BPF_REG_10,
};

/* The indexes of the instructions that are jumped to. */
enum {
    IPV6 = 13,
    STEER = 19,
    PASS = 33,
};

#define INSTRUCTION(code, target, source, offset, value)                                           \
    {                                                                                              \
        code, target, source, offset, value                                                        \
    }
#define COPY(target, source) INSTRUCTION(BPF_ALU64 | BPF_MOV | BPF_X, target, source, 0, 0)
#define COMPUTE(operation, target, value) INSTRUCTION(BPF_ALU64 | (operation), target, 0, 0, value)
#define XOR(target, source) INSTRUCTION(BPF_ALU64 | BPF_XOR | BPF_X, target, source, 0, 0)
#define LOAD(target, field)                                                                        \
    INSTRUCTION(BPF_LDX | BPF_MEM | BPF_W, target, CONTEXT, offsetof(struct bpf_sk_lookup, field), \
                0)
#define CALL(helper) INSTRUCTION(BPF_JMP | BPF_CALL, 0, 0, 0, BPF_FUNC_##helper)

/* These name their own index, since a jump is relative. */
#define JUMP(at, test, left, value, to)                                                            \
    [at] = INSTRUCTION(BPF_JMP | (test), left, 0, (to) - (at)-1, value)
#define COMPARE(at, test, to) [at] = INSTRUCTION(BPF_JMP | (test) | BPF_X, R1, R2, (to) - (at)-1, 0)

/* Addresses are in network order, so on x86 their first bytes are a register's lowest. */
enum {
    FIRST_BYTE = 0xff,
    FIRST_TWO_BYTES = 0xffff,
    KEY_OFFSET = -(int)sizeof(uint32_t),
};

static int call_bpf(enum bpf_cmd command, union bpf_attr *attributes)
{
    return (int)syscall(SYS_bpf, command, attributes, sizeof(*attributes));
}

static int load_program(int map_fd)
{
    const struct bpf_insn program[] = {
        COPY(CONTEXT, R1),
        LOAD(R1, protocol),
        JUMP(2, BPF_JNE, R1, IPPROTO_TCP, PASS),
        LOAD(R1, family),
        JUMP(4, BPF_JNE, R1, AF_INET, IPV6),

        LOAD(R1, local_ip4),
        LOAD(R2, remote_ip4),
        XOR(R2, R1),
        COMPUTE(BPF_AND, R2, FIRST_TWO_BYTES),
        JUMP(9, BPF_JEQ, R2, 0, PASS),
        COMPUTE(BPF_AND, R1, FIRST_BYTE),
        JUMP(11, BPF_JEQ, R1, IN_LOOPBACKNET, PASS),
        JUMP(12, BPF_JA, 0, 0, STEER),

        [IPV6] = LOAD(R1, local_ip6[0]),
        LOAD(R2, remote_ip6[0]),
        COMPARE(15, BPF_JNE, STEER),
        LOAD(R1, local_ip6[1]),
        LOAD(R2, remote_ip6[1]),
        COMPARE(18, BPF_JEQ, PASS),

        [STEER] = INSTRUCTION(BPF_ST | BPF_MEM | BPF_W, FRAME, 0, KEY_OFFSET, 0),
        INSTRUCTION(BPF_LD | BPF_DW, R1, BPF_PSEUDO_MAP_FD, 0, map_fd),
        INSTRUCTION(0, 0, 0, 0, 0), /* the upper half of that */
        COPY(R2, FRAME),
        COMPUTE(BPF_ADD, R2, KEY_OFFSET),
        CALL(map_lookup_elem),
        JUMP(25, BPF_JEQ, R0, 0, PASS),
        COPY(LISTENER, R0),
        COPY(R1, CONTEXT),
        COPY(R2, LISTENER),
        COMPUTE(BPF_MOV, R3, 0),
        CALL(sk_assign),
        COPY(R1, LISTENER),
        CALL(sk_release),

        [PASS] = COMPUTE(BPF_MOV, R0, SK_PASS),
        INSTRUCTION(BPF_JMP | BPF_EXIT, 0, 0, 0, 0),
    };
    union bpf_attr load = {
        .prog_type = BPF_PROG_TYPE_SK_LOOKUP,
        .expected_attach_type = BPF_SK_LOOKUP,
        .insns = (uintptr_t)program,
        .insn_cnt = ARRAY_SIZE(program),
        .license = (uintptr_t) "Apache-2.0",
    };

    return call_bpf(BPF_PROG_LOAD, &load);
}

static int make_map(int listener)
{
    const uint32_t key = 0;
    const uint64_t value = (uint64_t)listener;
    union bpf_attr create = {
        .map_type = BPF_MAP_TYPE_SOCKMAP,
        .key_size = sizeof(key),
        .value_size = sizeof(value),
        .max_entries = 1,
    };
    AUTO_FD int fd = call_bpf(BPF_MAP_CREATE, &create);
    union bpf_attr update = {
        .map_fd = (uint32_t)fd, .key = (uintptr_t)&key, .value = (uintptr_t)&value};

    return fd < 0 || call_bpf(BPF_MAP_UPDATE_ELEM, &update) < 0 ? -1 : fd_take(&fd);
}

/* The program stays attached while the link's descriptor is open, which is for good. */
int outbound_steer_to(int listener, struct error *err)
{
    AUTO_FD int namespace_fd = open("/proc/thread-self/ns/net", O_RDONLY | O_CLOEXEC);
    AUTO_FD int map_fd = namespace_fd < 0 ? -1 : make_map(listener);
    AUTO_FD int program_fd = map_fd < 0 ? -1 : load_program(map_fd);
    union bpf_attr link = {.link_create = {.prog_fd = (uint32_t)program_fd,
                                           .target_fd = (uint32_t)namespace_fd,
                                           .attach_type = BPF_SK_LOOKUP}};

    if (program_fd < 0 || call_bpf(BPF_LINK_CREATE, &link) < 0)
        return error_errno(err, "installing the program that steers outbound connections");
    return 0;
}
