#include "agent/network/synthetic.h"

#include <pthread.h>
#include <string.h>

#include "base/alloc.h"
#include "base/text.h"

#define NETWORK UINT32_C(0xc6120000) /* 198.18.0.0 */

enum {
    SLOTS = 2 * SYNTHETIC_LIFETIME
};

/* An address ends with its serial number, and its slot is that number modulo SLOTS. */
static struct slot {
    char *name;
    uint16_t serial;
} slots[SLOTS];
static uint16_t latest;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

/* Only the younger half is searched, so that what is found has a whole lifetime ahead of it. */
static uint16_t find_or_add(const char *name)
{
    for (unsigned age = 0; age < SYNTHETIC_LIFETIME; age++) {
        const struct slot *slot = &slots[(uint16_t)(latest - age) % SLOTS];

        if (!slot->name)
            break;
        if (strcmp(slot->name, name) == 0)
            return slot->serial;
    }

    struct slot *slot = &slots[++latest % SLOTS];
    free(slot->name);
    *slot = (struct slot){alloc_string(name), latest};
    return latest;
}

uint32_t synthetic_address_of(const char *name)
{
    pthread_mutex_lock(&lock);

    uint16_t serial = find_or_add(name);
    pthread_mutex_unlock(&lock);
    return NETWORK | serial;
}

bool synthetic_covers(uint32_t address)
{
    return (address & ~(uint32_t)UINT16_MAX) == NETWORK;
}

bool synthetic_name_of(uint32_t address, char name[SYNTHETIC_NAME_SIZE])
{
    const struct slot *slot = &slots[address % SLOTS];

    pthread_mutex_lock(&lock);

    bool found = slot->name && (NETWORK | slot->serial) == address;
    if (found)
        text_copy(name, SYNTHETIC_NAME_SIZE, slot->name);
    pthread_mutex_unlock(&lock);
    return found;
}
