/*
 * A model of what a disk holds when the power goes: of each file only the writes that were synced,
 * and of each folder only the names that were. As in Linux, a sync that fails loses its writes for
 * good. The test that uses it reports each call, and lets only one thread in at a time.
 */
#pragma once

#include "base/buffer.h"

/* A disk may also have written some things early, without being asked. */
enum power_cut {
    CUT_NOTHING_EARLY,
    CUT_NAMES_EARLY,   /* every link and removal, but no more content */
    CUT_CATALOG_EARLY, /* all of the catalog, but nothing else */
    CUT_KINDS,
};

void power_note_created(int fd);
void power_note_write(int fd, struct bytes data, uint64_t offset);
void power_note_truncate(int fd, uint64_t size);
void power_note_sync(int fd, bool failed);

/* Fills the empty folder `into` with what would be left of `state`. */
void power_cut(const char *state, enum power_cut cut, const char *into);

void power_forget(void);
