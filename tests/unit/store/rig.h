/* A store in a folder of its own, with one shipped image, and ways to look at it from outside. */
#pragma once

#include "store/fake_vmm.h"
#include "testing.h"

struct rig {
    const char *state;
    const char *share;
    char image_digest[DIGEST_TEXT_SIZE];
    struct store *store;
};

/* Runs the tests in a fiber, as the store needs. Those that fail are counted in the result. */
#define RUN_STORE_TESTS(name, tests) rig_run_tests(name, tests, ARRAY_SIZE(tests))
int rig_run_tests(const char *name, const struct CMUnitTest *tests, size_t count);

/* Each of the first kind ships an image of its own. */
struct rig rig_new(void);
struct rig rig_without_image(void);
void rig_open(struct rig *rig);
void rig_close(struct rig *rig);
void rig_reopen(struct rig *rig);

/* Runs SQL on the catalog of a closed store. The second makes it look as if from an earlier boot.
 */
void rig_edit_catalog(const struct rig *rig, const char *sql);
void rig_reboot(const struct rig *rig);

/* Copies the files of an open store, as a killed daemon leaves them. The copy is not open. */
struct rig rig_copy(const struct rig *rig);

/* A machine with a blank disk, and some pages written. */
void rig_boot(const struct rig *rig, struct fake_vmm *vmm);

/* A kept checkpoint of a machine that is gone again. */
struct checkpoint *rig_checkpoint(const struct rig *rig, const char *name,
                                  struct fake_content *content);

/* Borrowed. NULL if there is none. */
struct checkpoint *rig_named(const struct rig *rig, const char *name);
struct stored_sandbox rig_sandbox(const struct rig *rig, const struct id *id);

/* Collects, and counts the files in a folder of the state whose names end so. */
size_t rig_count(const struct rig *rig, const char *folder, const char *ending);

/* The path of a checkpoint's newest file whose name ends so, which the caller frees, and its id. */
char *rig_path(const struct rig *rig, const struct checkpoint *checkpoint, const char *ending,
               char id[DIGEST_TEXT_SIZE]);

/* Flips a bit in the first bytes that the file holds. Doing it again mends the file. */
void rig_damage(const char *path);

/* Fails unless the store verifies, and has exactly the files that its checkpoints name. */
void assert_sound(const struct rig *rig);
