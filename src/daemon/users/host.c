#include "daemon/users/host.h"

#include <sys/stat.h>
#include <unistd.h>

#include "broker/operator.h"
#include "daemon/users/audit.h"

int users_check_isolation(const struct config *config, bool emulates, struct error *err)
{
    if (emulates && config->users.policy.isolation == REQUIRE_HARDWARE)
        return error_set(err, ERROR_DENIED,
                         "[policy] in the daemon's config requires hardware isolation, and this "
                         "host would be emulated; \"hutch doctor\" says why");
    return 0;
}

int users_check_program(const struct config *config, struct error *err)
{
    const char *path = config->users.policy.program;
    struct stat status;

    if (!path || config->inside_emulator)
        return 0;
    if (stat(path, &status) < 0 || access(path, X_OK) < 0)
        return error_errno(err, "the policy program %s cannot be run", path);
    if (!S_ISREG(status.st_mode))
        return error_set(err, ERROR_INVALID, "the policy program %s is not a file", path);
    return 0;
}

static int log_config(const struct config *config, struct error *err)
{
    AUTO_JSON json_object *record = audit_new_record("configure", NULL, NULL);

    json_put_string(record, "config", config->path);
    json_put_string(record, "program", config->users.policy.program);
    if (broker_audit_now(&config->users.audit, bytes_of_string(json_text(record)), err) < 0)
        return error_wrap(err, "the audit log cannot be written");
    return 0;
}

int users_prepare_host(const struct config *config, bool emulates, struct error *err)
{
    const struct users_config *users = &config->users;

    if (config->inside_emulator)
        return 0;
    if (users_check_isolation(config, emulates, err) < 0 || users_check_program(config, err) < 0)
        return -1;
    return audit_config_is_on(&users->audit) ? log_config(config, err) : 0;
}

void users_open_socket(const struct config *config)
{
    static mode_t mode_before; /* 0 unless it has been opened */
    bool opens = config->users.allowed.count > 0;
    struct stat status;

    if (config->inside_emulator || opens == (mode_before != 0) ||
        lstat(config->socket_path, &status) < 0 || status.st_uid != geteuid())
        return;
    if (chmod(config->socket_path, opens ? 0666 : mode_before & ALLPERMS) < 0)
        log_warning("changing the mode of %s: %m", config->socket_path);
    else
        mode_before = opens ? status.st_mode : 0;
}

json_object *users_describe_config(const struct users_config *config)
{
    json_object *view = json_object_new_object();

    json_put_bool(view, "share_memory", config->share_memory);
    json_put_bool(view, "requires_hardware", config->policy.isolation == REQUIRE_HARDWARE);
    json_put_bool(view, "policy_program", config->policy.program != NULL);
    json_put_bool(view, "audit_log", audit_config_is_on(&config->audit));
    return view;
}
