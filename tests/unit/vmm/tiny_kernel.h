/* A kernel of a few instructions, for tests of the loader and of the whole VMM. */
#pragma once

#include <elf.h>

#include "base/buffer.h"

enum {
    TINY_KERNEL_ADDRESS = 2 * MIB,
    TINY_KERNEL_SIZE = 64 * KIB, /* in memory */
};

struct tiny_kernel {
    Elf64_Ehdr header;
    Elf64_Phdr load;
    Elf64_Phdr notes;
    Elf64_Nhdr note;
    char note_name[4];
    uint32_t entry;
    uint8_t code[256];
};

/* `code` is 32-bit, and starts at TINY_KERNEL_ADDRESS. */
struct tiny_kernel tiny_kernel_of(struct bytes code);

/* A new descriptor of a file with this content. */
int memory_file_of(const void *data, size_t size);
