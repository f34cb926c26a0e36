#include "emulator/control.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/signalfd.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/fd.h"
#include "emulator/programs.h"
#include "emulator/relay.h"

enum {
    FILE_CHUNK_SIZE = 128 * KIB,
    ANSWER_TIMEOUT_MS = 300000,
    CLOCK_CHECK_MS = 10000,
};

/* A write fails when the init has ended the conversation, and the next read tells why. */
static bool send_message(struct control *control, enum control_message type, struct bytes value)
{
    struct error ignored;

    return stream_write_frame(&control->stream, type, value, &ignored) == 0;
}

static void send_number(struct control *control, enum control_message type, enum link_field field,
                        uint64_t number)
{
    AUTO_BUFFER struct buffer record = {0};

    wire_put_u64(&record, field, number);
    send_message(control, type, buffer_bytes(&record));
}

static void ask_time(struct control *control)
{
    control->asked_time_ns = clock_wall_ns();
    send_message(control, CONTROL_ASK_TIME, (struct bytes){0});
}

/*
 * The inner clock was read between the question and now. Only the part of its error that lies
 * outside that span is certain, so a slow answer never makes the clock worse.
 */
static void correct_time(struct control *control, uint64_t inner_ns)
{
    const uint64_t earliest = (uint64_t)control->asked_time_ns;
    const uint64_t latest = (uint64_t)clock_wall_ns();

    if (earliest > 0 && (inner_ns < earliest || inner_ns > latest))
        send_number(control, CONTROL_SHIFT_TIME, LINK_TIME_NS,
                    (inner_ns < earliest ? earliest : latest) - inner_ns);
    control->asked_time_ns = 0;
}

static int take_last_words(struct control *control, struct bytes record, struct error *err)
{
    const char *failure = wire_string(record, LINK_FAILURE);

    control->ended = true;
    control->powering_off = wire_u64(record, LINK_POWERING_OFF, 0);
    return failure ? error_set(err, ERROR_CRASHED, "in the emulated host: %s", failure) : 0;
}

/* Returns the type of the next message, having acted on it. */
static int receive(struct control *control, struct error *err)
{
    struct wire_field frame;

    if (stream_read_frame(&control->stream, CONTROL_MAX_SIZE, &frame, err) < 0)
        return error_wrap(err, "waiting for the emulated host");
    if (frame.tag == CONTROL_TIME)
        correct_time(control, wire_u64(frame.value, LINK_TIME_NS, 0));
    if (frame.tag == CONTROL_ENDED && take_last_words(control, frame.value, err) < 0)
        return -1;
    return frame.tag;
}

static int offer_content(struct control *control, const char *path, struct bytes content,
                         struct error *err)
{
    const XXH128_hash_t digest = XXH3_128bits(content.data, content.size);
    AUTO_BUFFER struct buffer offer = {0};

    wire_put_string(&offer, LINK_PATH, path);
    wire_put(&offer, LINK_DIGEST, &digest, sizeof(digest));
    send_message(control, CONTROL_OFFER_FILE, buffer_bytes(&offer));

    int answer = receive(control, err);
    if (answer != CONTROL_WANT)
        return answer < 0 ? -1 : 0;

    log_debug("sending %s to the emulated host", path);
    for (size_t sent = 0;; sent += FILE_CHUNK_SIZE) {
        size_t offset = MIN(sent, content.size);
        struct bytes chunk = {content.data + offset, MIN(content.size - offset, FILE_CHUNK_SIZE)};

        if (!send_message(control, CONTROL_FILE_DATA, chunk) || chunk.size == 0)
            return 0;
    }
}

static int offer_file(struct control *control, const struct program_file *file, struct error *err)
{
    AUTO_FD int fd = open(file->source, O_RDONLY | O_CLOEXEC);
    uint64_t size = 0;

    if (fd < 0)
        return error_errno(err, "opening %s", file->source);
    if (fd_size(fd, &size, err) < 0)
        return -1;

    void *content = mmap(NULL, MAX(size, 1), PROT_READ, MAP_PRIVATE, fd, 0);
    if (content == MAP_FAILED)
        return error_errno(err, "reading %s", file->source);

    int result = offer_content(control, file->path, (struct bytes){content, size}, err);
    munmap(content, MAX(size, 1));
    return result;
}

int control_start(struct control *control, const struct config *config,
                  const struct media_images *images, struct error *err)
{
    AUTO(programs_free) struct programs programs = {0};
    AUTO_BUFFER struct buffer start = {0};

    control->stream.idle_ms = ANSWER_TIMEOUT_MS;
    if (programs_list(&programs, config, err) < 0)
        return -1;
    for (size_t i = 0; i < programs.count; i++)
        if (offer_file(control, &programs.files[i], err) < 0)
            return -1;
    ask_time(control);
    if (receive(control, err) < 0)
        return -1;

    /* This process made both ends of the channel's socket, so the peer's credentials are its own.
     */
    if (relay_put_credentials(&start, control->stream.fd, err) < 0)
        return -1;
    wire_put(&start, LINK_CONFIG, config->text.data, config->text.size);
    for (size_t i = 0; i < images->count; i++)
        wire_put_string(&start, LINK_IMAGE, images->names[i]);
    send_message(control, CONTROL_START, buffer_bytes(&start));
    return 0;
}

void control_retire(struct control *control)
{
    send_message(control, CONTROL_RETIRE, (struct bytes){0});
}

static void forward_signal(struct control *control, const struct signals *signals)
{
    AUTO_BUFFER struct buffer record = {0};
    struct signalfd_siginfo info;

    if (read(signals->fd, &info, sizeof(info)) != sizeof(info))
        return;
    if (info.ssi_signo == SIGHUP) {
        if (!signals->reload(signals->config))
            return;
        wire_put(&record, LINK_CONFIG, signals->config->text.data, signals->config->text.size);
    }
    wire_put_u64(&record, LINK_SIGNAL, info.ssi_signo);
    send_message(control, CONTROL_SIGNAL, buffer_bytes(&record));
}

int control_supervise(struct control *control, const struct signals *signals, struct error *err)
{
    while (!control->ended) {
        struct pollfd fds[] = {{.fd = control->stream.fd, .events = POLLIN},
                               {.fd = signals->fd, .events = POLLIN}};
        bool buffered = stream_buffered(&control->stream).size > 0;

        wait_for(fds, ARRAY_SIZE(fds), clock_deadline(buffered ? 0 : CLOCK_CHECK_MS));
        if (fds[1].revents)
            forward_signal(control, signals);
        else if (!buffered && !fds[0].revents && control->asked_time_ns == 0)
            ask_time(control);
        if ((buffered || fds[0].revents) && receive(control, err) < 0)
            return -1;
    }
    return 0;
}
