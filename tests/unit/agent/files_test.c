#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#include "agent/caller.h"
#include "agent/workload.h"
#include "base/alloc.h"
#include "base/fd.h"

#define ODD_NAME "a b\n\xff\xc3\xa9"
#define DESCRIBE_TREE                                                                              \
    "find . -mindepth 1 -printf '%p %y %m %n %l %Ts\\n' -type f -exec cksum {} + | sort"
#define DO(caller, type, ...) caller_do(caller, AGENT_##type, FIELDS(__VA_ARGS__), NULL)
#define WRITE(content, ...) write_file(bytes_of_string(content), FIELDS(__VA_ARGS__))

static void write_file(struct bytes content, const struct caller_field *fields)
{
    AUTO_CALLER struct caller caller = caller_open();

    caller_do(&caller, AGENT_FILE_WRITE, fields, &content);
}

static void assert_refused(enum agent_message type, const struct caller_field *fields,
                           const struct bytes *data, enum error_code code, const char *text)
{
    AUTO_CALLER struct caller caller = caller_open();

    caller_try(&caller, type, fields, data);
    assert_error(&caller.failure, code, text);
}

/* Each item's path, after a letter for its change if it has one, and then a space. */
static void assert_items(const struct caller *caller, const char *expected)
{
    AUTO_BUFFER struct buffer text = {0};
    struct bytes items = buffer_bytes(&caller->items);
    struct bytes unused;

    for (struct wire_field item; wire_next(&items, &item);) {
        uint64_t change = wire_u64(item.value, AGENT_FIELD_CHANGE, 0);

        buffer_printf(&text, "%.*s%s%s%s ", change > 0, &" CMRFTA!"[change],
                      wire_find(item.value, AGENT_FIELD_CURRENT, &unused) ? "+" : "",
                      wire_find(item.value, AGENT_FIELD_ORIGINAL, &unused) ? "-" : "",
                      wire_string(item.value, AGENT_FIELD_PATH));
    }
    assert_string_equal(buffer_string(&text), expected);
}

static struct buffer read_file(const char *path)
{
    struct buffer content = {0};
    struct error err;

    assert_ok(file_read(workload.root_fd, path, GIB, &content, &err), &err);
    return content;
}

static void any_bytes_go_in_and_out_under_any_name(void **state)
{
    AUTO_CALLER struct caller caller = caller_open();
    AUTO_FREE uint8_t *random = alloc_array(MIB + 1, 1);
    struct bytes content = {random, MIB + 1};

    (void)state;
    test_random_fill(random, content.size);
    write_file(content, FIELDS(TEXT(PATH, "new/./deep//" ODD_NAME), NUMBER(MODE, 0666)));
    DO(&caller, FILE_READ, TEXT(PATH, ODD_NAME), TEXT(CWD, "/workspace/new/deep"));
    assert_true(bytes_equal(buffer_bytes(&caller.data), content));

    struct bytes record = buffer_bytes(&caller.started);
    assert_string_equal(wire_string(record, AGENT_FIELD_PATH), "/workspace/new/deep/" ODD_NAME);
    assert_int_equal(wire_u64(record, AGENT_FIELD_MODE, 0), S_IFREG | 0666);
}

static void ranges_are_read_and_written(void **state)
{
    AUTO_CALLER struct caller caller = caller_open();

    (void)state;
    WRITE("0123456", TEXT(PATH, "f"));
    WRITE("ab", TEXT(PATH, "f"), NUMBER(OFFSET, 2));
    WRITE("789", TEXT(PATH, "f"), NUMBER(APPEND, 1));
    DO(&caller, FILE_READ, TEXT(PATH, "f"), NUMBER(OFFSET, 1), NUMBER(LENGTH, 4));
    assert_string_equal(buffer_string(&caller.data), "1ab4");
    DO(&caller, FILE_READ, TEXT(PATH, "f"), NUMBER(FROM_END, 1), NUMBER(LENGTH, 4));
    assert_string_equal(buffer_string(&caller.data), "6789");
    DO(&caller, FILE_READ, TEXT(PATH, "f"), NUMBER(OFFSET, UINT64_MAX));
    assert_int_equal(caller.data.size, 0);
}

static void a_write_follows_a_link_and_keeps_the_mode(void **state)
{
    (void)state;
    caller_shell(
        "echo old >script; chmod 4751 script; ln -s /workspace/script link; ln -s to/be dangling");
    WRITE("new", TEXT(PATH, "link"));
    WRITE("!", TEXT(PATH, "dangling"));
    assert_string_equal(caller_shell("cat script to/be; stat -c ' %a %F' script link"),
                        "new! 4751 regular file\n 777 symbolic link\n");
}

static void a_write_that_is_cut_short_changes_nothing(void **state)
{
    AUTO_CALLER struct caller caller = caller_open();

    (void)state;
    WRITE("whole", TEXT(PATH, "f"));
    caller_send(&caller, AGENT_FILE_WRITE, FIELDS(TEXT(PATH, "f")));
    caller_send_data(&caller, bytes_of_string("half"));
    caller_close(&caller);
    assert_string_equal(caller_shell("ls -A; cat f"), "f\nwhole");
}

static void what_is_no_regular_file_is_refused_without_being_opened(void **state)
{
    const struct bytes data = bytes_of_string("x");

    (void)state;
    caller_shell("mkfifo fifo; mkdir folder; touch file; ln -s loop loop");
    assert_refused(AGENT_FILE_READ, FIELDS(TEXT(PATH, "fifo")), NULL, ERROR_INVALID,
                   "not a regular");
    assert_refused(AGENT_FILE_READ, FIELDS(TEXT(PATH, "folder")), NULL, ERROR_INVALID, "a folder");
    assert_refused(AGENT_FILE_READ, FIELDS(TEXT(PATH, "no")), NULL, ERROR_NOT_FOUND,
                   "/workspace/no");
    assert_refused(AGENT_FILE_READ, NO_FIELDS, NULL, ERROR_INVALID, "a path must be given");
    assert_refused(AGENT_FILE_LIST, FIELDS(TEXT(PATH, "fifo")), NULL, ERROR_INVALID, "Not a dir");
    assert_refused(AGENT_FILE_WRITE, FIELDS(TEXT(PATH, "fifo"), NUMBER(APPEND, 1)), &data,
                   ERROR_INVALID, "not a regular");
    assert_refused(AGENT_FILE_WRITE, FIELDS(TEXT(PATH, "new/")), &data, ERROR_INVALID, "a folder");
    assert_refused(AGENT_FILE_WRITE, FIELDS(TEXT(PATH, "file/x")), &data, ERROR_INVALID,
                   "Not a dir");
    assert_refused(AGENT_FILE_WRITE, FIELDS(TEXT(PATH, "loop")), &data, ERROR_INVALID, "Too many");
}

static void paths_resolve_inside_the_root(void **state)
{
    AUTO_CALLER struct caller caller = caller_open();

    (void)state;
    caller_shell("ln -s / top");
    WRITE("a", TEXT(PATH, "../../a"));
    DO(&caller, FILE_LIST, TEXT(PATH, "top/.."));
    assert_items(&caller, "/workspace/top/../a /workspace/top/../workspace ");
    assert_refused(AGENT_FILE_REMOVE, FIELDS(TEXT(PATH, "/.."), NUMBER(RECURSIVE, 1)), NULL,
                   ERROR_INVALID, "ends in a name");
}

static void files_are_listed_made_moved_changed_and_removed(void **state)
{
    AUTO_CALLER struct caller caller = caller_open();

    (void)state;
    DO(&caller, FILE_MAKE_FOLDER, TEXT(PATH, "a/b/c"), NUMBER(MODE, 01777));
    assert_int_equal(caller_number(&caller, AGENT_FIELD_CREATED), 1);
    assert_int_equal(caller_number(&caller, AGENT_FIELD_MODE), S_IFDIR | 01777);
    DO(&caller, FILE_MAKE_FOLDER, TEXT(PATH, "a/b"));
    assert_int_equal(caller_number(&caller, AGENT_FIELD_CREATED), 0);

    caller_shell("touch f; ln -s ../kept a/link");
    assert_refused(AGENT_FILE_MAKE_FOLDER, FIELDS(TEXT(PATH, "f")), NULL, ERROR_EXISTS,
                   "not a folder");
    DO(&caller, FILE_MOVE, TEXT(PATH, "f"), TEXT(DESTINATION, "kept/g"));
    DO(&caller, FILE_CHANGE, TEXT(PATH, "a/link/g"), NUMBER(MODE, 0));
    assert_int_equal(caller_number(&caller, AGENT_FIELD_MODE), S_IFREG);
    DO(&caller, FILE_STAT, TEXT(PATH, "a/link"));
    assert_string_equal(wire_string(buffer_bytes(&caller.answer), AGENT_FIELD_LINK_TARGET),
                        "../kept");
    DO(&caller, FILE_STAT, TEXT(PATH, "a/link"), NUMBER(FOLLOW, 1));
    assert_true(S_ISDIR(caller_number(&caller, AGENT_FIELD_MODE)));
    DO(&caller, FILE_LIST, TEXT(PATH, "a"), NUMBER(DEPTH, 2));
    assert_items(&caller, "/workspace/a/b /workspace/a/b/c /workspace/a/link ");

    assert_refused(AGENT_FILE_REMOVE, FIELDS(TEXT(PATH, "a")), NULL, ERROR_CONFLICT, "not empty");
    DO(&caller, FILE_REMOVE, TEXT(PATH, "a"), NUMBER(RECURSIVE, 1));
    assert_string_equal(caller_shell("find ."), ".\n./kept\n./kept/g\n");
}

static void assert_next_changes(struct caller *watcher, size_t count, const char *expected)
{
    watcher->items.size = 0;
    while (count-- > 0)
        assert_int_equal(caller_step(watcher), AGENT_ITEM);
    assert_items(watcher, expected);
}

static void a_watch_follows_new_and_renamed_folders_and_hides_drafts(void **state)
{
    AUTO_CALLER struct caller watcher = caller_open();

    (void)state;
    caller_shell("mkdir -p ../w/old");
    caller_send(&watcher, AGENT_FILE_WATCH, FIELDS(TEXT(PATH, "/w"), NUMBER(RECURSIVE, 1)));
    assert_int_equal(caller_step(&watcher), AGENT_STARTED);
    WRITE("1", TEXT(PATH, "/w/old/f"));
    WRITE("2", TEXT(PATH, "/w/old/f"));
    assert_next_changes(&watcher, 2, "C/w/old/f M/w/old/f ");
    caller_shell("mv ../w/old ../w/new");
    assert_next_changes(&watcher, 2, "F/w/old T/w/new ");
    caller_shell("mkdir ../w/new/sub");
    assert_next_changes(&watcher, 1, "C/w/new/sub ");
    caller_shell("rm ../w/new/f; rm -r ../w");
    assert_next_changes(&watcher, 4, "R/w/new/f R/w/new/sub R/w/new R/w ");
    assert_int_equal(caller_step(&watcher), AGENT_DONE);
}

static void a_watch_of_one_file_survives_its_replacement(void **state)
{
    AUTO_CALLER struct caller watcher = caller_open();

    (void)state;
    WRITE("1", TEXT(PATH, "/f"));
    caller_send(&watcher, AGENT_FILE_WATCH, FIELDS(TEXT(PATH, "/f")));
    assert_int_equal(caller_step(&watcher), AGENT_STARTED);
    caller_shell("cd ..; echo 2 >other; mv other f; chmod 600 f");
    assert_next_changes(&watcher, 2, "T/f A/f ");
}

static void a_tree_survives_tar_in_both_directions(void **state)
{
    AUTO_CALLER struct caller caller = caller_open();

    (void)state;
    caller_shell("mkdir -p tree/$(printf %0200d 1)/empty; cd tree; seq 200000 >big; ln big hard;"
                 "ln -s /nowhere soft; mkfifo fifo; echo x >'" ODD_NAME "'; chmod 2750 0*;"
                 "truncate -s 1M sparse; find . -exec touch -hd @1000000000 {} +;"
                 "tar -cSf ../by-tar.tar --format=pax .");

    AUTO_FREE char *expected = alloc_string(caller_shell("cd tree;" DESCRIBE_TREE));
    AUTO_BUFFER struct buffer tar = read_file("workspace/by-tar.tar");
    struct bytes data = buffer_bytes(&tar);

    caller_do(&caller, AGENT_ARCHIVE_WRITE, FIELDS(TEXT(PATH, "in/here")), &data);
    caller_do(&caller, AGENT_ARCHIVE_WRITE, FIELDS(TEXT(PATH, "in/here")), &data);
    caller_shell("touch -d @1000000000 in/here/0*");
    assert_string_equal(caller_shell("cd in/here;" DESCRIBE_TREE), expected);

    DO(&caller, ARCHIVE_READ, TEXT(PATH, "tree"));
    write_file(buffer_bytes(&caller.data), FIELDS(TEXT(PATH, "out/named.tar")));
    assert_string_equal(caller_shell("cd out; tar -xpf named.tar; cd tree;" DESCRIBE_TREE),
                        expected);
    DO(&caller, ARCHIVE_READ, TEXT(PATH, "tree/."));
    write_file(buffer_bytes(&caller.data), FIELDS(TEXT(PATH, "dot.tar")));
    assert_string_equal(caller_shell("tar -tf dot.tar | grep -x './\\|./big'"), "./\n./big\n");
}

static void assert_tar_refused(const char *recipe, enum error_code code, const char *text)
{
    caller_shell(recipe);

    AUTO_BUFFER struct buffer tar = read_file("workspace/t.tar");
    struct bytes data = buffer_bytes(&tar);
    assert_refused(AGENT_ARCHIVE_WRITE, FIELDS(TEXT(PATH, "into")), &data, code, text);
}

static void a_bad_tar_is_refused_and_stays_in_its_folder(void **state)
{
    (void)state;
    caller_shell("mkdir into; echo kept >into/big; seq 99999 >big; touch f; ln -s .. up");
    assert_tar_refused("seq 999 >t.tar", ERROR_INVALID, "not a whole");
    assert_tar_refused("tar -c big | head -c 9999 >t.tar", ERROR_INVALID, "not a whole");
    assert_tar_refused("tar -cPf t.tar --xform 's,f,../out,' f", ERROR_INVALID, "\"..\"");
    assert_tar_refused("tar -cf t.tar up --xform 's,^f,up/out,;s,^into$,big,' f into",
                       ERROR_CONFLICT, "big is a file here");
    assert_string_equal(caller_shell("find . -name out -o -name '.hutch*'; cat into/big"),
                        "./into/out\nkept\n");
}

/* Three plain folders stand for the overlay, its upper layer and the image. */
static void changes_are_what_differs_where_the_upper_layer_points(void **state)
{
    AUTO_CALLER struct caller caller = caller_open();

    (void)state;
    caller_shell(
        "mkdir -p image/{gone/sub,d}; cd image; echo 1 | tee gone/sub/f d/{same,edit,mode};"
        "ln -s a link; cd ..; cp -a image now; cd now; rm -r gone; echo 2 >d/edit;"
        "chmod +x d/mode; touch d/same; ln -sf b link; mkdir -p d2; touch d2/new;"
        "cd ..; cp -a now upper; touch upper/gone");

    AUTO_FD int image = workload.image_fd = openat(workload.root_fd, "workspace/image", O_CLOEXEC);
    AUTO_FD int upper = workload.upper_fd = openat(workload.root_fd, "workspace/upper", O_CLOEXEC);
    AUTO_FD int now = workload.overlay_fd = openat(workload.root_fd, "workspace/now", O_CLOEXEC);

    assert_true(image >= 0 && upper >= 0 && now >= 0);
    DO(&caller, CHANGES, TEXT(PATH, "/"));
    assert_items(&caller,
                 "+-/d/edit +-/d/mode +/d2 +/d2/new -/gone -/gone/sub -/gone/sub/f +-/link ");
    DO(&caller, CHANGES, TEXT(PATH, "/d"));
    assert_items(&caller, "+-/d/edit +-/d/mode ");
    DO(&caller, FILE_READ, TEXT(PATH, "/gone/sub/f"), NUMBER(FROM_IMAGE, 1));
    assert_string_equal(buffer_string(&caller.data), "1\n");
}

static void a_trusted_certificate_replaces_the_last_and_is_no_change(void **state)
{
    AUTO_CALLER struct caller caller = caller_open();

    (void)state;
    caller_shell(
        "mkdir -p image/etc/ssl/certs ../run; printf root >image/etc/ssl/certs/ca-certificates.crt;"
        "ln -s certs/ca-certificates.crt image/etc/ssl/cert.pem; cp -a image/etc ..");
    assert_refused(AGENT_TRUST, FIELDS(TEXT(CERTIFICATE, "key")), NULL, ERROR_INVALID, "PEM");
    assert_string_equal(caller_shell("echo $SSL_CERT_FILE"), "\n");
    DO(&caller, TRUST, TEXT(CERTIFICATE, "-----BEGIN CERTIFICATE-----\nold\n"));
    DO(&caller, TRUST, TEXT(CERTIFICATE, "-----BEGIN CERTIFICATE-----\nnew"));
    assert_string_equal(caller_shell("grep -hv '^[#-]' ..$PIP_CERT ..$NODE_EXTRA_CA_CERTS"),
                        "root\nnew\nnew\n");

    AUTO_FD int image = workload.image_fd = openat(workload.root_fd, "workspace/image", O_CLOEXEC);
    assert_true(image >= 0);
    workload.upper_fd = workload.overlay_fd = workload.root_fd;
    DO(&caller, CHANGES, TEXT(PATH, "/etc"));
    assert_items(&caller, "");
    caller_shell("sed -i s/new/own/ ..$SSL_CERT_FILE");
    DO(&caller, CHANGES, TEXT(PATH, "/etc"));
    assert_items(&caller, "+-/etc/ssl/certs/ca-certificates.crt ");
}

static void the_root_is_read_with_its_attributes_and_without_what_was_trusted(void **state)
{
    AUTO_CALLER struct caller caller = caller_open();
    struct error err;

    (void)state;
    caller_shell(
        "cd ..; mkdir -p etc/ssl/certs usr/local/share/ca-certificates run; ln -s x link;"
        "echo root >etc/ssl/certs/ca-certificates.crt; echo x >a; ln a \"$(printf 'b\\351')\"");

    AUTO_FD int file = openat(workload.root_fd, "a", O_CLOEXEC);
    assert_int_equal(fsetxattr(file, "user.note", "kept", strlen("kept"), 0), 0);
    DO(&caller, TRUST, TEXT(CERTIFICATE, "-----BEGIN CERTIFICATE-----\nthe daemon's\n"));
    workload.overlay_fd = workload.root_fd;
    caller_do(&caller, AGENT_ROOT_READ, NO_FIELDS, NULL);
    assert_ok(file_write(workload.root_fd, "workspace/tar", buffer_bytes(&caller.data), 0600, &err),
              &err);
    assert_string_equal(
        caller_shell("exec 2>/dev/null; tar -xf tar; grep -ac 'user.note=kept' tar;"
                     "cat etc/ssl/certs/*; ls usr/local/share/ca-certificates;"
                     "readlink link; stat -c %h b*; grep -ac 'BEGIN CERT' tar || :"),
        "2\nroot\nx\n2\n0\n");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(any_bytes_go_in_and_out_under_any_name),
        TEST(ranges_are_read_and_written),
        TEST(a_write_follows_a_link_and_keeps_the_mode),
        TEST(a_write_that_is_cut_short_changes_nothing),
        TEST(what_is_no_regular_file_is_refused_without_being_opened),
        TEST(paths_resolve_inside_the_root),
        TEST(files_are_listed_made_moved_changed_and_removed),
        TEST(a_watch_follows_new_and_renamed_folders_and_hides_drafts),
        TEST(a_watch_of_one_file_survives_its_replacement),
        TEST(a_tree_survives_tar_in_both_directions),
        TEST(a_bad_tar_is_refused_and_stays_in_its_folder),
        TEST(changes_are_what_differs_where_the_upper_layer_points),
        TEST(a_trusted_certificate_replaces_the_last_and_is_no_change),
        TEST(the_root_is_read_with_its_attributes_and_without_what_was_trusted),
    };

    return cmocka_run_group_tests(tests, caller_start_agent, NULL);
}
