/* hutch-vmm: runs one guest for the daemon. hutch/vmm_protocol.h says how it is started. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "hutch/vmm_protocol.h"
#include "vmm/confine.h"
#include "vmm/control.h"

enum {
    EXIT_USAGE = 2,
    USUAL_DESCRIPTORS = 255,
};

/* Once there are threads, growing the table of descriptors waits for an RCU grace period. */
static void grow_descriptor_table(void)
{
    close(fcntl(VMM_FD_LISTENER, F_DUPFD_CLOEXEC, USUAL_DESCRIPTORS));
}

/* Capabilities are each thread's own, so the jail comes before the first thread. */
static int run(struct error *err)
{
    static struct microvm machine;

    grow_descriptor_table();
    if (microvm_create(&machine, VMM_FD_KVM, VMM_FD_CONSOLE, err) < 0)
        return -1;
    close(VMM_FD_KVM);
    if (vmm_confine(err) < 0 || devices_start(machine.devices, err) < 0)
        return -1;
    return control_serve(&machine, VMM_FD_LISTENER, err);
}

int main(int argc, char **argv)
{
    struct error err;

    if (argc != 1 || fcntl(VMM_FD_CONSOLE, F_GETFD) < 0) {
        fprintf(stderr, "%s runs a guest for hutchd, and is of no use by itself\n", argv[0]);
        return EXIT_USAGE;
    }
    if (run(&err) == 0)
        return EXIT_SUCCESS;
    fprintf(stderr, "hutch-vmm: %s\n", err.message);
    return EXIT_FAILURE;
}
