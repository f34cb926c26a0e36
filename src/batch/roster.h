/* What is known of each job, by its id: a hash table in a scratch file. */
#pragma once

#include <stdio.h>

#include "batch/job.h"

struct roster {
    FILE *file;
    uint64_t slots;
};

struct roster_entry {
    uint64_t key[2]; /* 128 bits of the id's hash stand for the id */
    uint64_t slot;
    uint64_t line; /* of the job file, from 1; 0 if no job has this id */
    char digest[JOB_DIGEST_SIZE];
    bool pending; /* it is this run's, and has no result yet */
};

/* For up to `count` entries. */
int roster_open(struct roster *roster, uint64_t count, struct error *err);
void roster_close(struct roster *roster);

/* Gives the id's entry, or the blank one that it would take. roster_put() stores either. */
int roster_find(const struct roster *roster, const char *id, struct roster_entry *entry,
                struct error *err);
int roster_put(const struct roster *roster, const struct roster_entry *entry, struct error *err);
