#include "vmm/tiny_kernel.h"

#include <string.h>
#include <sys/mman.h>

#include "base/fd.h"
#include "testing.h"

enum {
    XEN_ELFNOTE_PHYS32_ENTRY = 18
};

struct tiny_kernel tiny_kernel_of(struct bytes code)
{
    struct tiny_kernel kernel = {
        .header.e_ident = {ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64, ELFDATA2LSB},
        .header.e_machine = EM_X86_64,
        .header.e_phoff = offsetof(struct tiny_kernel, load),
        .header.e_phentsize = sizeof(Elf64_Phdr),
        .header.e_phnum = 2,
        .load = {PT_LOAD, .p_offset = offsetof(struct tiny_kernel, code),
                 .p_paddr = TINY_KERNEL_ADDRESS, .p_filesz = code.size,
                 .p_memsz = TINY_KERNEL_SIZE},
        .notes = {PT_NOTE, .p_offset = offsetof(struct tiny_kernel, note),
                  .p_filesz =
                      offsetof(struct tiny_kernel, code) - offsetof(struct tiny_kernel, note)},
        .note = {sizeof(kernel.note_name), sizeof(kernel.entry), XEN_ELFNOTE_PHYS32_ENTRY},
        .note_name = "Xen",
        .entry = TINY_KERNEL_ADDRESS,
    };

    assert_true(code.size <= sizeof(kernel.code));
    memcpy(kernel.code, code.data, code.size);
    return kernel;
}

int memory_file_of(const void *data, size_t size)
{
    int fd = memfd_create("test", MFD_CLOEXEC);
    struct error err;

    assert_ok(fd_pwrite_all(fd, data, size, 0, &err), &err);
    return fd;
}
