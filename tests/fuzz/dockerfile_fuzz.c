/* The input is a Dockerfile. Its plan must have one line for each step. */
#include <string.h>

#include "base/alloc.h"
#include "dockerfile/plan.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static char *name_image(void *context, const char *reference, struct error *err)
{
    (void)context;
    (void)reference;
    (void)err;
    return alloc_string("image");
}

static char *fingerprint(void *context, const char *text, const char *path, struct error *err)
{
    (void)text;
    return name_image(context, path, err);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const struct plan_request request = {.name_image = name_image, .fingerprint = fingerprint};
    AUTO_PLAN struct plan plan = {0};
    struct error err;

    if (plan_make(&plan, (struct bytes){data, size}, &request, &err) < 0)
        return 0;

    /* No text of the user's may begin a line of its own. */
    size_t steps = 0;
    size_t lines = 0;
    for (size_t i = 0; i < json_length(plan.stages); i++)
        steps += json_length(json_object_array_get_idx(plan.stages, i));
    for (const char *at = strstr(buffer_string(&plan.text), "\nFROM "); at[1]; at++)
        lines += *at == '\n';
    if (lines != steps)
        abort();
    return 0;
}
