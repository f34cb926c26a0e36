/* The transcripts are what Buildah 1.28 prints. */
#include "daemon/build/transcript.h"

#include <string.h>

#include "base/alloc.h"
#include "testing.h"

#define STEP(line, text) "{\"line\": " #line ", \"text\": \"" text "\"}"

static struct transcript transcript;
static struct buffer heard;

static int listen_to(void *context, json_object *event, struct error *err)
{
    AUTO_JSON json_object *owned = event;
    const char *type = json_get_string(owned, "type");

    (void)context;
    (void)err;
    if (strcmp(type, "step") == 0)
        buffer_printf(&heard, "<%d.%d/%d@%d %s>", (int)json_get_int(event, "stage"),
                      (int)json_get_int(event, "number"), (int)json_get_int(event, "count"),
                      (int)json_get_int(event, "line"), json_get_string(event, "instruction"));
    else
        buffer_printf(&heard, "%s",
                      strcmp(type, "cached") == 0 ? "<cached>" : json_get_string(event, "text"));
    return 0;
}

static int forget(void **state)
{
    (void)state;
    json_object_put(transcript.stages);
    transcript_free(&transcript);
    transcript = (struct transcript){.listen = listen_to};
    buffer_free(&heard);
    return 0;
}

/* Feeds it in pieces of random sizes. */
static const char *report(const char *stages, const char *text)
{
    struct error err;

    forget(NULL);
    transcript.stages = json_tokener_parse(stages);
    for (size_t left = strlen(text); left > 0;) {
        size_t size = 1 + test_random_below(MIN(left, 40));

        assert_ok(transcript_feed(&transcript, (struct bytes){(const uint8_t *)text, size}, &err),
                  &err);
        text += size;
        left -= size;
    }
    assert_ok(transcript_finish(&transcript, &err), &err);
    return buffer_string(&heard);
}

static const char *blame(void)
{
    static struct error err;

    transcript_blame(&transcript, ERROR_INVALID, NULL, &err);
    return err.message;
}

static void steps_are_the_users_own_wherever_their_lines_begin(void **state)
{
    (void)state;
    assert_string_equal(
        report("[[" STEP(1, "FROM a") ", null," STEP(2, "RUN b") "," STEP(
                   4, "RUN c") "],"
                               "[" STEP(5, "FROM d") "," STEP(6, "RUN e") "]]",
               "[1/2] STEP 1/4: FROM 62ba AS x\n"
               "[1/2] STEP 2/4: ARG ADDED=1\n--> Using cache 07ed\n"
               "[1/2] STEP 3/4: RUN b\n--> Using cache aa96\n"
               "[1/2] STEP 4/4: RUN c\nSTEP 1/2: another build's\n--> Using cache too\nno end"
               "[2/2] STEP 1/3: FROM x AS y\n"
               "[2/2] STEP 2/3: RUN trigger\n"
               "[2/2] STEP 3/3: RUN e\nlast[2/2] COMMIT\n"),
        "<1.1/3@1 FROM a><1.2/3@2 RUN b><cached>"
        "<1.3/3@4 RUN c>STEP 1/2: another build's\n--> Using cache too\nno end\n"
        "<2.1/3@5 FROM d><2.2/3@0 RUN trigger><2.3/3@6 RUN e>last\n");
    assert_int_equal(transcript.steps_run, 3);
    assert_int_equal(transcript.steps_cached, 1);
}

static void a_failure_names_its_step(void **state)
{
    const char *stages = "[[" STEP(1, "FROM a") "," STEP(7, "RUN <<EOF") "]]";

    (void)state;
    report(stages,
           "STEP 1/2: FROM a\nSTEP 2/2: RUN [\"sh\"]\nError: its own\n"
           "xError: building at STEP \"RUN sh -c echo \": x\nfalse\": while running runtime: "
           "exit status 3\n");
    assert_string_equal(blame(), "step 2/2, line 7 (RUN <<EOF) failed: exit status 3");
    report(stages, "STEP 1/2: FROM a\nSTEP 2/2: COPY\nError: building at STEP \"COPY\": no file");
    assert_string_equal(blame(), "step 2/2, line 7 (RUN <<EOF) failed: no file");
    report(stages, "Error: parsing main Dockerfile: ENV must have two arguments\n");
    assert_string_equal(blame(),
                        "the build failed: parsing main Dockerfile: ENV must have two arguments");
}

static void endless_lines_pass_whole_in_bounded_memory(void **state)
{
    AUTO_BUFFER struct buffer noise = {0};

    (void)state;
    while (noise.size < MIB)
        buffer_printf(&noise, "\xe2\x82\xac.");

    const char *text = buffer_string(&noise);
    AUTO_FREE char *printed =
        alloc_printf("STEP 1/3: FROM a\nSTEP 2/3: RUN %s\n%sSTEP 3/3: RUN c\n", text, text);
    AUTO_FREE char *expected = alloc_printf("<1.1/3@1 a><1.2/3@2 b>%s\n<1.3/3@3 c>", text);
    assert_true(strcmp(report("[[" STEP(1, "a") "," STEP(2, "b") "," STEP(3, "c") "]]", printed),
                       expected) == 0);
    assert_in_range(transcript.line.capacity, 0, 64 * KIB);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(steps_are_the_users_own_wherever_their_lines_begin),
        cmocka_unit_test(a_failure_names_its_step),
        cmocka_unit_test(endless_lines_pass_whole_in_bounded_memory),
    };

    return cmocka_run_group_tests(tests, NULL, forget);
}
