#include "vmm/boot/pvh.h"

#include <asm/processor-flags.h>
#include <stdio.h>
#include <string.h>

#include "base/fd.h"
#include "vmm/boot/acpi.h"
#include "vmm/boot/elf.h"
#include "vmm/kvm/msrs.h"
#include "vmm/layout.h"

static const char COMMAND_LINE[] =
    "console=ttyS0 8250.nr_uarts=1 quiet "
    /* A panic resets the machine at once, and marks the reset as a warm one. */
    "panic=-1 reboot=acpi,panic_warm "
    /* There is no such hardware to look for, or to bounce buffers for. */
    "pci=off swiotlb=noforce no_timer_check deferred_probe_timeout=0 "
    "initcall_blacklist=pci_arch_init,mcheck_init_device "
    /* A guest may be paused for days. An idle one should not wake up to check on itself. */
    "nowatchdog rcupdate.rcu_cpu_stall_suppress=1 tsc=reliable "
    /* Each page that is written costs host memory and goes into the next checkpoint. */
    "transparent_hugepage=madvise init_on_alloc=0 page_reporting.page_reporting_order=5 "
    /* Free lists that grow and decay by themselves would keep handing out pages not yet written. */
    "sysctl.vm.percpu_pagelist_high_fraction=256 sysctl.vm.compaction_proactiveness=0 "
    /* All memory is cached alike, yet PAT searches for the type at each DAX fault. */
    "nopat "
    /* Pressure statistics add to each context switch, and wake a guest that has fallen idle. */
    "psi=0 "
    /* Security modules that have no policy here would only slow each exec down. */
    "lsm=capability,landlock,yama audit=0 cryptomgr.notests";

/* From Xen's public/arch-x86/hvm/start_info.h. */
enum {
    START_MAGIC = 0x336ec578,
    START_VERSION = 1,
    MEMORY_RAM = 1,
    MEMORY_RESERVED = 2,
};

struct start_info {
    uint32_t magic, version, flags, module_count;
    uint64_t modules, command_line, rsdp, memory_map;
    uint32_t memory_map_count, reserved;
};

struct start_module {
    uint64_t address, size, command_line, reserved;
};

struct start_memory {
    uint64_t address, size;
    uint32_t type, reserved;
};

enum {
    COMMAND_LINE_SIZE = 2048, /* Linux's limit */
    WARM_BOOT_MARK = 0x1234,
    SEGMENT_CODE = 0xb,
    SEGMENT_DATA = 0x3,
    SEGMENT_BUSY_TSS = 0xb,
    TSS_LIMIT = 0x67,
};

/* What lies at LAYOUT_START_INFO. */
struct start_page {
    struct start_info info;
    struct start_module initrd;
    struct start_memory map[GUEST_MEMORY_MAX_REGIONS + 2];
    char command_line[COMMAND_LINE_SIZE];
};

#define ADDRESS_OF(member) (LAYOUT_START_INFO + offsetof(struct start_page, member))

/* It goes at the top of the RAM below the hole. */
static int load_initrd(int fd, const struct guest_region *low, uint64_t kernel_end,
                       struct start_module *initrd, struct error *err)
{
    if (fd_size(fd, &initrd->size, err) < 0)
        return -1;
    if (kernel_end + roundup(initrd->size, GUEST_PAGE_SIZE) > low->size)
        return error_set(err, ERROR_INVALID, "it does not fit in the guest's memory");
    initrd->address = low->size - roundup(initrd->size, GUEST_PAGE_SIZE);
    return fd_pread_all(fd, low->host + initrd->address, initrd->size, 0, err);
}

static uint32_t describe_memory(const struct guest_memory *memory, struct start_memory *map)
{
    uint32_t count = 0;

    map[count++] = (struct start_memory){0, LAYOUT_BASE_RAM_END, MEMORY_RAM, 0};
    map[count++] = (struct start_memory){
        LAYOUT_BASE_RAM_END, LAYOUT_EXTENDED_RAM - LAYOUT_BASE_RAM_END, MEMORY_RESERVED, 0};
    for (size_t i = 0; i < memory->count; i++) {
        const struct guest_region *region = &memory->regions[i];
        uint64_t start = MAX(region->address, LAYOUT_EXTENDED_RAM);

        if (!region->read_only)
            map[count++] =
                (struct start_memory){start, region->address + region->size - start, MEMORY_RAM, 0};
    }
    return count;
}

/*
 * Linux sets XCR0 to this value itself. But QEMU 7.2 does not report that to the KVM of an
 * emulated host, and the guest would then see AVX in its CPUID and be unable to use it.
 */
static int enable_vector_registers(int vcpu_fd, const struct vm *vm, struct error *err)
{
    const struct kvm_xcrs xcrs = {.nr_xcrs = 1,
                                  .xcrs[0].value = cpuid_xsave_components(&vm->cpuid)};

    return xcrs.xcrs[0].value ? KVM_CALL(vcpu_fd, KVM_SET_XCRS, &xcrs, err) : 0;
}

static int set_entry_registers(int vcpu_fd, uint32_t entry, struct error *err)
{
    const struct kvm_regs regs = {
        .rip = entry, .rbx = LAYOUT_START_INFO, .rflags = X86_EFLAGS_FIXED};
    struct kvm_segment flat = {.limit = UINT32_MAX, .present = 1, .db = 1, .s = 1, .g = 1};
    struct kvm_sregs sregs;

    if (KVM_CALL(vcpu_fd, KVM_GET_SREGS, &sregs, err) < 0)
        return -1;
    flat.type = SEGMENT_CODE;
    flat.selector = 1 << 3;
    sregs.cs = flat;
    flat.type = SEGMENT_DATA;
    flat.selector = 2 << 3;
    sregs.ds = sregs.es = sregs.fs = sregs.gs = sregs.ss = flat;
    sregs.tr = (struct kvm_segment){
        .limit = TSS_LIMIT, .selector = 3 << 3, .type = SEGMENT_BUSY_TSS, .present = 1};
    sregs.cr0 = X86_CR0_PE | X86_CR0_ET;
    if (KVM_CALL(vcpu_fd, KVM_SET_SREGS, &sregs, err) < 0)
        return -1;
    return KVM_CALL(vcpu_fd, KVM_SET_REGS, &regs, err);
}

int pvh_boot(const struct boot_source *source, const struct guest_memory *memory,
             const struct vm *vm, const struct vcpus *vcpus, struct error *err)
{
    const struct guest_region *low = &memory->regions[0];
    struct start_page *page = (struct start_page *)(low->host + LAYOUT_START_INFO);
    AUTO_BUFFER struct buffer tables = {0};
    struct loaded_kernel kernel;

    if (snprintf(page->command_line, sizeof(page->command_line), "%s %s", COMMAND_LINE,
                 source->command_line) >= (int)sizeof(page->command_line))
        return error_set(err, ERROR_INVALID, "the kernel's command line is too long");
    if (elf_load_kernel(source->kernel_fd, memory, &kernel, err) < 0)
        return error_wrap(err, "loading the kernel");
    if (load_initrd(source->initrd_fd, low, kernel.end, &page->initrd, err) < 0)
        return error_wrap(err, "loading the initrd");
    acpi_build_tables(&tables, vcpus->count);
    memcpy(low->host + LAYOUT_ACPI_TABLES, tables.data, tables.size);
    page->info = (struct start_info){
        .magic = START_MAGIC,
        .version = START_VERSION,
        .module_count = 1,
        .modules = ADDRESS_OF(initrd),
        .command_line = ADDRESS_OF(command_line),
        .rsdp = LAYOUT_ACPI_TABLES,
        .memory_map = ADDRESS_OF(map),
        .memory_map_count = describe_memory(memory, page->map),
    };

    for (unsigned i = 0; i < vcpus->count; i++)
        if (msrs_set_for_boot(vcpus->each[i].fd, err) < 0 ||
            enable_vector_registers(vcpus->each[i].fd, vm, err) < 0)
            return -1;
    return set_entry_registers(vcpus->each[0].fd, kernel.entry, err);
}

bool pvh_has_panicked(const struct guest_memory *memory)
{
    uint16_t flag;

    memcpy(&flag, memory->regions[0].host + LAYOUT_WARM_BOOT_FLAG, sizeof(flag));
    return flag == WARM_BOOT_MARK;
}
