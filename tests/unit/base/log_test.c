#include "testing.h"

#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/journal.h"
#include "base/json.h"
#include "base/log_format.h"
#include "base/text.h"

#define HOSTILE "a\"\n\x1b[2J\xff"
#define ESCAPED "a\"\\n\\x1b[2J\\xff"

static int saved_stderr;
static char written[4096];

static void begin(enum log_format format)
{
    AUTO_FD int file = memfd_create("log", 0);

    saved_stderr = dup(STDERR_FILENO);
    dup2(file, STDERR_FILENO);
    log_set_format(format);
}

static const char *end(void)
{
    ssize_t size = pread(STDERR_FILENO, written, sizeof(written) - 1, 0);

    dup2(saved_stderr, STDERR_FILENO);
    fd_close(&saved_stderr);
    log_set_format(LOG_FORMAT_TEXT);
    assert_true(size >= 0);
    written[size] = '\0';
    return written;
}

static void log_hostile(void)
{
    log_about(LOG_LEVEL_WARNING, LOG_FIELDS({"sandbox", HOSTILE}, {"absent", NULL}), "%s", HOSTILE);
    log_debug("dropped");
}

/* Of exactly one line, and without its time. */
static json_object *end_as_json(void)
{
    struct error err;
    json_object *entry = json_parse_object(bytes_of_string(end()), &err);

    assert_non_null(entry);
    assert_string_equal(strchr(written, '\n'), "\n");
    assert_non_null(json_get_string(entry, "time"));
    json_object_object_del(entry, "time");
    return entry;
}

static void text_is_one_line_without_the_fields(void **state)
{
    (void)state;
    begin(LOG_FORMAT_TEXT);
    log_hostile();
    assert_string_equal(strchr(end(), 'Z'), "Z warning: " ESCAPED "\n");
}

static void json_is_one_object_with_the_fields(void **state)
{
    (void)state;
    begin(LOG_FORMAT_JSON);
    log_hostile();

    AUTO_JSON json_object *entry = end_as_json();
    assert_string_equal(json_get_string(entry, "level"), "warning");
    assert_string_equal(json_get_string(entry, "message"), ESCAPED);
    assert_string_equal(json_get_string(entry, "sandbox"), ESCAPED);
    assert_int_equal(json_object_object_length(entry), 3);
}

static void a_repeated_line_keeps_its_level_and_only_proper_fields(void **state)
{
    (void)state;
    begin(LOG_FORMAT_JSON);
    log_repeat(bytes_of_string("{\"time\": \"then\", \"level\": \"error\", \"message\": \"m\", "
                               "\"event\": \"e\", \"A=\\nB\": \"x\", \"deep\": {}}"));

    AUTO_JSON json_object *entry = end_as_json();
    assert_string_equal(json_text(entry),
                        "{\"level\":\"error\",\"message\":\"m\",\"event\":\"e\"}");

    begin(LOG_FORMAT_TEXT);
    log_repeat(bytes_of_string(HOSTILE));
    assert_string_equal(strchr(end(), 'Z'), "Z warning: " ESCAPED "\n");
}

static void assert_has(struct bytes entry, const char *name, const char *value)
{
    AUTO_BUFFER struct buffer field = {0};

    buffer_printf(&field, "%s\n%c", name, (char)strlen(value));
    buffer_append(&field, (char[7]){0}, 7);
    buffer_printf(&field, "%s\n", value);
    assert_non_null(memmem(entry.data, entry.size, field.data, field.size));
}

static void the_journal_gets_fields_and_standard_error_what_it_will_not_take(void **state)
{
    static struct sockaddr_un address = {.sun_family = AF_UNIX};
    AUTO_FREE char *path = alloc_printf("%s/journal", test_folder());
    AUTO_FD int journal = socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK, 0);
    uint8_t datagram[1024];

    (void)state;
    TEXT_COPY(address.sun_path, path);
    assert_int_equal(bind(journal, (struct sockaddr *)&address, sizeof(address)), 0);
    log_set_journal(address.sun_path);
    begin(LOG_FORMAT_JOURNAL);
    log_hostile();
    assert_string_equal(end(), "");

    ssize_t size = recv(journal, datagram, sizeof(datagram), 0);
    assert_true(size > 0);
    assert_has((struct bytes){datagram, (size_t)size}, "MESSAGE", ESCAPED);
    assert_has((struct bytes){datagram, (size_t)size}, "PRIORITY", "4");
    assert_has((struct bytes){datagram, (size_t)size}, "HUTCH_SANDBOX", ESCAPED);

    begin(LOG_FORMAT_JOURNAL);
    while (lseek(STDERR_FILENO, 0, SEEK_CUR) == 0)
        log_hostile();
    assert_string_equal(end(), "<4>" ESCAPED "\n");
}

static void a_journal_stream_counts_only_if_it_is_standard_error(void **state)
{
    struct stat status;

    (void)state;
    assert_int_equal(fstat(STDERR_FILENO, &status), 0);

    AUTO_FREE char *stream = alloc_printf("%lu:%lu", status.st_dev, status.st_ino);
    setenv("JOURNAL_STREAM", stream, true);
    assert_true(journal_has_stderr());
    setenv("JOURNAL_STREAM", "0:0", true);
    assert_false(journal_has_stderr());
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(text_is_one_line_without_the_fields),
        cmocka_unit_test(json_is_one_object_with_the_fields),
        cmocka_unit_test(a_repeated_line_keeps_its_level_and_only_proper_fields),
        cmocka_unit_test(the_journal_gets_fields_and_standard_error_what_it_will_not_take),
        cmocka_unit_test(a_journal_stream_counts_only_if_it_is_standard_error),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
