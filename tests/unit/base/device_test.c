/* A FIFO with no reader refuses a writer with ENXIO, as a device does whose driver is not ready. */
#include <fcntl.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/device.h"
#include "base/fd.h"
#include "in_fiber.h"

enum {
    FLAGS = O_WRONLY | O_NONBLOCK,
    BRIEF_MS = 20,
};

static const char *node;
static int reader_fd;

static void set_up_and_run(void *test)
{
    AUTO_FREE char *path = alloc_printf("%s/node", test_folder());

    assert_int_equal(mkfifo(path, 0600), 0);
    node = path;
    ((void (*)(void))test)();
    node = NULL;
}

static void become_ready(void *unused)
{
    (void)unused;
    wait_ms(BRIEF_MS);
    reader_fd = open(node, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
}

static void a_node_that_comes_before_its_device_is_waited_for(void)
{
    struct error err;

    fiber_spawn(become_ready, NULL);

    AUTO_FD int fd = device_open(node, FLAGS, clock_deadline(60 * MS_PER_S), &err);
    assert_ok(fd, &err);
    fd_close(&reader_fd);
}

static void a_device_that_never_comes_is_named(void)
{
    struct error err;

    assert_int_equal(device_open(node, FLAGS, clock_deadline(BRIEF_MS), &err), -1);
    assert_error(&err, ERROR_INTERNAL, node);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        IN_FIBER(a_node_that_comes_before_its_device_is_waited_for),
        IN_FIBER(a_device_that_never_comes_is_named),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
