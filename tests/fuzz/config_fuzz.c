/* A config file is either refused with a line number, or gives settings that are in range. */
#include <string.h>

#include "base/alloc.h"
#include "base/text.h"
#include "config/file.h"
#include "config/settings.h"
#include "host/accounts.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static int find_account(const char *text, owner_id *owner, struct error *err)
{
    (void)err;
    *owner = (owner_id)strlen(text);
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO(config_free) struct config config = {0};
    struct error err = {0};

    accounts_delegate(find_account);
    settings_apply_defaults(&config);
    if (config_parse(&config, (struct bytes){data, size}, "/etc", &err) < 0) {
        if (err.code != ERROR_INVALID || !text_starts_with(err.message, "line "))
            abort();
    } else if (config.shape.cpus < 1 || config.shape.cpus > SHAPE_MAX_CPUS ||
               (config.state_dir && config.state_dir[0] != '/')) {
        abort();
    }
    return 0;
}
