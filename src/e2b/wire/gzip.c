#include "e2b/wire/gzip.h"

#include "base/alloc.h"

enum {
    OUTPUT_SIZE = 128 * KIB,
    GZIP_WRAPPER = 16, /* added to the window's bits, as zlib.h says */
};

static int next_inflated(struct e2b_source *source, struct bytes *piece, struct error *err)
{
    struct e2b_gzip *gzip = CONTAINER_OF(source, struct e2b_gzip, source);
    z_stream *zlib = &gzip->zlib;

    /* zlib reads a member's trailer only after its last output, so input outlasts output. */
    for (*piece = (struct bytes){0}; piece->size == 0;) {
        if (zlib->avail_in == 0) {
            struct bytes input;

            if (gzip->input->next(gzip->input, &input, err) < 0)
                return -1;
            if (input.size == 0)
                return gzip->at_member_end ? 0
                                           : error_set(err, ERROR_INVALID, "the gzip is cut short");
            zlib->next_in = (uint8_t *)input.data;
            zlib->avail_in = (uInt)input.size;
        }
        if (gzip->at_member_end)
            inflateReset(zlib);
        zlib->next_out = gzip->output;
        zlib->avail_out = OUTPUT_SIZE;

        int status = inflate(zlib, Z_NO_FLUSH);
        if (status != Z_OK && status != Z_STREAM_END)
            return error_set(err, ERROR_INVALID, "the gzip is damaged: %s",
                             zlib->msg ? zlib->msg : zError(status));
        gzip->at_member_end = status == Z_STREAM_END;
        *piece = (struct bytes){gzip->output, OUTPUT_SIZE - zlib->avail_out};
    }
    return 0;
}

void e2b_gzip_init(struct e2b_gzip *gzip, struct e2b_source *input)
{
    *gzip = (struct e2b_gzip){
        .source = {next_inflated}, .input = input, .output = alloc_resize(NULL, OUTPUT_SIZE, 1)};
    if (inflateInit2(&gzip->zlib, GZIP_WRAPPER + MAX_WBITS) != Z_OK)
        abort(); /* out of memory, as in alloc.h */
}

void e2b_gzip_free(struct e2b_gzip *gzip)
{
    if (gzip->output)
        inflateEnd(&gzip->zlib);
    free(TAKE(gzip->output));
}
