#include "broker/proxy.h"

#include <string.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/text.h"
#include "broker/addresses.h"

#define END_OF_HEAD "\r\n\r\n"
#define VERSION "HTTP/1."

enum {
    LONGEST_HEAD = 16 * KIB,
    LONGEST_QUOTE = 100,
};

static int send_request(struct stream *stream, const struct network_config *config,
                        const char *host, uint16_t port, struct error *err)
{
    AUTO_FREE char *authority =
        strchr(host, ':') ? alloc_printf("[%s]:%u", host, port) : alloc_printf("%s:%u", host, port);
    AUTO_BUFFER struct buffer request = {0};

    buffer_printf(&request, "CONNECT %s HTTP/1.1\r\nHost: %s", authority, authority);
    if (config->proxy_credentials) {
        buffer_printf(&request, "\r\nProxy-Authorization: Basic ");
        text_append_base64(&request, bytes_of_string(config->proxy_credentials));
    }
    buffer_printf(&request, END_OF_HEAD);
    return stream_write(stream, request.data, request.size, err);
}

/* A byte at a time: what follows the head is the host's, and must stay in the socket. */
static int read_head(struct stream *stream, struct buffer *head, struct error *err)
{
    const size_t end_size = strlen(END_OF_HEAD);

    while (head->size < end_size ||
           memcmp(head->data + head->size - end_size, END_OF_HEAD, end_size) != 0) {
        ssize_t count = stream_read(stream, buffer_reserve(head, 1), 1, err);

        if (count < 0)
            return -1;
        if (count == 0 || ++head->size > LONGEST_HEAD)
            return error_set(err, ERROR_UNAVAILABLE, "its answer is not HTTP");
    }
    return 0;
}

static int check_status(const char *head, struct error *err)
{
    struct bytes line = {(const uint8_t *)head, MIN(strcspn(head, "\r"), LONGEST_QUOTE)};
    const char *status = strchr(head, ' ');
    AUTO_BUFFER struct buffer quote = {0};

    if (text_starts_with(head, VERSION) && status && status[1] == '2')
        return 0;
    text_append_printable(&quote, line);
    return error_set(err, ERROR_UNAVAILABLE, "it answered \"%s\"", buffer_string(&quote));
}

int proxy_read_answer(struct stream *stream, struct error *err)
{
    AUTO_BUFFER struct buffer head = {0};

    return read_head(stream, &head, err) < 0 ? -1 : check_status(buffer_string(&head), err);
}

int proxy_connect(const struct network_config *config, const char *host, uint16_t port,
                  int64_t deadline, struct error *err)
{
    const struct egress_target *proxy = &config->proxy;
    AUTO(stream_close) struct stream stream = STREAM_CLOSED;
    struct addresses addresses;
    struct egress_address chosen;

    stream.deadline = deadline;
    if (addresses_resolve(&addresses, config, &proxy->host, deadline, err) < 0 ||
        (stream.fd = addresses_connect(&addresses, proxy->port, deadline, &chosen, err)) < 0 ||
        send_request(&stream, config, host, port, err) < 0 || proxy_read_answer(&stream, err) < 0)
        return error_wrap(err, "the proxy %s", proxy->host.text);
    return fd_take(&stream.fd);
}
