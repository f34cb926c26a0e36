#include "host/probe.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <linux/kvm.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/unix.h"

#include <asm/processor-flags.h>

#define KVM_PATH "/dev/kvm"

enum {
    /* A probe is judged by its CPU time, which load does not change. The deadline is a backstop. */
    PROBE_CPU_LIMIT_S = 2,
    PROBE_DEADLINE_MS = 30000,

    /* The guest's memory: its code, a page of data, and tables that map all of it one to one. */
    GUEST_CODE = 0x0000,
    GUEST_DATA = 0x1000,
    GUEST_PML4 = 0x2000,
    GUEST_PDPT = 0x3000,
    GUEST_DIRECTORY = 0x4000,
    GUEST_SIZE = 0x5000,

    MAX_CPUID_ENTRIES = 256,
    PAGE_PRESENT_WRITABLE = 0x03,
    PAGE_LARGE = 0x80,
    EFER_LME = 1 << 8,
    EFER_LMA = 1 << 10,
    SEGMENT_CODE = 11,
    SEGMENT_DATA = 3,
};

/*
 * Some KVMs have no hardware behind them, and interpret ring 0. Linux needs the first two
 * instructions, which that interpreter lacks. The loop takes a CPU, even an emulated one, some
 * milliseconds, and an interpreter many seconds.
 */
static const uint8_t guest_code[] = {
    0xf0, 0x48, 0x0f, 0xc7, 0x0f, /*    lock cmpxchg16b (%rdi) */
    0x66, 0x0f, 0xd4, 0xc0,       /*    paddq %xmm0, %xmm0 */
    0xb9, 0x00, 0x00, 0x40, 0x00, /*    mov $0x400000, %ecx */
    0xff, 0xc9,                   /* 1: dec %ecx */
    0x75, 0xfc,                   /*    jnz 1b */
    0xf4,                         /*    hlt */
};

/* Runs `probe` in a child, which may hang, or change its namespaces, at no cost to the caller. */
static int run_in_child(int (*probe)(struct error *), struct error *err)
{
    AUTO_FD int ours = -1;
    AUTO_FD int theirs = -1;
    struct error verdict = {0};

    if (unix_pair(SOCK_SEQPACKET, &ours, &theirs, err) < 0)
        return -1;

    pid_t child = fork();
    if (child < 0)
        return error_errno(err, "starting a process");
    if (child == 0) {
        setrlimit(RLIMIT_CPU, &(struct rlimit){PROBE_CPU_LIMIT_S, PROBE_CPU_LIMIT_S});
        probe(&verdict);
        _exit(send(theirs, &verdict, sizeof(verdict), MSG_NOSIGNAL) < 0);
    }

    fd_close(&theirs);
    wait_for_fd(ours, POLLIN, clock_deadline(PROBE_DEADLINE_MS));
    if (recv(ours, &verdict, sizeof(verdict), 0) != sizeof(verdict)) {
        error_set(&verdict, ERROR_TIMEOUT, "a small test did not finish in time");
        kill(child, SIGKILL);
    }
    TEMP_FAILURE_RETRY(waitpid(child, NULL, 0));
    if (verdict.code == ERROR_NONE)
        return 0;
    *err = verdict;
    return -1;
}

static void load_guest(uint8_t *memory)
{
    const uint64_t pml4 = GUEST_PDPT | PAGE_PRESENT_WRITABLE;
    const uint64_t pdpt = GUEST_DIRECTORY | PAGE_PRESENT_WRITABLE;
    const uint64_t directory = PAGE_LARGE | PAGE_PRESENT_WRITABLE;

    memcpy(memory + GUEST_CODE, guest_code, sizeof(guest_code));
    memcpy(memory + GUEST_PML4, &pml4, sizeof(pml4));
    memcpy(memory + GUEST_PDPT, &pdpt, sizeof(pdpt));
    memcpy(memory + GUEST_DIRECTORY, &directory, sizeof(directory));
}

/* KVM may refuse a mode that the CPU does not claim to have. */
static int offer_features(int kvm, int vcpu)
{
    union {
        struct kvm_cpuid2 table;
        uint8_t
            space[sizeof(struct kvm_cpuid2) + MAX_CPUID_ENTRIES * sizeof(struct kvm_cpuid_entry2)];
    } cpuid = {.table.nent = MAX_CPUID_ENTRIES};

    if (ioctl(kvm, KVM_GET_SUPPORTED_CPUID, &cpuid) < 0)
        return -1;
    return ioctl(vcpu, KVM_SET_CPUID2, &cpuid);
}

static int enter_long_mode(int vcpu)
{
    const struct kvm_segment flat = {.limit = UINT32_MAX, .present = 1, .s = 1, .g = 1};
    struct kvm_regs regs = {.rip = GUEST_CODE, .rdi = GUEST_DATA, .rflags = X86_EFLAGS_FIXED};
    struct kvm_sregs sregs;

    if (ioctl(vcpu, KVM_GET_SREGS, &sregs) < 0)
        return -1;
    sregs.cs = sregs.ds = flat;
    sregs.cs.selector = 1 << 3;
    sregs.cs.type = SEGMENT_CODE;
    sregs.cs.l = 1;
    sregs.ds.selector = 2 << 3;
    sregs.ds.type = SEGMENT_DATA;
    sregs.ds.db = 1;
    sregs.es = sregs.fs = sregs.gs = sregs.ss = sregs.ds;
    sregs.cr0 = X86_CR0_PE | X86_CR0_MP | X86_CR0_ET | X86_CR0_NE | X86_CR0_PG;
    sregs.cr3 = GUEST_PML4;
    sregs.cr4 = X86_CR4_PAE | X86_CR4_OSFXSR;
    sregs.efer = EFER_LME | EFER_LMA;
    return ioctl(vcpu, KVM_SET_SREGS, &sregs) < 0 ? -1 : ioctl(vcpu, KVM_SET_REGS, &regs);
}

/* The child's exit releases all that this takes. */
static int run_tiny_guest(struct error *err)
{
    int kvm = open(KVM_PATH, O_RDWR | O_CLOEXEC);
    int vm = (int)TEMP_FAILURE_RETRY(ioctl(kvm, KVM_CREATE_VM, 0));

    if (vm < 0)
        return error_errno(err, "creating a virtual machine");

    uint8_t *memory =
        mmap(NULL, GUEST_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    struct kvm_userspace_memory_region slot = {.memory_size = GUEST_SIZE,
                                               .userspace_addr = (uintptr_t)memory};
    if (memory == MAP_FAILED || ioctl(vm, KVM_SET_USER_MEMORY_REGION, &slot) < 0)
        return error_errno(err, "giving a virtual machine memory");
    load_guest(memory);

    int vcpu = ioctl(vm, KVM_CREATE_VCPU, 0);
    if (vcpu < 0 || offer_features(kvm, vcpu) < 0 || enter_long_mode(vcpu) < 0)
        return error_errno(err, "setting up a virtual CPU");

    const struct kvm_run *run = mmap(NULL, sizeof(*run), PROT_READ, MAP_SHARED, vcpu, 0);
    if (run == MAP_FAILED || TEMP_FAILURE_RETRY(ioctl(vcpu, KVM_RUN, 0)) < 0)
        return error_errno(err, "running a test guest");
    if (run->exit_reason != KVM_EXIT_HLT)
        return error_set(err, ERROR_INCOMPATIBLE,
                         "a test guest stopped early, with KVM exit reason %u", run->exit_reason);
    return 0;
}

static int explain_refusal(int cause, struct error *err)
{
    const mode_t group_access = S_IRGRP | S_IWGRP;
    struct stat device;

    if (cause == EPERM || stat(KVM_PATH, &device) < 0)
        return error_set(err, ERROR_DENIED,
                         "a container or a security policy keeps this process from " KVM_PATH
                         "; pass the device in, as with \"docker run --device " KVM_PATH "\"");

    const struct group *group = getgrgid(device.st_gid);
    if (group && device.st_gid != 0 && (device.st_mode & group_access) == group_access)
        return error_set(
            err, ERROR_DENIED,
            "this user may not use " KVM_PATH "; run \"sudo usermod -aG %s $USER\" "
            "and log in again, or until the next boot \"sudo setfacl -m u:%u:rw " KVM_PATH "\"",
            group->gr_name, geteuid());
    return error_set(err, ERROR_DENIED,
                     "this user may not use " KVM_PATH "; run \"sudo setfacl -m u:%u:rw " KVM_PATH
                     "\", or for good give the device to the kvm group with a udev rule, and join "
                     "that group",
                     geteuid());
}

int probe_kvm(struct error *err)
{
    AUTO_FD int kvm = open(KVM_PATH, O_RDWR | O_CLOEXEC);

    if (kvm < 0 && (errno == EACCES || errno == EPERM))
        return explain_refusal(errno, err);
    if (kvm < 0 && (errno == ENOENT || errno == ENODEV || errno == ENXIO))
        return error_set(err, ERROR_NOT_FOUND,
                         "this host has no " KVM_PATH "; turn on virtualisation in its firmware "
                         "and load kvm_intel or kvm_amd, or turn on nested virtualisation if it "
                         "is a VM, or pass the device in if it is a container");
    if (kvm < 0)
        return error_errno(err, "opening " KVM_PATH);

    struct error cause;
    if (run_in_child(run_tiny_guest, &cause) < 0)
        return error_set(err, ERROR_INCOMPATIBLE,
                         KVM_PATH " opens but cannot run Linux (%s); use a host with Intel VT-x or "
                                  "AMD-V that no other hypervisor holds, or a VM with nested "
                                  "virtualisation",
                         cause.message);
    return 0;
}

/* AppArmor's restriction lets the namespaces be made, and refuses what is then done in them. */
static int enter_namespaces(struct error *err)
{
    if (unshare(CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWNET | CLONE_NEWIPC) < 0)
        return error_errno(err, "unshare");
    if (mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0)
        return error_errno(err, "mount");
    return 0;
}

static const char *namespace_remedy(void)
{
    static const struct {
        const char *setting;
        const char *blocking;
        const char *remedy;
    } switches[] = {
        {"/proc/sys/kernel/apparmor_restrict_unprivileged_userns", "1\n",
         "give hutchd an AppArmor profile that allows them, or run \"sudo sysctl "
         "kernel.apparmor_restrict_unprivileged_userns=0\""},
        {"/proc/sys/kernel/unprivileged_userns_clone", "0\n",
         "run \"sudo sysctl kernel.unprivileged_userns_clone=1\""},
        {"/proc/sys/user/max_user_namespaces", "0\n",
         "run \"sudo sysctl user.max_user_namespaces=16384\""},
    };

    for (size_t i = 0; i < ARRAY_SIZE(switches); i++) {
        AUTO_BUFFER struct buffer value = {0};
        struct error ignored;

        if (file_read(AT_FDCWD, switches[i].setting, KIB, &value, &ignored) == 0 &&
            strcmp(buffer_string(&value), switches[i].blocking) == 0)
            return switches[i].remedy;
    }
    return "in a container, allow them in its seccomp and AppArmor profiles";
}

int probe_namespaces(struct error *err)
{
    struct error cause;

    if (run_in_child(enter_namespaces, &cause) < 0)
        return error_set(err, ERROR_DENIED,
                         "user namespaces are blocked (%s); %s, or accept a weaker jail with "
                         "\"jail = seccomp-only\" under [daemon] in the config file",
                         cause.message, namespace_remedy());
    return 0;
}
