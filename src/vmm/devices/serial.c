#include "vmm/devices/serial.h"

#include <linux/serial_reg.h>
#include <string.h>

#include "base/fd.h"

enum {
    FLUSH_DELAY_MS = 20,
    INTERRUPT_ENABLE_BITS = UART_IER_RDI | UART_IER_THRI | UART_IER_RLSI | UART_IER_MSI,
    IIR_FIFO_ENABLED = 0xc0,
};

/* A log that cannot be written loses the text, and must not stop the guest. */
static void flush(struct serial *serial)
{
    struct error ignored;

    if (serial->output_size > 0)
        console_append(&serial->console, (struct bytes){serial->output, serial->output_size},
                       &ignored);
    serial->output_size = 0;
}

void serial_flush(struct serial *serial)
{
    LOCKED(&serial->lock);
    flush(serial);
}

static void on_flush_timer(void *context, uint32_t detail, uint32_t events)
{
    (void)detail;
    (void)events;
    serial_flush(context);
}

int serial_open(struct serial *serial, struct loop *loop, const struct device_hooks *hooks,
                int console_fd, struct error *err)
{
    serial->lock = FAIR_LOCK_FREE;
    serial->hooks = hooks;
    serial->console.fd = console_fd;
    serial->flush_timer = loop_add_timer(loop_add_handler(loop, on_flush_timer, serial), err);
    return serial->flush_timer < 0 ? -1 : 0;
}

void serial_close(struct serial *serial)
{
    flush(serial);
    fd_close(&serial->flush_timer);
}

/* The transmitter is always empty, which is the only thing that it interrupts for. */
static void announce_empty(struct serial *serial)
{
    struct serial_registers *registers = &serial->registers;

    if (registers->interrupt_pending || !(registers->interrupt_enable & UART_IER_THRI))
        return;
    registers->interrupt_pending = true;
    serial->hooks->interrupt(serial->hooks->context, SERIAL_IRQ);
}

static void transmit(struct serial *serial, uint8_t byte)
{
    if (serial->output_size == 0)
        loop_start_timer(serial->flush_timer, FLUSH_DELAY_MS);
    serial->output[serial->output_size++] = byte;
    if (serial->output_size == sizeof(serial->output))
        flush(serial);
    announce_empty(serial);
}

static bool selects_divisor(const struct serial_registers *registers, unsigned offset)
{
    return registers->line_control & UART_LCR_DLAB && offset < sizeof(registers->divisor);
}

static uint8_t identify_interrupt(struct serial_registers *registers)
{
    uint8_t cause = registers->interrupt_pending ? UART_IIR_THRI : UART_IIR_NO_INT;

    registers->interrupt_pending = false;
    return cause | (registers->fifo_control & UART_FCR_ENABLE_FIFO ? IIR_FIFO_ENABLED : 0);
}

uint8_t serial_read(struct serial *serial, unsigned offset)
{
    LOCKED(&serial->lock);
    struct serial_registers *registers = &serial->registers;

    if (selects_divisor(registers, offset))
        return registers->divisor[offset];
    switch (offset) {
    case UART_IER:
        return registers->interrupt_enable;
    case UART_IIR:
        return identify_interrupt(registers);
    case UART_LCR:
        return registers->line_control;
    case UART_MCR:
        return registers->modem_control;
    case UART_LSR:
        return UART_LSR_THRE | UART_LSR_TEMT;
    case UART_MSR:
        return UART_MSR_DCD | UART_MSR_DSR | UART_MSR_CTS;
    case UART_SCR:
        return registers->scratch;
    default:
        return 0;
    }
}

void serial_write(struct serial *serial, unsigned offset, uint8_t value)
{
    LOCKED(&serial->lock);
    struct serial_registers *registers = &serial->registers;

    if (selects_divisor(registers, offset)) {
        registers->divisor[offset] = value;
        return;
    }
    switch (offset) {
    case UART_TX:
        transmit(serial, value);
        break;
    case UART_IER:
        registers->interrupt_enable = value & INTERRUPT_ENABLE_BITS;
        if (!(value & UART_IER_THRI))
            registers->interrupt_pending = false;
        announce_empty(serial);
        break;
    case UART_FCR:
        registers->fifo_control = value;
        break;
    case UART_LCR:
        registers->line_control = value;
        break;
    case UART_MCR:
        registers->modem_control = value;
        break;
    case UART_SCR:
        registers->scratch = value;
        break;
    }
}

void serial_save(struct serial *serial, struct buffer *state)
{
    LOCKED(&serial->lock);
    buffer_append(state, &serial->registers, sizeof(serial->registers));
}

int serial_restore(struct serial *serial, struct bytes state, struct error *err)
{
    LOCKED(&serial->lock);

    if (state.size != sizeof(serial->registers))
        return error_set(err, ERROR_CORRUPT, "the serial port's state is damaged");
    memcpy(&serial->registers, state.data, state.size);
    serial->restored = true;
    return 0;
}

void serial_resume(struct serial *serial)
{
    LOCKED(&serial->lock);

    if (serial->restored && serial->registers.interrupt_pending)
        serial->hooks->interrupt(serial->hooks->context, SERIAL_IRQ);
    serial->restored = false;
}
