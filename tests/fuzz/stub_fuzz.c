/* The guest's DNS stub must answer anything with a reply that fits in a datagram, or with none. */
#include <arpa/nameser.h>
#include <stdlib.h>

#include "agent/network/stub.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_BUFFER struct buffer reply = {0};
    AUTO_BUFFER struct buffer echo = {0};

    stub_answer((struct bytes){data, size}, &reply);
    stub_answer(buffer_bytes(&reply), &echo);
    if (reply.size > NS_PACKETSZ || echo.size > 0)
        abort();
    return 0;
}
