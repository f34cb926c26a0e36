/*
 * A machine's vCPUs, each with a thread that runs it. They start paused. One controlling thread
 * calls these functions, and may use the descriptors while the set is paused.
 */
#pragma once

#include <pthread.h>

#include "format/manifest.h"
#include "vmm/kvm/vm.h"

/* Called on the vCPUs' threads. */
struct vcpu_hooks {
    void *context;
    /* Serves an exit to this process. False if the guest cannot go on. */
    bool (*serve_exit)(void *context, struct kvm_run *run);
    /* KVM_RUN failed with this errno, and the guest cannot go on. */
    void (*failed)(void *context, int error);
};

struct vcpu {
    struct vcpus *set;
    int fd;
    struct kvm_run *run;
    pthread_t thread;
};

struct vcpus {
    struct vcpu each[SHAPE_MAX_CPUS];
    unsigned count;
    struct vcpu_hooks hooks;

    pthread_mutex_t lock;
    pthread_cond_t resumed;
    pthread_cond_t parked;
    bool paused;
    unsigned running; /* threads that are in KVM_RUN, or serving an exit */
};

/* Installs the handler of the signal that interrupts a vCPU, which a jail would not allow. */
void vcpus_init(struct vcpus *vcpus, const struct vcpu_hooks *hooks);

/* Adds vCPUs until there are `count`. */
int vcpus_grow(struct vcpus *vcpus, const struct vm *vm, unsigned count, struct error *err);

/* Gives each vCPU the machine's CPUID, once the set is complete and before any other state. */
int vcpus_identify(struct vcpus *vcpus, const struct vm *vm, struct error *err);

/* On return no vCPU is in the middle of an instruction. Both may be repeated. */
void vcpus_pause(struct vcpus *vcpus);
void vcpus_resume(struct vcpus *vcpus);
