#include "emulator/programs.h"

#include <dirent.h>
#include <dlfcn.h>
#include <elf.h>
#include <fcntl.h>
#include <gnu/libc-version.h>
#include <libgen.h>
#include <string.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/install.h"
#include "emulator/media.h"
#include "emulator/tools.h"

/* The x86-64 ABI fixes this path. */
#define LOADER "/lib64/ld-linux-x86-64.so.2"

static const char *const shared_files[] = {"vmlinux", "initrd", "kernel.json", "default.json"};

static void add(struct programs *programs, const char *source, const char *folder, const char *name)
{
    AUTO_FREE char *path = alloc_printf("%s/%s", folder, name);

    for (size_t i = 0; i < programs->count; i++)
        if (strcmp(programs->files[i].path, path) == 0)
            return;
    programs->files = alloc_resize(programs->files, programs->count + 1, sizeof(*programs->files));
    programs->files[programs->count++] = (struct program_file){alloc_string(source), TAKE(path)};
}

static bool needs_loader(const char *path)
{
    AUTO_FD int fd = open(path, O_RDONLY | O_CLOEXEC);
    struct error ignored;
    Elf64_Ehdr header;
    Elf64_Phdr segment;

    if (fd_pread_all(fd, &header, sizeof(header), 0, &ignored) < 0 ||
        memcmp(header.e_ident, ELFMAG, SELFMAG) != 0)
        return false;
    for (size_t i = 0; i < header.e_phnum; i++) {
        uint64_t offset = header.e_phoff + i * sizeof(segment);

        if (fd_pread_all(fd, &segment, sizeof(segment), offset, &ignored) == 0 &&
            segment.p_type == PT_INTERP)
            return true;
    }
    return false;
}

/* Libraries all go beside the C library, where the loader finds them without its cache. */
static char *library_folder(void)
{
    Dl_info libc = {.dli_fname = "/lib64/libc.so.6"};

    dladdr(gnu_get_libc_version(), &libc);

    AUTO_FREE char *path = alloc_string(libc.dli_fname);
    return alloc_string(dirname(path));
}

/* The loader lists each as "\tNAME => PATH (ADDRESS)". */
static int add_libraries(struct programs *programs, const char *program, struct error *err)
{
    AUTO_FREE char *folder = library_folder();
    AUTO_BUFFER struct buffer listing = {0};

    if (tool_run((const char *const[]){LOADER, "--list", program, NULL}, &listing, err) < 0)
        return -1;
    add(programs, LOADER, "", &LOADER[1]);

    char *rest = buffer_string(&listing);
    for (char *line; (line = strsep(&rest, "\n"));) {
        char *arrow = strstr(line, " => ");
        char *address = strrchr(line, '(');

        if (!arrow || !address || address <= arrow + strlen(" => "))
            continue;
        *arrow = address[-1] = '\0';
        add(programs, arrow + strlen(" => "), folder, line + strspn(line, "\t"));
    }
    return 0;
}

static int add_program(struct programs *programs, const char *source, const char *path,
                       struct error *err)
{
    add(programs, source, "", path + 1);
    return needs_loader(source) ? add_libraries(programs, source, err) : 0;
}

static int is_helper(const struct dirent *entry)
{
    return entry->d_name[0] != '.' && entry->d_type != DT_DIR &&
           strcmp(entry->d_name, MEDIA_INIT_PROGRAM) != 0;
}

static int add_helpers(struct programs *programs, struct error *err)
{
    AUTO_FREE char *folder = install_path("libexec/hutch");
    AUTO_FREE struct dirent **entries = NULL;
    int count = scandir(folder, &entries, is_helper, alphasort);
    int result = count < 0 ? error_errno(err, "listing %s", folder) : 0;

    for (int i = 0; i < count; i++) {
        AUTO_FREE struct dirent *entry = entries[i];
        AUTO_FREE char *source = alloc_printf("%s/%s", folder, entry->d_name);
        AUTO_FREE char *path = alloc_printf(INNER_PREFIX "/libexec/hutch/%s", entry->d_name);

        if (result == 0)
            result = add_program(programs, source, path, err);
    }
    return result;
}

int programs_list(struct programs *programs, const struct config *config, struct error *err)
{
    AUTO_FREE char *daemon = install_path("bin/hutchd");

    for (size_t i = 0; i < ARRAY_SIZE(shared_files); i++) {
        AUTO_FREE char *source = alloc_printf("%s/%s", config->share_dir, shared_files[i]);

        add(programs, source, INNER_SHARE, shared_files[i]);
    }
    if (add_program(programs, daemon, INNER_DAEMON, err) < 0 || add_helpers(programs, err) < 0)
        return -1;
    if (!config->emulator_shell)
        return 0;

    AUTO_FREE char *busybox = tool_find(TOOL_BUSYBOX, err);
    return busybox ? add_program(programs, busybox, INNER_BUSYBOX, err) : -1;
}

void programs_free(struct programs *programs)
{
    for (size_t i = 0; i < programs->count; i++) {
        free(programs->files[i].source);
        free(programs->files[i].path);
    }
    free(programs->files);
    *programs = (struct programs){0};
}
