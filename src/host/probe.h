/* Finding out what this host can do, by trying it. Each error names its remedy. */
#pragma once

#include "base/error.h"

/*
 * Whether /dev/kvm can run Linux: a tiny guest must finish before a deadline. Fails with
 * ERROR_NOT_FOUND (no device), ERROR_DENIED (not permitted) or ERROR_INCOMPATIBLE (it cannot).
 */
int probe_kvm(struct error *err);

/* Whether a process can be put in the namespaces of a full jail. */
int probe_namespaces(struct error *err);
