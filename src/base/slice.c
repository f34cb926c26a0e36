#include "base/slice.h"

#include <linux/sched.h>
#include <linux/sched/types.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    NS_PER_US = 1000
};

void slice_set_us(uint64_t duration_us)
{
    struct sched_attr attributes = {0};

    if (syscall(SYS_sched_getattr, 0, &attributes, sizeof(attributes), 0) < 0)
        return;
    attributes.sched_flags = SCHED_FLAG_RESET_ON_FORK;
    attributes.sched_runtime = duration_us * NS_PER_US;
    syscall(SYS_sched_setattr, 0, &attributes, 0);
}
