/*
 * Imports an archive into import_folder()/image and looks at the result, through libext2fs's reader
 * and e2fsck. Each import replaces the last.
 *
 * A listing uses the words of archives.h, sorted, except that each name of a file with several is
 * shown as "name=text*COUNT".
 */
#pragma once

#include <ext2fs/ext2fs.h>

#include "base/json.h"
#include "image/limits.h"

/* Fails unless the import works, its digest and size are true, and e2fsck is content. */
void assert_imports(struct bytes archive);
void assert_imports_as(struct bytes archive, const char *listing);
void assert_refused(struct bytes archive, enum error_code code, const char *text);

/* For the next import only. */
extern struct image_limits next_limits;

/* These are about the last import that worked. */
json_object *imported_result(void);
const char *imported_listing(void);
struct ext2_inode_large imported_inode(const char *path);
struct bytes imported_data(const char *path);

/* `data` is NULL if the file has no such attribute. */
struct bytes imported_xattr(const char *path, const char *name);

const char *import_folder(void);

/* Runs a shell command in import_folder() and returns its exit status. */
int run_shell(const char *format, ...) PRINTF_LIKE(1, 2);

/* A cmocka teardown, which calls archives_free() too. */
int imported_free(void **state);

#define IMPORT_TEST(name) cmocka_unit_test_teardown(name, imported_free)
