#include "testing.h"

#include <fcntl.h>
#include <spawn.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "format/manifest.h"
#include "vmm/boot/acpi.h"
#include "vmm/boot/elf.h"
#include "vmm/layout.h"
#include "vmm/tiny_kernel.h"

enum {
    RAM_SIZE = 4 * MIB,

    /* Offsets from ACPI 6.5, 5.2. */
    RSDP_V1_SIZE = 20,
    RSDP_XSDT = 24,
    RSDP_SIZE = 36,
    HEADER_LENGTH = 4,
    HEADER_SIZE = 36,
    FADT_X_DSDT = 140,
};

static uint8_t ram[RAM_SIZE];

static int load(const struct tiny_kernel *kernel, size_t size, struct loaded_kernel *loaded,
                struct error *err)
{
    const struct guest_memory memory = {{{0, RAM_SIZE, ram, false}}, 1};
    AUTO_FD int fd = memory_file_of(kernel, size);

    return elf_load_kernel(fd, &memory, loaded, err);
}

static void a_kernel_is_loaded_where_it_asks(void **state)
{
    const struct tiny_kernel kernel = tiny_kernel_of(bytes_of_string("code"));
    struct loaded_kernel loaded;
    struct error err;

    (void)state;
    assert_ok(load(&kernel, sizeof(kernel), &loaded, &err), &err);
    assert_int_equal(loaded.entry, TINY_KERNEL_ADDRESS);
    assert_int_equal(loaded.end, TINY_KERNEL_ADDRESS + TINY_KERNEL_SIZE);
    assert_string_equal((char *)ram + TINY_KERNEL_ADDRESS, "code");
}

#define ASSERT_REFUSED(change, text)                                                               \
    do {                                                                                           \
        struct tiny_kernel kernel = tiny_kernel_of(bytes_of_string("code"));                       \
        struct error err;                                                                          \
        (change);                                                                                  \
        assert_int_equal(load(&kernel, sizeof(kernel), &(struct loaded_kernel){0}, &err), -1);     \
        assert_error(&err, ERROR_INVALID, text);                                                   \
    } while (0)

static void an_unsuitable_kernel_is_refused_with_the_reason(void **state)
{
    (void)state;
    ASSERT_REFUSED(kernel.header.e_ident[0] = 'M', "a vmlinux is needed");
    ASSERT_REFUSED(kernel.header.e_machine = EM_AARCH64, "x86-64");
    ASSERT_REFUSED(kernel.load.p_memsz = RAM_SIZE, "does not fit");
    ASSERT_REFUSED(kernel.load.p_paddr = UINT64_MAX, "does not fit");
    ASSERT_REFUSED(kernel.load.p_paddr = LAYOUT_ACPI_TABLES, "does not fit");
    ASSERT_REFUSED(kernel.load.p_filesz = TINY_KERNEL_SIZE + 1, "does not fit");
    ASSERT_REFUSED(kernel.note.n_type = 1, "CONFIG_PVH");
    ASSERT_REFUSED(kernel.note.n_descsz = UINT32_MAX, "CONFIG_PVH");
    ASSERT_REFUSED(kernel.entry = RAM_SIZE, "CONFIG_PVH");
}

static void a_damaged_kernel_is_refused_or_stays_in_bounds(void **state)
{
    (void)state;
    for (int round = 0; round < 5000; round++) {
        struct tiny_kernel kernel = tiny_kernel_of(bytes_of_string("code"));
        size_t size = round % 8 ? sizeof(kernel) : test_random_below(sizeof(kernel));
        struct loaded_kernel loaded;
        struct error err;

        for (int i = 0; i < 3; i++)
            ((uint8_t *)&kernel)[test_random_below(offsetof(struct tiny_kernel, code))] =
                (uint8_t)test_random();
        if (load(&kernel, size, &loaded, &err) == 0)
            assert_true(loaded.entry < loaded.end && loaded.end <= RAM_SIZE);
    }
}

static void assert_sums_to_zero(const uint8_t *data, size_t size)
{
    uint8_t sum = 0;

    for (size_t i = 0; i < size; i++)
        sum += data[i];
    assert_int_equal(sum, 0);
}

/* Follows the 64-bit address at `pointer`, as a guest would, and checks the table there. */
static struct bytes follow(const struct buffer *tables, const uint8_t *pointer, const char *name)
{
    uint64_t address;
    uint32_t length;

    memcpy(&address, pointer, sizeof(address));
    assert_in_range(address, LAYOUT_ACPI_TABLES, LAYOUT_ACPI_TABLES + tables->size - HEADER_SIZE);
    const uint8_t *table = tables->data + (address - LAYOUT_ACPI_TABLES);
    memcpy(&length, table + HEADER_LENGTH, sizeof(length));
    assert_true(table + length <= tables->data + tables->size);
    assert_memory_equal(table, name, strlen(name));
    assert_sums_to_zero(table, length);
    return (struct bytes){table, length};
}

struct found_tables {
    struct bytes fadt, madt, dsdt;
};

static struct found_tables find_tables(struct buffer *tables, unsigned cpus)
{
    struct found_tables found;

    acpi_build_tables(tables, cpus);
    assert_true(LAYOUT_ACPI_TABLES + tables->size <= LAYOUT_GENERATION_ID);
    assert_memory_equal(tables->data, "RSD PTR ", 8);
    assert_sums_to_zero(tables->data, RSDP_V1_SIZE);
    assert_sums_to_zero(tables->data, RSDP_SIZE);

    struct bytes xsdt = follow(tables, tables->data + RSDP_XSDT, "XSDT");
    found.fadt = follow(tables, xsdt.data + HEADER_SIZE, "FACP");
    found.madt = follow(tables, xsdt.data + HEADER_SIZE + sizeof(uint64_t), "APIC");
    found.dsdt = follow(tables, found.fadt.data + FADT_X_DSDT, "DSDT");
    return found;
}

static void the_tables_link_up_and_list_each_cpu(void **state)
{
    enum {
        MADT_WITHOUT_CPUS = 56,
        LOCAL_APIC_SIZE = 8
    };

    (void)state;
    for (unsigned cpus = 1; cpus <= SHAPE_MAX_CPUS; cpus++) {
        AUTO_BUFFER struct buffer tables = {0};

        assert_int_equal(find_tables(&tables, cpus).madt.size,
                         MADT_WITHOUT_CPUS + cpus * LOCAL_APIC_SIZE);
    }
}

static void run_iasl(const char *option, const char *path)
{
    char *const argv[] = {(char *)"iasl", (char *)option, (char *)path, NULL};
    posix_spawn_file_actions_t actions;
    pid_t pid;
    int status;

    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
    posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
    assert_int_equal(posix_spawnp(&pid, argv[0], &actions, NULL, argv, environ), 0);
    posix_spawn_file_actions_destroy(&actions);
    assert_int_equal(waitpid(pid, &status, 0), pid);
    assert_int_equal(status, 0);
}

/* Disassembles a table, and compiles that again with warnings as errors. */
static void assert_iasl_reads(struct bytes table, const char *const *phrases)
{
    AUTO_FREE char *binary = alloc_printf("%s/%.4s.dat", test_folder(), table.data);
    AUTO_FREE char *source = alloc_printf("%.*s.dsl", (int)strlen(binary) - 4, binary);
    AUTO_BUFFER struct buffer text = {0};
    struct error err;

    assert_ok(file_write(AT_FDCWD, binary, table, 0600, &err), &err);
    run_iasl("-d", binary);
    run_iasl("-we", source);
    assert_ok(file_read(AT_FDCWD, source, MIB, &text, &err), &err);
    for (; *phrases; phrases++)
        if (!strstr(buffer_string(&text), *phrases))
            fail_msg("no \"%s\" in %s", *phrases, buffer_string(&text));
}

static void intels_compiler_reads_the_tables_as_they_are_meant(void **state)
{
    AUTO_BUFFER struct buffer tables = {0};
    struct found_tables found = find_tables(&tables, 2);

    (void)state;
    assert_iasl_reads(found.fadt,
                      (const char *[]){"Hardware Reduced (V5) : 1", "CMOS RTC Not Present (V5) : 1",
                                       "Value to cause reset : 01", NULL});
    assert_iasl_reads(found.madt,
                      (const char *[]){"Local Apic ID : 01", "Address : FEC00000", NULL});
    assert_iasl_reads(found.dsdt, (const char *[]){"\"LNRO0005\"", "0xD0004000", "\"PNP0501\"",
                                                   "ResourceConsumer, Edge, ActiveHigh",
                                                   "Notify (VGEN, 0x80)", "0x000EF000", NULL});
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_kernel_is_loaded_where_it_asks),
        cmocka_unit_test(an_unsuitable_kernel_is_refused_with_the_reason),
        cmocka_unit_test(a_damaged_kernel_is_refused_or_stays_in_bounds),
        cmocka_unit_test(the_tables_link_up_and_list_each_cpu),
        cmocka_unit_test(intels_compiler_reads_the_tables_as_they_are_meant),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
