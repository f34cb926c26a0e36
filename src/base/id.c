#include "base/id.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

#include "base/text.h"

struct id id_new(void)
{
    uint8_t random[ID_LENGTH / 2];
    struct id id;

    random_fill(random, sizeof(random));
    text_hex(id.text, (struct bytes){random, sizeof(random)});
    return id;
}

bool id_parse(const char *text, struct id *id)
{
    if (!text || strspn(text, "0123456789abcdef") != ID_LENGTH || text[ID_LENGTH] != '\0')
        return false;
    memcpy(id->text, text, sizeof(id->text));
    return true;
}

bool id_equal(const struct id *a, const struct id *b)
{
    return strcmp(a->text, b->text) == 0;
}

bool id_is_set(const struct id *id)
{
    return id->text[0] != '\0';
}

void random_fill(void *data, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t count = TEMP_FAILURE_RETRY(getrandom((char *)data + done, size - done, 0));

        if (count < 0)
            abort();
        done += (size_t)count;
    }
}
