/* A file that is written under a hidden name, and takes its real one only when it is whole. */
#pragma once

#include "agent/files/fields.h"

/* The hidden names start so. From them a watch can tell what the rename amounts to. */
#define DRAFT_PREFIX ".hutch-draft-"
#define DRAFT_PREFIX_REPLACING DRAFT_PREFIX "over-"

struct draft {
    const struct place *place;
    char name[64];
    int fd;
};

/* Removes a draft that was not published. */
#define AUTO_DRAFT AUTO(draft_close)
#define DRAFT_CLOSED ((struct draft){.fd = -1})

/* `mode` is as for open(). */
int draft_open(struct draft *draft, const struct place *place, bool replacing, mode_t mode,
               struct error *err);
int draft_publish(struct draft *draft, const struct file_settings *settings, struct error *err);
void draft_close(struct draft *draft);
