/*
 * Options, declared in tables and parsed into a JSON object under their long names. A value is
 * checked as it is parsed, and has the type that the API wants, so most go straight into a request.
 */
#pragma once

#include "base/json.h"

enum option_kind {
    OPTION_FLAG,
    OPTION_TEXT,    /* which must be UTF-8, as JSON is */
    OPTION_PATH,    /* any bytes */
    OPTION_COUNT,   /* a whole number */
    OPTION_SECONDS, /* "1.5", "500ms", "90s", "10m", "2h" or "7d" */
    OPTION_MIB,     /* "512" (MiB), "512m", "2g" or "1.5GiB" */
    OPTION_LIST,    /* may be repeated: an array of strings of any bytes */
    OPTION_PAIRS,   /* KEY=VALUE, may be repeated: an object. KEY alone has an empty value. */
    OPTION_ENV,     /* likewise, but KEY alone takes its value from our environment */
};

/* A group of options is an array that ends with a zeroed one. */
struct option_spec {
    const char *name;
    char letter;
    enum option_kind kind;
    const char *placeholder; /* for its value, in the help */
    const char *field;       /* of a request, for options_put() */
    const char *help;
};

enum {
    MAX_OPTION_GROUPS = 12
};

struct syntax {
    const struct option_spec *groups[MAX_OPTION_GROUPS];
    size_t min_operands;
    size_t max_operands;

    /* If not 0, this operand (from 1) starts a command line, where no option is ours. */
    size_t command_at;
};

struct arguments {
    json_object *options;
    char **operands; /* ends with NULL; the strings are argv's */
    size_t count;
};

/* Every command takes --help, which is looked for before the operands are counted. */
extern const struct option_spec help_option;

/* `argv` ends with NULL. Call arguments_free() even after a failure. */
int arguments_parse(struct arguments *arguments, const struct syntax *syntax, char **argv,
                    struct error *err);
void arguments_free(struct arguments *arguments);

/* Copies each option of the group that was given, and that has a field, into `request`. */
void options_put(json_object *options, const struct option_spec *group, json_object *request);

/* The `index`th value of an OPTION_LIST, or NULL past its end. */
const char *options_item(json_object *options, const char *name, size_t index);

/* Text that goes into JSON has to be UTF-8, and is refused rather than changed. */
int options_check_text(const char *text, struct error *err);
