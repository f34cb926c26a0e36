/* How much a host has, and how much of that is left, as its kernel measures them. */
#pragma once

#include <stdbool.h>

#include "base/error.h"

/* In bytes. Memory that only caches files is available. */
struct room {
    uint64_t cpus;
    uint64_t memory_total;
    uint64_t memory_available;
    uint64_t disk_total;
    uint64_t disk_available;
};

/* The disk is the one that holds `data_path`. */
int room_measure(struct room *room, const char *data_path, struct error *err);

/* Cuts it down to what this cgroup (version 2) and those above it allow. */
void room_narrow(struct room *room, const char *cgroup);

/*
 * Reads a number from one of the kernel's files: the one that follows `key` at the start of a line,
 * or with a `key` of "" the first. False if there is none, as when a limit is "max".
 */
bool room_read_number(const char *folder, const char *name, const char *key, uint64_t *number);
