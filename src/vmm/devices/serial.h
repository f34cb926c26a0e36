/*
 * A 16550A serial port that only transmits, into the console log (format/console.h). Its line is
 * infinitely fast, so a guest never waits for it. Output is gathered, and written when a page is
 * full or a moment after it began.
 */
#pragma once

#include "format/console.h"
#include "vmm/devices/devices.h"
#include "vmm/devices/lock.h"
#include "vmm/devices/loop.h"

/* Saved as these bytes. Any values are safe. */
struct serial_registers {
    uint8_t interrupt_enable;
    uint8_t fifo_control;
    uint8_t line_control;
    uint8_t modem_control;
    uint8_t scratch;
    uint8_t divisor[2];
    uint8_t interrupt_pending;
};

struct serial {
    struct fair_lock lock;
    const struct device_hooks *hooks;
    struct serial_registers registers;
    bool restored;

    struct console_writer console;
    int flush_timer;
    size_t output_size;
    uint8_t output[CONSOLE_MAX_APPEND];
};

/* Call serial_close() even if this fails. */
int serial_open(struct serial *serial, struct loop *loop, const struct device_hooks *hooks,
                int console_fd, struct error *err);
void serial_close(struct serial *serial);

/* `offset` is below SERIAL_PORT_COUNT. */
uint8_t serial_read(struct serial *serial, unsigned offset);
void serial_write(struct serial *serial, unsigned offset, uint8_t value);

void serial_flush(struct serial *serial);

void serial_save(struct serial *serial, struct buffer *state);
int serial_restore(struct serial *serial, struct bytes state, struct error *err);

/* Repeats an interrupt that may have been on its way when the restored state was saved. */
void serial_resume(struct serial *serial);
