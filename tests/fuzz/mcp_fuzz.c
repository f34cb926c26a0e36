/* Whatever a client sends, each line that the MCP server answers with is one JSON object. */
#include <string.h>

#include "base/alloc.h"
#include "mcp/server.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static int check_line(struct bytes line, struct error *err)
{
    AUTO_JSON json_object *reply = json_parse_object(line, err);

    if (!reply || memchr(line.data, '\n', line.size) != line.data + line.size - 1)
        abort();
    return 0;
}

static int fail_to_connect(void *context, struct error *err)
{
    (void)context;
    return error_set(err, ERROR_UNAVAILABLE, "there is no daemon");
}

static void converse(void *input)
{
    AUTO(client_close) struct client client = client_at("/nonexistent");
    struct boxes boxes = {.client = &client, .connect = fail_to_connect};
    struct mcp_server server = {.boxes = &boxes, .instructions = "", .send = check_line};
    struct error err;

    boxes_init(&boxes);
    mcp_feed(&server, *(struct bytes *)input);
    mcp_finish(&server, -1, &err);
    boxes_close(&boxes);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    fiber_run(converse, &(struct bytes){data, size});
    return 0;
}
