#include "vmm/confine.h"

#include <fcntl.h>
#include <linux/fs.h>
#include <linux/kvm.h>
#include <linux/userfaultfd.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include "base/alloc.h"
#include "jail/enter.h"
#include "vmm/devices/devices.h"
#include "vmm/snapshot/working_set.h"

enum {
    MAX_FILES = 2048
};

#define ALLOW_IOCTL(request) JAIL_ALLOW_IF(ioctl, 1, request)

static const struct jail_rule RULES[] = {
    /* The control socket */
    JAIL_ALLOW(poll),
    JAIL_ALLOW(accept4),
    JAIL_ALLOW(recvmsg),
    JAIL_ALLOW(sendmsg),

    /* The guest's outbound streams. Unlike datagram sockets, these can reach only each other. */
    JAIL_ALLOW_IF(socketpair, 1, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC),

    /* Layers, images and memory */
    JAIL_ALLOW(pread64),
    JAIL_ALLOW(pwrite64),
    JAIL_ALLOW(pwritev),
    JAIL_ALLOW(ftruncate),
    ALLOW_IOCTL(BLKGETSIZE64),
    ALLOW_IOCTL(PAGEMAP_SCAN_REQUEST),

    /* Working sets, and copying memory while the guest runs */
    JAIL_ALLOW_IF(madvise, 2, MADV_POPULATE_WRITE),
    ALLOW_IOCTL(PRE_FAULT_REQUEST),
    ALLOW_IOCTL(UFFDIO_REGISTER),
    ALLOW_IOCTL(UFFDIO_UNREGISTER),

    /* Putting the machine together */
    ALLOW_IOCTL(KVM_SET_USER_MEMORY_REGION),
    ALLOW_IOCTL(KVM_CREATE_IRQCHIP),
    ALLOW_IOCTL(KVM_CREATE_VCPU),
    ALLOW_IOCTL(KVM_ENABLE_CAP),
    ALLOW_IOCTL(KVM_IOEVENTFD),
    ALLOW_IOCTL(KVM_SET_CPUID2),

    /* Running it */
    JAIL_ALLOW_IF(sched_getattr, 0, 0),
    JAIL_ALLOW_IF(sched_setattr, 0, 0),
    ALLOW_IOCTL(KVM_RUN),
    ALLOW_IOCTL(KVM_IRQ_LINE),
    ALLOW_IOCTL(KVM_KVMCLOCK_CTRL),

    /* Saving and restoring it */
    ALLOW_IOCTL(KVM_GET_CLOCK),
    ALLOW_IOCTL(KVM_SET_CLOCK),
    ALLOW_IOCTL(KVM_GET_DEBUGREGS),
    ALLOW_IOCTL(KVM_SET_DEBUGREGS),
    ALLOW_IOCTL(KVM_GET_IRQCHIP),
    ALLOW_IOCTL(KVM_SET_IRQCHIP),
    ALLOW_IOCTL(KVM_GET_LAPIC),
    ALLOW_IOCTL(KVM_SET_LAPIC),
    ALLOW_IOCTL(KVM_GET_MP_STATE),
    ALLOW_IOCTL(KVM_SET_MP_STATE),
    ALLOW_IOCTL(KVM_GET_MSRS),
    ALLOW_IOCTL(KVM_SET_MSRS),
    ALLOW_IOCTL(KVM_GET_REGS),
    ALLOW_IOCTL(KVM_SET_REGS),
    ALLOW_IOCTL(KVM_GET_SREGS),
    ALLOW_IOCTL(KVM_SET_SREGS),
    ALLOW_IOCTL(KVM_GET_TSC_KHZ),
    ALLOW_IOCTL(KVM_SET_TSC_KHZ),
    ALLOW_IOCTL(KVM_GET_VCPU_EVENTS),
    ALLOW_IOCTL(KVM_SET_VCPU_EVENTS),
    ALLOW_IOCTL(KVM_GET_XCRS),
    ALLOW_IOCTL(KVM_SET_XCRS),
    ALLOW_IOCTL(KVM_GET_XSAVE),
    ALLOW_IOCTL(KVM_SET_XSAVE),
};

int vmm_confine(struct error *err)
{
    size_t count = ARRAY_SIZE(RULES) + devices_system_call_count;
    AUTO_FREE struct jail_rule *rules = alloc_array(count, sizeof(*rules));

    memcpy(rules, RULES, sizeof(RULES));
    for (size_t i = 0; i < devices_system_call_count; i++)
        rules[ARRAY_SIZE(RULES) + i].call = devices_system_calls[i];
    return jail_enter(&(struct jail_policy){rules, count, MAX_FILES, .threads = true}, err);
}
