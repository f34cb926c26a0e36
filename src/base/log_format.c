#include "base/log_format.h"

#include <ctype.h>
#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/fd.h"
#include "base/journal.h"
#include "base/json.h"
#include "base/text.h"

enum {
    MAX_FIELDS = 16,
    LONGEST_NAME = 32,
};

static const char *const level_names[] = {
    [LOG_LEVEL_ERROR] = "error",
    [LOG_LEVEL_WARNING] = "warning",
    [LOG_LEVEL_INFO] = "info",
    [LOG_LEVEL_DEBUG] = "debug",
};

static const char *journal_path = JOURNAL_SOCKET;

static const char *printable(struct buffer *scratch, const char *text)
{
    scratch->size = 0;
    text_append_printable(scratch, bytes_of_string(text));
    return buffer_string(scratch);
}

static void write_line(const char *prefix, const char *text)
{
    AUTO_FREE char *line = alloc_printf("%s%s\n", prefix, text);
    struct error ignored;

    fd_write_all(STDERR_FILENO, line, strlen(line), &ignored);
}

static void write_json(enum log_level level, const struct log_field *fields, const char *message)
{
    AUTO_JSON json_object *entry = json_object_new_object();
    AUTO_BUFFER struct buffer scratch = {0};

    json_put_time(entry, "time", clock_wall_ms());
    json_put_string(entry, "level", level_names[level]);
    json_put_string(entry, "message", message);
    for (; fields && fields->name; fields++)
        if (fields->value)
            json_put_string(entry, fields->name, printable(&scratch, fields->value));
    write_line("", json_text(entry));
}

static void write_journal(enum log_level level, const struct log_field *fields, const char *message)
{
    AUTO_BUFFER struct buffer entry = {0};
    AUTO_BUFFER struct buffer scratch = {0};
    const char priority[] = {'<', (char)('0' + level), '>', '\0'};
    struct error ignored;

    journal_put(&entry, "MESSAGE", bytes_of_string(message));
    journal_put(&entry, "PRIORITY", (struct bytes){(const uint8_t *)priority + 1, 1});
    journal_put(&entry, "SYSLOG_IDENTIFIER", bytes_of_string(program_invocation_short_name));
    for (; fields && fields->name; fields++) {
        AUTO_FREE char *name = alloc_printf("HUTCH_%s", fields->name);

        for (char *letter = name; *letter; letter++)
            *letter = (char)toupper(*letter);
        if (fields->value)
            journal_put(&entry, name, bytes_of_string(printable(&scratch, fields->value)));
    }
    if (journal_send(journal_path, buffer_bytes(&entry), &ignored) < 0)
        write_line(priority, message);
}

void log_set_format(enum log_format format)
{
    if (format == LOG_FORMAT_JOURNAL || (format == LOG_FORMAT_AUTO && journal_has_stderr()))
        log_set_sink(write_journal);
    else
        log_set_sink(format == LOG_FORMAT_JSON ? write_json : NULL);
}

void log_set_journal(const char *socket_path)
{
    journal_path = socket_path;
}

static enum log_level level_named(const char *name)
{
    for (int level = LOG_LEVEL_ERROR; name && level <= LOG_LEVEL_DEBUG; level++)
        if (level_names[level] && strcmp(name, level_names[level]) == 0)
            return level;
    return LOG_LEVEL_WARNING;
}

static bool is_field_name(const char *name)
{
    size_t length = strspn(name, "abcdefghijklmnopqrstuvwxyz_");

    return length > 0 && length <= LONGEST_NAME && name[length] == '\0' &&
           strcmp(name, "time") != 0 && strcmp(name, "level") != 0 && strcmp(name, "message") != 0;
}

void log_repeat(struct bytes line)
{
    struct error ignored;
    AUTO_JSON json_object *entry = json_parse_object(line, &ignored);
    const char *message = json_get_string(entry, "message");
    struct log_field fields[MAX_FIELDS + 1] = {0};
    size_t count = 0;

    if (!message) {
        AUTO_BUFFER struct buffer text = {0};

        text_append_printable(&text, line);
        log_warning("%s", buffer_string(&text));
        return;
    }
    json_object_object_foreach (entry, name, value)
        if (count < MAX_FIELDS && is_field_name(name) &&
            json_object_is_type(value, json_type_string))
            fields[count++] = (struct log_field){name, json_object_get_string(value)};
    log_about(level_named(json_get_string(entry, "level")), fields, "%s", message);
}
