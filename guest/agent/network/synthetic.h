/*
 * Addresses that stand for names. The guest never learns a real one: it is given one from
 * 198.18.0.0/16 (RFC 2544), and a connection to that is carried to the host under the name.
 *
 * The table is bounded. An address stays good while at least SYNTHETIC_LIFETIME other names are
 * looked up, and then means nothing for far longer before it is given out again. Addresses are in
 * host byte order. Any thread may call these.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum {
    SYNTHETIC_LIFETIME = 4096,
    SYNTHETIC_NAME_SIZE = 254, /* RFC 1035, section 2.3.4, as text with a NUL */
};

uint32_t synthetic_address_of(const char *name);
bool synthetic_covers(uint32_t address);

/* False if the address stands for nothing now. */
bool synthetic_name_of(uint32_t address, char name[SYNTHETIC_NAME_SIZE]);
