#include "dockerfile/plan.h"

#include <string.h>

#include "base/alloc.h"
#include "testing.h"

#define HEAD "# escape=\\\n"

static struct plan plan;
static struct buffer asked;

static char *name_image(void *context, const char *reference, struct error *err)
{
    (void)context;
    buffer_printf(&asked, "%s ", reference);
    if (strcmp(reference, "absent") != 0)
        return alloc_printf("<%s>", reference);
    error_set(err, ERROR_NOT_FOUND, "no such image");
    return NULL;
}

static int forget(void **state)
{
    (void)state;
    plan_free(&plan);
    buffer_free(&asked);
    return 0;
}

static int make(struct bytes dockerfile, const char *args, const char *target, struct error *err)
{
    AUTO_JSON json_object *given = args ? json_tokener_parse(args) : NULL;

    forget(NULL);
    return plan_make(
        &plan, dockerfile,
        &(struct plan_request){.args = given, .target = target, .name_image = name_image}, err);
}

static const char *planned(const char *dockerfile, const char *args, const char *target)
{
    struct error err;

    assert_ok(make(bytes_of_string(dockerfile), args, target, &err), &err);
    return buffer_string(&plan.text);
}

static void assert_refused(const char *dockerfile, enum error_code code, const char *text)
{
    struct error err;

    assert_int_equal(make(bytes_of_string(dockerfile), NULL, NULL, &err), -1);
    assert_error(&err, code, text);
}

static void a_file_reads_the_same_however_it_was_saved(void **state)
{
    static const char *const spellings[] = {
        "FROM a\nRUN x \\\n  # why\n\n y\n",
        "\xef\xbb\xbf"
        "FROM a\r\nRUN x \\\r\n  # why\r\n\r\n y\r\n",
        "FROM a\rRUN x \\\r  # why\r\r y",
        "  from\ta  \n\trun x \\ \t\n# caf\xe9\n y \\\n\n",
    };
    const char *expected = HEAD "FROM <a> AS hutch-stage-0\nRUN x  y\n";
    AUTO_BUFFER struct buffer wide = {0};
    struct error err;

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(spellings); i++) {
        assert_string_equal(planned(spellings[i], NULL, NULL), expected);
        assert_string_equal(
            json_text(plan.stages),
            "[[{\"line\":1,\"text\":\"FROM a\"},{\"line\":2,\"text\":\"RUN x  y\"}]]");
    }
    buffer_append(&wide, "\xff\xfe", 2);
    for (const char *at = spellings[0]; *at; at++)
        buffer_append(&wide, (char[]){*at, 0}, 2);
    assert_ok(make(buffer_bytes(&wide), NULL, NULL, &err), &err);
    assert_string_equal(buffer_string(&plan.text), expected);
}

static void only_the_first_lines_can_change_the_escape(void **state)
{
    (void)state;
    assert_string_equal(
        planned("\xef\xbb\xbf#syntax=x\r\n# Escape = `\r\nFROM a AS b\nRUN c:\\ `\nd\n", NULL,
                NULL),
        "# escape=`\nFROM <a> AS b\nRUN c:\\ d\n");
    assert_string_equal(planned("# note\n# escape=`\nFROM a AS b\nRUN c `\n", NULL, NULL),
                        HEAD "FROM <a> AS b\nRUN c `\n");
}

static void args_before_the_first_from_choose_the_image(void **state)
{
    const char *text = "ARG A=one B=\"$A-two\" EMPTY= UNSET\n"
                       "FROM --platform=$BUILDPLATFORM ${B}/'$A'\\$${EMPTY:-e}${EMPTY-f}${UNSET-g}"
                       "${A:+h}${UNSET+i}$UNDECLARED:$TARGETARCH\n";

    (void)state;
    planned(text, NULL, NULL);
    assert_string_equal(buffer_string(&asked), "one-two/$A$egh:amd64 ");
    planned(text, "{\"A\": \"$x\", \"UNSET\": \"u\", \"UNDECLARED\": \"no\"}", NULL);
    assert_string_equal(buffer_string(&asked), "$x-two/$A$euhi:amd64 ");
}

static void only_the_stages_that_the_target_needs_are_kept(void **state)
{
    const char *text = "FROM --platform=linux/arm64 unused\n"
                       "FROM tools\n"
                       "FROM base AS Base\n"
                       "FROM BASE AS built\n"
                       "RUN --mount=type=bind,from=1,target=/t --mount=type=cache,target=/c make\n"
                       "FROM scratch\n"
                       "COPY --link --chmod=755 --from=Built /a /b\n"
                       "COPY --from=other:1 /c --link\n";

    (void)state;
    assert_string_equal(planned(text, NULL, NULL),
                        HEAD "FROM <tools> AS hutch-stage-1\n"
                             "FROM <base> AS base\n"
                             "FROM base AS built\n"
                             "RUN --mount=type=bind,from=hutch-stage-1,target=/t "
                             "--mount=type=cache,target=/c make\n"
                             "FROM scratch AS hutch-stage-4\n"
                             "COPY --chmod=755 --from=built /a /b\n"
                             "COPY --from=<other:1> /c --link\n");
    assert_int_equal(json_length(plan.stages), 4);
    assert_string_equal(planned(text, NULL, "BASE"), HEAD "FROM <base> AS base\n");
}

static void here_documents_become_scripts_and_files(void **state)
{
    (void)state;
    assert_string_equal(planned("FROM a AS b\r\n"
                                "RUN <<EOF\r\n# kept\r\nFROM x \\\r\nEOF\r\n"
                                "RUN echo '<<NO' $((1<<2)) <<<no\n"
                                "SHELL [\"bash\", \"-ec\"]\n"
                                "FROM b AS c\n"
                                "RUN cat <<-'A' 3<<B\n\t$a\n\tA\nb\nB\n"
                                "RUN <<P\n#!/usr/bin/env python3\npass\nP\n"
                                "COPY --chmod=600 <<\"one\" <<two /etc/\n$1\none\ntwo\n",
                                NULL, NULL),
                        HEAD "FROM <a> AS b\n"
                             "RUN [\"/bin/sh\",\"-c\",\"# kept\\nFROM x \\\\\\n\"]\n"
                             "RUN echo '<<NO' $((1<<2)) <<<no\n"
                             "SHELL [\"bash\", \"-ec\"]\n"
                             "FROM b AS c\n"
                             "RUN [\"bash\",\"-ec\",\"cat <<-'A' 3<<B\\n$a\\nA\\nb\\nB\"]\n"
                             "RUN [\"bash\",\"-ec\",\"exec /usr/bin/env python3 /dev/fd/3 3<<'P'\\n"
                             "#!/usr/bin/env python3\\npass\\nP\"]\n"
                             "COPY --chmod=600 --from=hutch-heredocs 0/one 1/two /etc/\n");
    assert_string_equal(json_text(plan.files), "{\"0/one\":\"$1\\n\",\"1/two\":\"\"}");
}

static void a_blank_may_precede_the_name_of_a_here_document(void **state)
{
    (void)state;
    assert_string_equal(planned("FROM a AS b\nRUN cat << A > f\na\nA\nRUN <<- B\n\tb\nB\n"
                                "RUN echo $(( 1 << 2 )) <<\nCOPY << 'c' /\n$c\nc\n",
                                NULL, NULL),
                        HEAD "FROM <a> AS b\n"
                             "RUN [\"/bin/sh\",\"-c\",\"cat << A > f\\na\\nA\"]\n"
                             "RUN [\"/bin/sh\",\"-c\",\"b\\n\"]\n"
                             "RUN echo $(( 1 << 2 )) <<\n"
                             "COPY --from=hutch-heredocs 0/c /\n");
}

static char *fingerprint(void *context, const char *text, const char *path, struct error *err)
{
    (void)context;
    (void)err;
    return alloc_printf("(%s%s)", path ? path : "none", strstr(text, "RUN make") ? ",plan" : "");
}

static void variables_and_fingerprints_are_added_steps(void **state)
{
    const struct plan_request request = {
        .variables = "A=1 B=2", .name_image = name_image, .fingerprint = fingerprint};
    const char *text = "FROM a AS b\nRUN make\nFROM b AS c\n"
                       "RUN --mount=type=cache,target=/c x\n"
                       "RUN --mount=src=go.mod,target=/m --mount=type=bind,source=$X,target=/n x\n"
                       "RUN --mount=from=B,source=/o,target=/m --mount=from=i,target=/n x\n";
    struct error err;

    forget(state);
    assert_ok(plan_make(&plan, bytes_of_string(text), &request, &err), &err);
    assert_string_equal(buffer_string(&plan.text), HEAD
                        "FROM <a> AS b\nARG A=1 B=2\nRUN make\nFROM b AS c\nARG A=1 B=2\n"
                        "RUN --mount=type=cache,target=/c x\n"
                        "ARG HUTCH_MOUNTED_3=(go.mod)(.)\n"
                        "RUN --mount=src=go.mod,target=/m --mount=type=bind,source=$X,target=/n x\n"
                        "ARG HUTCH_MOUNTED_5=(.,plan)(none)\n"
                        "RUN --mount=from=b,source=/o,target=/m --mount=from=<i>,target=/n x\n");
    assert_string_equal(
        json_text(json_object_array_get_idx(plan.stages, 0)),
        "[{\"line\":1,\"text\":\"FROM a AS b\"},null,{\"line\":2,\"text\":\"RUN make\"}]");
}

static void a_mistake_names_its_line_before_any_image_is_fetched(void **state)
{
    static const char *const mistakes[][2] = {
        {"# nothing\n", "has no FROM"},
        {"RUN x\nFROM a\n", "line 1 of the Dockerfile: only ARG"},
        {"FROM a\n\nRUNN \\\n x\n", "line 3 of the Dockerfile: \"RUNN\" is no instruction"},
        {"FROM a\nRUN\n", "line 2 of the Dockerfile: RUN needs an argument"},
        {"FROM a b\n", "write FROM"},
        {"FROM a AS 1\n", "cannot name a stage"},
        {"FROM a AS b\nFROM a AS B\n", "line 2 of the Dockerfile: an earlier stage"},
        {"FROM $BASE\n", "is an ARG not set?"},
        {"FROM ${BASE:?needed}\n", "BASE is not set: needed"},
        {"FROM ${BASE%x}\n", "must go on with"},
        {"FROM \"a\n", "a closing \" is missing"},
        {"FROM a AS b\nCOPY --from=b x y\n", "line 2 of the Dockerfile: \"b\" is not an earlier"},
        {"FROM a\nCOPY --from=7 x y\n", "\"7\" is not an earlier stage"},
        {"FROM a\nRUN <<EOF\nx\n EOF\n", "line 2 of the Dockerfile: no line ends"},
        {"FROM a\nCOPY <<EOF /x\n$A\nEOF\n", "write <<\"EOF\""},
        {"FROM a\nCOPY <<../x /x\n../x\n", "cannot name a file"},
        {"FROM a\nCOPY y <<EOF /x\nEOF\n", "must be all that it copies"},
        {"#escape=!\nFROM a\n", "line 1 of the Dockerfile: the escape character"},
    };
    struct error err;

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(mistakes); i++) {
        assert_refused(mistakes[i][0], ERROR_INVALID, mistakes[i][1]);
        assert_int_equal(asked.size, 0);
    }
    assert_refused("FROM --platform=linux/arm64 a\n", ERROR_INCOMPATIBLE, "\"linux/arm64\"");
    assert_refused("FROM a\nCOPY --from=absent x y\n", ERROR_NOT_FOUND, "line 2 of the Dockerfile");
    assert_int_equal(make(bytes_of_string("FROM a AS b"), NULL, "c", &err), -1);
    assert_error(&err, ERROR_INVALID, "no stage named \"c\"");
    assert_int_equal(make((struct bytes){(const uint8_t *)"FROM a\0", 7}, NULL, NULL, &err), -1);
    assert_error(&err, ERROR_INVALID, "NUL");
}

static void args_that_double_are_stopped(void **state)
{
    AUTO_BUFFER struct buffer text = {0};

    (void)state;
    buffer_printf(&text, "ARG A=x\n");
    for (int i = 0; i < 64; i++)
        buffer_printf(&text, "ARG A=$A$A\n");
    assert_refused(buffer_string(&text), ERROR_TOO_LARGE, "too much text");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_file_reads_the_same_however_it_was_saved),
        cmocka_unit_test(only_the_first_lines_can_change_the_escape),
        cmocka_unit_test(args_before_the_first_from_choose_the_image),
        cmocka_unit_test(only_the_stages_that_the_target_needs_are_kept),
        cmocka_unit_test(here_documents_become_scripts_and_files),
        cmocka_unit_test(a_blank_may_precede_the_name_of_a_here_document),
        cmocka_unit_test(variables_and_fingerprints_are_added_steps),
        cmocka_unit_test(a_mistake_names_its_line_before_any_image_is_fetched),
        cmocka_unit_test(args_that_double_are_stopped),
    };

    return cmocka_run_group_tests(tests, NULL, forget);
}
