#include "config/file.h"

#include <ctype.h>
#include <ini.h>
#include <string.h>

#include "base/alloc.h"
#include "base/text.h"
#include "config/settings.h"

#define UTF8_BOM "\xef\xbb\xbf"
#define UTF8_NO_BREAK_SPACE "\xc2\xa0"
#define BLANKS " \t"
#define POOL_NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.-"

/*
 * libinih reports only keys. So that a section's heading is judged on its own line, even when no
 * key follows, it is fed this one after each heading. No file can hold it: see check_line().
 */
#define HEADING_KEY "\x01"

enum {
    LONGEST_HEADING = 49, /* libinih cuts longer ones short without a word */
    NO_SECTION = -1,
};

struct parser {
    struct config *config;
    const char *base;
    struct error *err;
    bool failed;

    struct bytes rest;
    int line;
    enum {
        AWAITING_NOTHING,
        AWAITING_SETTING,
        AWAITING_HEADING_KEY,
    } awaiting;

    int section;
    int section_line;
    int set_on_line[SETTINGS_MAX];
};

static struct pool_config *last_pool(const struct parser *parser)
{
    return &parser->config->pools[parser->config->pool_count - 1];
}

static int begin_pool(struct parser *parser, const char *name, struct error *err)
{
    struct config *config = parser->config;

    if (!isalnum((unsigned char)name[0]) || name[strspn(name, POOL_NAME_CHARACTERS)] != '\0')
        return error_set(err, ERROR_INVALID,
                         "a pool needs a name of letters, digits, \"_\", \".\" and \"-\", as in "
                         "[pool tests]");
    if (strcmp(name, "default") == 0)
        return error_set(err, ERROR_INVALID,
                         "the pool \"default\" is built in; set pool_size under [defaults]");
    for (size_t i = 0; i < config->pool_count; i++)
        if (strcmp(config->pools[i].name, name) == 0)
            return error_set(err, ERROR_INVALID, "there already is a [pool %s]", name);
    if (config->pool_count == CONFIG_MAX_POOLS)
        return error_set(err, ERROR_INVALID, "there are more than %d pools", CONFIG_MAX_POOLS);

    config->pools = alloc_resize(config->pools, ++config->pool_count, sizeof(*config->pools));
    *last_pool(parser) = (struct pool_config){.name = alloc_string(name), .size = 1};
    return 0;
}

static int begin_section(struct parser *parser, const char *heading, struct error *err)
{
    AUTO_FREE char *words = alloc_string(heading);
    char *rest = NULL;
    const char *kind = strtok_r(words, BLANKS, &rest);
    const char *name = kind ? strtok_r(NULL, BLANKS, &rest) : NULL;

    parser->section = settings_find_section(kind ? kind : "", err);
    parser->section_line = parser->line;
    if (parser->section < 0)
        return -1;
    if (parser->section == SECTION_POOL)
        return begin_pool(parser, name && !strtok_r(NULL, BLANKS, &rest) ? name : "", err);
    if (parser->section == SECTION_QUOTA && name && strtok_r(NULL, BLANKS, &rest))
        return error_set(err, ERROR_INVALID, "a quota is for one owner, as in [quota user:ada]");
    if (parser->section == SECTION_QUOTA)
        return users_config_begin_quota(&parser->config->users, name, err);
    if (name)
        return error_set(err, ERROR_INVALID, "the section [%s] takes no name", kind);
    return 0;
}

static char *unquote(const char *value)
{
    size_t length = strlen(value);

    if (length >= 2 && (value[0] == '"' || value[0] == '\'') && value[length - 1] == value[0])
        return alloc_printf("%.*s", (int)length - 2, value + 1);
    return alloc_string(value);
}

/* What the keys of the present section go into. */
static void *target_of(const struct parser *parser)
{
    const struct users_config *users = &parser->config->users;

    if (parser->section == SECTION_QUOTA)
        return &users->quotas[users->quota_count - 1];
    return parser->section == SECTION_POOL ? (void *)last_pool(parser) : parser->config;
}

static int apply_key(struct parser *parser, const char *key, const char *quoted, struct error *err)
{
    if (parser->section == NO_SECTION)
        return error_set(err, ERROR_INVALID, "\"%s\" comes before any section, such as [daemon]",
                         key);

    int setting = settings_find((enum section)parser->section, key, err);
    if (setting < 0)
        return -1;

    struct pool_config *pool = parser->section == SECTION_POOL ? last_pool(parser) : NULL;
    void *target = target_of(parser);
    if (!settings_is_list(setting) &&
        parser->set_on_line[setting] > (target == parser->config ? 0 : parser->section_line))
        return error_set(err, ERROR_INVALID, "%s was already set on line %d", key,
                         parser->set_on_line[setting]);
    parser->set_on_line[setting] = parser->line;

    AUTO_FREE char *value = unquote(quoted);
    if (settings_apply(setting, target, value, parser->base, err) < 0)
        return error_wrap(err, "%s", key);
    if (pool && pool->image && pool->checkpoint)
        return error_set(err, ERROR_INVALID, "a pool takes an image or a checkpoint, not both");
    return 0;
}

static int on_key(void *context, const char *heading, const char *key, const char *value)
{
    struct parser *parser = context;

    parser->awaiting = AWAITING_NOTHING;
    parser->failed =
        (strcmp(key, HEADING_KEY) == 0 ? begin_section(parser, heading, parser->err)
                                       : apply_key(parser, key, value, parser->err)) < 0;
    return !parser->failed;
}

/* Takes the next line, which may end with LF, CRLF or CR. */
static struct bytes take_line(struct bytes *rest)
{
    struct bytes line = {rest->data, 0};

    while (line.size < rest->size && line.data[line.size] != '\n' && line.data[line.size] != '\r')
        line.size++;

    size_t taken = MIN(line.size + 1, rest->size);
    if (taken < rest->size && line.data[line.size] == '\r' && line.data[taken] == '\n')
        taken++;
    *rest = (struct bytes){rest->data + taken, rest->size - taken};
    return line;
}

/* Leaves out the comment and the blanks around the rest. libinih would take an indented line for
 * more of the value above it. */
static struct bytes strip_line(struct bytes line)
{
    uint8_t quote = 0;

    for (size_t i = 0; i < line.size; i++) {
        uint8_t character = line.data[i];
        bool starts_word = i == 0 || isblank(line.data[i - 1]);

        if (quote)
            quote = character == quote ? 0 : quote;
        else if (starts_word && (character == '"' || character == '\''))
            quote = character;
        else if (starts_word && (character == '#' || character == ';'))
            line.size = i;
    }
    while (line.size > 0 && isblank(line.data[0]))
        line = (struct bytes){line.data + 1, line.size - 1};
    while (line.size > 0 && isblank(line.data[line.size - 1]))
        line.size--;
    return line;
}

/* Refuses what libinih would pass over or cut short. */
static int check_line(struct bytes line, size_t room, struct error *err)
{
    bool has_control = false;

    for (size_t i = 0; i < line.size; i++)
        has_control |= iscntrl(line.data[i]) && line.data[i] != '\t';
    if (has_control || !text_is_utf8(line))
        return error_set(err, ERROR_INVALID, "this is not plain text; save the file as UTF-8");
    if (line.size >= room)
        return error_set(err, ERROR_INVALID, "the line is longer than %zu bytes", room - 1);
    if (memmem(line.data, line.size, " ;", 2) || memmem(line.data, line.size, "\t;", 2))
        return error_set(err, ERROR_INVALID, "a value cannot hold a \";\" after a blank");
    if (line.data[0] != '[')
        return 0;
    if (memchr(line.data, ']', line.size) != line.data + line.size - 1)
        return error_set(err, ERROR_INVALID,
                         "expected a heading alone on its line, as in [daemon]");
    if (line.size > LONGEST_HEADING + 2)
        return error_set(err, ERROR_INVALID, "the heading is longer than %d bytes",
                         LONGEST_HEADING);
    return 0;
}

static char *stop(struct parser *parser)
{
    parser->failed = true;
    return NULL;
}

/* Hands libinih its next line, like fgets(). */
static char *on_read(char *out, int room, void *context)
{
    struct parser *parser = context;
    struct bytes line = {0};

    if (parser->failed)
        return NULL;
    if (parser->awaiting == AWAITING_SETTING) {
        error_set(parser->err, ERROR_INVALID, "expected \"key = value\" or a [section]");
        return stop(parser);
    }
    if (parser->awaiting == AWAITING_HEADING_KEY) {
        text_copy(out, (size_t)room, HEADING_KEY "=");
        return out;
    }

    for (; line.size == 0 && parser->rest.size > 0; parser->line++)
        line = strip_line(take_line(&parser->rest));
    if (line.size == 0)
        return NULL;
    if (check_line(line, (size_t)room - 1, parser->err) < 0)
        return stop(parser);
    parser->awaiting = line.data[0] == '[' ? AWAITING_HEADING_KEY : AWAITING_SETTING;
    memcpy(out, line.data, line.size);
    out[line.size] = '\0';
    return out;
}

static bool skip_prefix(struct bytes *text, const char *prefix)
{
    size_t size = strlen(prefix);

    if (text->size < size || memcmp(text->data, prefix, size) != 0)
        return false;
    *text = (struct bytes){text->data + size, text->size - size};
    return true;
}

/* Editors add byte order marks, and text pasted from a web page has no-break spaces. */
static void drop_invisibles(struct bytes text, struct buffer *plain)
{
    while (text.size > 0) {
        if (skip_prefix(&text, UTF8_NO_BREAK_SPACE)) {
            buffer_append(plain, " ", 1);
        } else if (!skip_prefix(&text, UTF8_BOM)) {
            buffer_append(plain, text.data++, 1);
            text.size--;
        }
    }
}

int config_parse(struct config *config, struct bytes text, const char *base, struct error *err)
{
    AUTO_BUFFER struct buffer plain = {0};
    struct parser parser = {.config = config, .base = base, .err = err, .section = NO_SECTION};

    drop_invisibles(text, &plain);
    parser.rest = buffer_bytes(&plain);
    ini_parse_stream(on_read, &parser, on_key, &parser);
    return parser.failed ? error_wrap(err, "line %d", parser.line) : 0;
}
