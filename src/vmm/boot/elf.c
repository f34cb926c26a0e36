#include "vmm/boot/elf.h"

#include <elf.h>
#include <string.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "vmm/layout.h"

enum {
    XEN_ELFNOTE_PHYS32_ENTRY = 18,
    NOTE_ALIGNMENT = 4,
    MAX_NOTES_SIZE = 64 * KIB,
};

static const char XEN_NOTE_NAME[] = "Xen";

static int read_header(int fd, Elf64_Ehdr *header, struct error *err)
{
    if (fd_pread_all(fd, header, sizeof(*header), 0, err) < 0 ||
        memcmp(header->e_ident, ELFMAG, SELFMAG) != 0 || header->e_ident[EI_CLASS] != ELFCLASS64 ||
        header->e_machine != EM_X86_64 || header->e_phentsize != sizeof(Elf64_Phdr))
        return error_set(err, ERROR_INVALID, "it is not an x86-64 ELF file; a vmlinux is needed");
    return 0;
}

static int load_segment(int fd, const Elf64_Phdr *segment, const struct guest_memory *memory,
                        struct loaded_kernel *kernel, struct error *err)
{
    void *place = guest_memory_at(memory, segment->p_paddr, segment->p_memsz, GUEST_WRITE);

    if (!place || segment->p_paddr < LAYOUT_EXTENDED_RAM || segment->p_filesz > segment->p_memsz)
        return error_set(err, ERROR_INVALID, "a segment does not fit in the guest's memory");
    kernel->end = MAX(kernel->end, segment->p_paddr + segment->p_memsz);
    return fd_pread_all(fd, place, segment->p_filesz, segment->p_offset, err);
}

static int find_entry(int fd, const Elf64_Phdr *segment, struct loaded_kernel *kernel,
                      struct error *err)
{
    uint64_t size = MIN(segment->p_filesz, MAX_NOTES_SIZE);
    AUTO_FREE uint8_t *notes = alloc_array(size, 1);
    Elf64_Nhdr note;

    if (fd_pread_all(fd, notes, size, segment->p_offset, err) < 0)
        return -1;
    for (uint64_t next = 0; next + sizeof(note) <= size;) {
        memcpy(&note, notes + next, sizeof(note));
        uint64_t name = next + sizeof(note);
        uint64_t value = name + roundup((uint64_t)note.n_namesz, NOTE_ALIGNMENT);

        next = value + roundup((uint64_t)note.n_descsz, NOTE_ALIGNMENT);
        if (next <= size && note.n_type == XEN_ELFNOTE_PHYS32_ENTRY &&
            note.n_namesz == sizeof(XEN_NOTE_NAME) && note.n_descsz >= sizeof(kernel->entry) &&
            memcmp(notes + name, XEN_NOTE_NAME, sizeof(XEN_NOTE_NAME)) == 0)
            memcpy(&kernel->entry, notes + value, sizeof(kernel->entry));
    }
    return 0;
}

int elf_load_kernel(int fd, const struct guest_memory *memory, struct loaded_kernel *kernel,
                    struct error *err)
{
    Elf64_Ehdr header;

    *kernel = (struct loaded_kernel){0};
    if (read_header(fd, &header, err) < 0)
        return -1;
    for (size_t i = 0; i < header.e_phnum; i++) {
        Elf64_Phdr segment;
        uint64_t offset = header.e_phoff + i * sizeof(segment);

        if (fd_pread_all(fd, &segment, sizeof(segment), offset, err) < 0 ||
            (segment.p_type == PT_LOAD && load_segment(fd, &segment, memory, kernel, err) < 0) ||
            (segment.p_type == PT_NOTE && find_entry(fd, &segment, kernel, err) < 0))
            return -1;
    }
    if (kernel->entry < LAYOUT_EXTENDED_RAM || kernel->entry >= kernel->end)
        return error_set(err, ERROR_INVALID, "it has no PVH entry point; build it with CONFIG_PVH");
    return 0;
}
