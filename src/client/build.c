#include "client/build.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/text.h"
#include "client/login.h"
#include "client/pack.h"
#include "dockerfile/ignore.h"
#include "dockerfile/plan.h"

struct sending {
    struct client *client;
    const struct build_upload *upload;
    char *dockerfile_path;
    struct buffer dockerfile;
    json_object *ignored;
    json_object *logins;
    struct exchange *exchange;
    uint64_t sent;
};

static void sending_free(struct sending *sending)
{
    free(sending->dockerfile_path);
    buffer_free(&sending->dockerfile);
    json_cleanup(&sending->ignored);
    json_cleanup(&sending->logins);
    exchange_close(&sending->exchange);
}

/* The path of the first of `names` that the folder has, or NULL. The list ends with NULL. */
static char *find_first(const char *folder, const char *const *names)
{
    for (; *names; names++) {
        AUTO_FREE char *path = alloc_printf("%s/%s", folder, *names);

        if (access(path, F_OK) == 0)
            return TAKE(path);
    }
    return NULL;
}

static int read_dockerfile(struct sending *sending, struct error *err)
{
    const struct build_upload *upload = sending->upload;
    struct stat status;

    if (stat(upload->folder, &status) < 0)
        return error_errno(err, "reading %s", upload->folder);
    if (!S_ISDIR(status.st_mode))
        return error_set(err, ERROR_INVALID, "%s is not a folder", upload->folder);
    if (upload->dockerfile && strcmp(upload->dockerfile, "-") == 0)
        return fd_read_to_end(STDIN_FILENO, DOCKERFILE_MAX_SIZE, &sending->dockerfile, err);

    sending->dockerfile_path =
        upload->dockerfile ? alloc_string(upload->dockerfile)
                           : find_first(upload->folder, (const char *[]){DOCKERFILE_NAMES, NULL});
    if (!sending->dockerfile_path)
        return error_set(err, ERROR_NOT_FOUND, "%s has no Dockerfile", upload->folder);
    return file_read(AT_FDCWD, sending->dockerfile_path, DOCKERFILE_MAX_SIZE, &sending->dockerfile,
                     err);
}

static int read_ignore_file(struct sending *sending, struct error *err)
{
    const char *dockerfile = sending->dockerfile_path;
    AUTO_FREE char *own = dockerfile ? alloc_printf("%s.dockerignore", dockerfile) : NULL;
    AUTO_FREE char *path =
        own && access(own, F_OK) == 0
            ? TAKE(own)
            : find_first(sending->upload->folder, (const char *[]){IGNORE_FILE_NAMES, NULL});
    AUTO_BUFFER struct buffer text = {0};

    if (path && file_read(AT_FDCWD, path, IGNORE_MAX_SIZE, &text, err) < 0)
        return -1;
    sending->ignored = ignore_parse(buffer_bytes(&text), err);
    return sending->ignored ? 0 : error_wrap(err, "%s", path);
}

static bool will_be_pulled(struct sending *sending, const char *reference)
{
    const char *policy = json_get_string(sending->upload->options, "pull");
    struct error absent;

    if (policy && strcmp(policy, "missing") != 0)
        return strcmp(policy, "always") == 0;

    AUTO_JSON json_object *image =
        client_call(sending->client, &absent, NULL, "GET /v1/images/%s", reference);
    return !image;
}

static char *collect_login(void *context, const char *reference, struct error *err)
{
    struct sending *sending = context;

    if (!json_get(sending->logins, reference, json_type_object) &&
        will_be_pulled(sending, reference)) {
        json_object *login = login_find(reference, err);

        if (!login)
            return NULL;
        json_put(sending->logins, reference, login);
    }
    return alloc_string(reference);
}

static int collect_logins(struct sending *sending, struct error *err)
{
    json_object *options = sending->upload->options;
    const struct plan_request request = {
        .args = json_get(options, "args", json_type_object),
        .target = json_get_string(options, "target"),
        .name_image = collect_login,
        .context = sending,
    };
    AUTO_PLAN struct plan plan = {0};

    return plan_make(&plan, buffer_bytes(&sending->dockerfile), &request, err);
}

static enum pack_choice choose(void *context, const char *path)
{
    const struct sending *sending = context;

    if (!ignore_excludes(sending->ignored, path))
        return PACK_TAKE;
    return ignore_may_include_below(sending->ignored, path) ? PACK_ONLY_ENTER : PACK_LEAVE;
}

static int send_piece(void *context, struct bytes piece, struct error *err)
{
    struct sending *sending = context;

    sending->sent += piece.size;
    if (sending->upload->on_progress)
        sending->upload->on_progress(sending->sent);
    return exchange_write(sending->exchange, piece, err);
}

/* What is ignored is not sent, so the builder is given nothing more to ignore. */
static int send_context(struct sending *sending, struct error *err)
{
    const struct build_upload *upload = sending->upload;
    AUTO_BUFFER struct buffer logins = {0};
    const struct pack_extra extras[] = {
        {DOCKERFILE_APART, buffer_bytes(&sending->dockerfile)},
        {DOCKERFILE_APART ".dockerignore", bytes_of_string("")},
        {0},
    };
    struct pack pack = {
        .path = upload->folder,
        .name = ".",
        .follow = true,
        .choose = choose,
        .extras = extras,
        .write = send_piece,
        .context = sending,
    };

    json_put_string(upload->options, "dockerfile", DOCKERFILE_APART);
    text_append_base64(&logins, bytes_of_string(json_text(sending->logins)));
    sending->exchange = client_upload_with(
        sending->client, err, "Hutch-Registry-Auth", buffer_string(&logins),
        "POST /v1/images/build?name=%s&options=%s", upload->name, json_text(upload->options));
    if (!sending->exchange || pack_tar(&pack, err) < 0)
        return -1;
    return exchange_await_stream(sending->exchange, err);
}

struct exchange *build_begin(struct client *client, const struct build_upload *upload,
                             struct error *err)
{
    AUTO(sending_free)
    struct sending sending = {
        .client = client, .upload = upload, .logins = json_object_new_object()};

    if (read_dockerfile(&sending, err) < 0 || read_ignore_file(&sending, err) < 0 ||
        collect_logins(&sending, err) < 0 || send_context(&sending, err) < 0)
        return NULL;
    return TAKE(sending.exchange);
}
