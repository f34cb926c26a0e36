/* The serial port and the console log that it feeds. */
#include <linux/serial_reg.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/wait.h"
#include "format/console.h"
#include "vmm/fake_guest.h"

static void out(struct fake_guest *guest, unsigned offset, uint8_t value)
{
    assert_true(devices_port_write(guest->devices, SERIAL_PORT_BASE + offset, value));
}

static uint8_t in(struct fake_guest *guest, unsigned offset)
{
    uint8_t value = 0;

    assert_true(devices_port_read(guest->devices, SERIAL_PORT_BASE + offset, &value));
    return value;
}

static void print(struct fake_guest *guest, const char *text)
{
    while (*text)
        out(guest, UART_TX, *text++);
}

static uint64_t size_of(int fd)
{
    struct error err;
    uint64_t size = 0;

    assert_ok(fd_size(fd, &size, &err), &err);
    return size;
}

static void assert_log(int fd, struct bytes expected)
{
    AUTO_BUFFER struct buffer log = {0};
    struct error err;

    assert_ok(console_read(fd, &log, &err), &err);
    assert_true(bytes_equal(buffer_bytes(&log), expected));
}

static void output_is_gathered_and_then_written_unasked(void **state)
{
    AUTO_GUEST struct fake_guest *guest = fake_guest_boot((struct fake_options){0});

    (void)state;
    print(guest, "no newline");
    assert_log(guest->console_fd, bytes_of_string(""));
    for (int64_t deadline = clock_deadline(30000);
         size_of(guest->console_fd) == 0 && clock_now_ms() < deadline; wait_ms(1))
        fake_settle(guest);
    assert_log(guest->console_fd, bytes_of_string("no newline"));
    print(guest, ", last words");
    devices_flush_console(guest->devices);
    assert_log(guest->console_fd, bytes_of_string("no newline, last words"));
}

static void a_flood_keeps_the_newest_bytes_in_a_bounded_file(void **state)
{
    static uint8_t text[3 * CONSOLE_CAPACITY];
    AUTO_GUEST struct fake_guest *guest = fake_guest_boot((struct fake_options){0});

    (void)state;
    test_random_fill(text, sizeof(text));
    for (size_t done = 0; done < sizeof(text);) {
        size_t end = done + test_random_below(20000);

        for (; done < MIN(end, sizeof(text)); done++)
            out(guest, UART_TX, text[done]);
        devices_flush_console(guest->devices);
        size_t kept = MIN(done, CONSOLE_CAPACITY);
        assert_log(guest->console_fd, (struct bytes){text + done - kept, kept});
    }
    assert_true(size_of(guest->console_fd) < CONSOLE_CAPACITY + 2 * CONSOLE_MAX_APPEND);
}

static void the_divisor_is_not_output(void **state)
{
    AUTO_GUEST struct fake_guest *guest = fake_guest_boot((struct fake_options){0});

    (void)state;
    out(guest, UART_LCR, UART_LCR_DLAB);
    out(guest, UART_DLL, 12);
    out(guest, UART_DLM, UART_IER_THRI);
    assert_int_equal(in(guest, UART_DLL), 12);
    out(guest, UART_LCR, UART_LCR_WLEN8);
    assert_int_equal(in(guest, UART_IER), 0);
    print(guest, "a");
    devices_flush_console(guest->devices);
    assert_log(guest->console_fd, bytes_of_string("a"));
    assert_false(devices_port_write(guest->devices, SERIAL_PORT_BASE + SERIAL_PORT_COUNT, 0));
}

static void a_burst_interrupts_once_and_a_restore_repeats_that(void **state)
{
    AUTO_GUEST struct fake_guest *guest = fake_guest_boot((struct fake_options){0});

    (void)state;
    out(guest, UART_IER, UART_IER_THRI);
    assert_int_equal(guest->interrupts[SERIAL_IRQ], 1);
    assert_int_equal(in(guest, UART_IIR), UART_IIR_THRI);
    assert_int_equal(in(guest, UART_IIR), UART_IIR_NO_INT);
    print(guest, "sixteen letters.");
    assert_true(in(guest, UART_LSR) & UART_LSR_THRE);

    AUTO_GUEST struct fake_guest *child = fake_guest_fork(guest);
    assert_int_equal(guest->interrupts[SERIAL_IRQ], 2);
    assert_int_equal(child->interrupts[SERIAL_IRQ], 1);
    assert_int_equal(in(child, UART_IIR), UART_IIR_THRI);
}

static void a_damaged_log_is_an_error(void **state)
{
    AUTO_FD int fd = memfd_create("console", MFD_CLOEXEC);
    AUTO_BUFFER struct buffer log = {0};
    struct console_writer writer = {.fd = fd};
    struct error err;

    (void)state;
    assert_ok(console_append(&writer, bytes_of_string("text"), &err), &err);
    assert_int_equal(pwrite(fd, &(uint64_t){UINT64_MAX}, 8, 16), 8);
    assert_int_equal(console_read(fd, &log, &err), -1);
    assert_error(&err, ERROR_CORRUPT, "ends too early");
    assert_int_equal(pwrite(fd, "\2", 1, 8), 1);
    assert_int_equal(console_read(fd, &log, &err), -1);
    assert_error(&err, ERROR_INCOMPATIBLE, "newer");
    assert_int_equal(pwrite(fd, "x", 1, 0), 1);
    assert_int_equal(console_read(fd, &log, &err), -1);
    assert_error(&err, ERROR_CORRUPT, "header");
    assert_int_equal(log.size, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(output_is_gathered_and_then_written_unasked),
        cmocka_unit_test(a_flood_keeps_the_newest_bytes_in_a_bounded_file),
        cmocka_unit_test(the_divisor_is_not_output),
        cmocka_unit_test(a_burst_interrupts_once_and_a_restore_repeats_that),
        cmocka_unit_test(a_damaged_log_is_an_error),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
