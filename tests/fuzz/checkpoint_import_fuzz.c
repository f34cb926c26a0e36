/*
 * A hostile export, imported into a real store. The input is what lies inside the compression, and
 * its manifest gets a right checksum. The store lives in a fiber, on a thread of its own.
 */
#include <errno.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/fiber.h"
#include "hutch/checkpoint_format.h"
#include "store/rig.h"
#include "store/streams.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static struct rig rig;
static struct buffer stream;
static sem_t offered;
static sem_t finished;

static void import_each(void *unused)
{
    char name[NAME_SIZE];
    struct error err;

    (void)unused;
    for (rig = rig_without_image();; sem_post(&finished)) {
        TEMP_FAILURE_RETRY(sem_wait(&offered));

        struct checkpoint *imported =
            import_from_memory(rig.store, buffer_bytes(&stream), SIZE_MAX, name, &err);
        if (imported)
            assert_sound(&rig);
        checkpoint_release(&imported);
        if (rig_count(&rig, "data", "") != 0)
            abort();
    }
}

static void *run_store(void *unused)
{
    fiber_run(import_each, NULL);
    return unused;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static pthread_t thread;
    AUTO_BUFFER struct buffer plain = {0};

    if (size == 0)
        return 0;
    if (!thread && (sem_init(&offered, 0, 0) < 0 || sem_init(&finished, 0, 0) < 0 ||
                    pthread_create(&thread, NULL, run_store, NULL) != 0))
        abort();
    buffer_append(&plain, data, size);
    exported_reseal_manifest(exported_frame(buffer_bytes(&plain), EXPORT_MANIFEST));
    stream = exported_pack(buffer_bytes(&plain));
    sem_post(&offered);
    TEMP_FAILURE_RETRY(sem_wait(&finished));
    buffer_free(&stream);
    return 0;
}
