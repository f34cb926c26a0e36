/* Finds the rest of Hutch from the running program's own path, in a build tree or installed. */
#pragma once

/* Takes a path below the prefix, such as "libexec/hutch/hutch-vmm". The caller frees the result. */
char *install_path(const char *relative);
