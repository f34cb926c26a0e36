/* A kernel's ELF file, as changes to a good one: an offset of two bytes and a new byte, each. */
#include <stdlib.h>

#include "base/fd.h"
#include "vmm/boot/elf.h"
#include "vmm/tiny_kernel.h"

enum {
    EDIT_SIZE = 3,
    MEMORY_SIZE = TINY_KERNEL_ADDRESS + 2 * TINY_KERNEL_SIZE,
};

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static uint8_t ram[MEMORY_SIZE];
    const struct guest_memory memory = {{{.size = sizeof(ram), .host = ram}}, 1};
    struct tiny_kernel file = tiny_kernel_of(bytes_of_string("code"));
    struct loaded_kernel kernel;
    struct error err;

    for (size_t at = 0; at + EDIT_SIZE <= size; at += EDIT_SIZE)
        ((uint8_t *)&file)[(size_t)(data[at] | data[at + 1] << 8) % sizeof(file)] = data[at + 2];

    AUTO_FD int fd = memory_file_of(&file, sizeof(file));
    if (elf_load_kernel(fd, &memory, &kernel, &err) == 0 &&
        (kernel.end > sizeof(ram) || kernel.entry >= kernel.end))
        abort();
    return 0;
}
