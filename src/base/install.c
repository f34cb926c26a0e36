#include "base/install.h"

#include <limits.h>
#include <string.h>
#include <unistd.h>

#include "base/alloc.h"

char *install_path(const char *relative)
{
    char program[PATH_MAX] = "";

    if (readlink("/proc/self/exe", program, sizeof(program) - 1) < 0)
        return alloc_printf("/usr/%s", relative);

    /* PREFIX/bin/NAME */
    for (int level = 0; level < 2; level++) {
        char *slash = strrchr(program, '/');

        if (slash)
            *slash = '\0';
    }
    return alloc_printf("%s/%s", program, relative);
}
