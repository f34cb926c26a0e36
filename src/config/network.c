#include "config/network.h"

#include <string.h>

#include "base/alloc.h"
#include "base/text.h"

#define BLANKS " \t"
#define GROUP_NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.-"
#define PROXY_SCHEME "http://"

enum {
    DNS_PORT = 53
};

int network_config_allow(struct network_config *config, const char *value, struct error *err)
{
    return egress_rules_add(&config->ceiling.allow, value, err);
}

int network_config_deny(struct network_config *config, const char *value, struct error *err)
{
    return egress_rules_add(&config->ceiling.deny, value, err);
}

int network_config_host_port(struct network_config *config, const char *value, struct error *err)
{
    AUTO_FREE char *rule = alloc_printf(EGRESS_HOST_LOOPBACK ":%s", value);

    if (strpbrk(value, BLANKS) || egress_rules_add(&config->host_ports.allow, rule, err) < 0)
        return error_set(err, ERROR_INVALID, "\"%s\" is not a port or a range such as 8000-8999",
                         value);
    return 0;
}

/* Returns the first word, which the caller frees, and moves `*text` to the second. */
static char *take_word(const char **text)
{
    size_t length = strcspn(*text, BLANKS);
    char *word = alloc_printf("%.*s", (int)length, *text);

    *text += length + strspn(*text + length, BLANKS);
    return word;
}

static int parse_address(struct egress_target *target, const char *text, struct error *err)
{
    if (egress_target_parse(target, text, err) < 0)
        return -1;
    if (!target->host.is_address)
        return error_set(err, ERROR_INVALID, "\"%s\" is a name; give an IP address", text);
    return 0;
}

int network_config_map(struct network_config *config, const char *value, struct error *err)
{
    AUTO_FREE char *from = take_word(&value);
    struct host_mapping mapping;
    struct egress_target to;

    if (*value == '\0')
        return error_set(err, ERROR_INVALID, "expected HOST[:PORT] ADDRESS[:PORT]");
    if (parse_address(&to, value, err) < 0 || egress_rule_parse(&mapping.match, from, err) < 0)
        return -1;
    mapping.address = to.host.address;
    mapping.port = to.port;
    config->mappings = alloc_resize(config->mappings, config->mapping_count + 1, sizeof(mapping));
    config->mappings[config->mapping_count++] = mapping;
    return 0;
}

int network_config_group(struct network_config *config, const char *value, struct error *err)
{
    AUTO_FREE char *name = take_word(&value);
    const struct host_group *known = network_config_find_group(config, name);
    size_t index = known ? (size_t)(known - config->groups) : config->group_count;

    if (*value == '\0' || name[strspn(name, GROUP_NAME_CHARACTERS)] != '\0')
        return error_set(err, ERROR_INVALID,
                         "expected a name and a rule, as in \"mirrors mirror.example.com:443\"");
    if (!known) {
        config->groups = alloc_resize(config->groups, ++config->group_count, sizeof(*known));
        config->groups[index] = (struct host_group){.name = TAKE(name)};
    }
    return egress_rules_add(&config->groups[index].rules, value, err);
}

int network_config_resolver(struct network_config *config, const char *value, struct error *err)
{
    struct egress_target server;

    if (parse_address(&server, value, err) < 0)
        return -1;

    bool bare = egress_address_is_ipv4(&server.host.address);
    buffer_printf(&config->resolvers, "%s%s%s%s:%d", config->resolvers.size ? "," : "",
                  bare ? "" : "[", server.host.text, bare ? "" : "]",
                  server.port ? server.port : DNS_PORT);
    return 0;
}

/* Its errors do not quote the value, which may hold a password. */
int network_config_proxy(struct network_config *config, const char *value, struct error *err)
{
    AUTO_FREE char *place =
        alloc_string(text_starts_with(value, PROXY_SCHEME) ? value + strlen(PROXY_SCHEME) : value);
    char *slash = strchr(place, '/');

    if (strchr(place, '@'))
        return error_set(err, ERROR_INVALID, "put USER:PASSWORD in proxy_credentials instead");
    if (slash && slash[1] == '\0')
        *slash = '\0';
    if (egress_target_parse(&config->proxy, place, err) < 0 || config->proxy.port == 0)
        return error_set(err, ERROR_INVALID, "expected the HOST:PORT of an HTTP proxy");
    return 0;
}

int network_config_extra_ca(struct network_config *config, const char *path, struct error *err)
{
    struct egress_words *paths = &config->extra_cas;

    (void)err;
    paths->items = alloc_resize(paths->items, paths->count + 1, sizeof(char *));
    paths->items[paths->count++] = alloc_string(path);
    return 0;
}

void network_config_free(struct network_config *config)
{
    for (size_t i = 0; i < config->mapping_count; i++)
        egress_rule_free(&config->mappings[i].match);
    for (size_t i = 0; i < config->group_count; i++) {
        free(config->groups[i].name);
        egress_policy_free(&(struct egress_policy){.allow = config->groups[i].rules});
    }
    for (size_t i = 0; i < config->extra_cas.count; i++)
        free(config->extra_cas.items[i]);
    free(config->mappings);
    free(config->groups);
    free(config->extra_cas.items);
    free(config->proxy_credentials);
    buffer_free(&config->resolvers);
    egress_policy_free(&config->ceiling);
    egress_policy_free(&config->host_ports);
    registry_config_free(&config->registry);
    *config = (struct network_config){0};
}

void network_config_limit(const struct network_config *config, struct egress_policy *policy)
{
    struct egress_policy ceiling = config->ceiling;

    ceiling.allows_all = ceiling.allow.count == 0;
    egress_policy_set_ceiling(policy, &ceiling);
}

bool network_config_opens_port(const struct network_config *config, uint16_t port)
{
    const struct egress_target target = {{.text = EGRESS_HOST_LOOPBACK}, port};

    return egress_judge_target(&config->host_ports, &target).allowed;
}

const struct host_group *network_config_find_group(const struct network_config *config,
                                                   const char *name)
{
    for (size_t i = 0; i < config->group_count; i++)
        if (strcmp(config->groups[i].name, name) == 0)
            return &config->groups[i];
    return NULL;
}

const struct host_mapping *network_config_find_mapping(const struct network_config *config,
                                                       const struct egress_target *target)
{
    for (size_t i = 0; i < config->mapping_count; i++)
        if (egress_rule_covers(&config->mappings[i].match, target))
            return &config->mappings[i];
    return NULL;
}
