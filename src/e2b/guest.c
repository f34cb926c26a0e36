#include "e2b/guest.h"

#include <string.h>

#include "base/alloc.h"
#include "base/text.h"
#include "e2b/passwd.h"

enum {
    LARGEST_SMALL_FILE = 1 * MIB,
    SCRIPT_TIMEOUT_S = 600,
    LONGEST_COMPLAINT = 400,
};

/*
 * It runs at each create from an image, so it starts few programs. Where an image has no sudo, a
 * set-user-ID copy of setpriv stands in until a package replaces it. /usr/local is the user's, as
 * in E2B, so that what pip installs there is seen by cells too. A login shell would reset PATH.
 */
static const char prepare_script[] =
    "user=$1 id=1000 kit=/usr/lib/hutch-e2b\n"
    "has() {\n"
    "  while IFS=: read -r name _ number _; do\n"
    "    if [ \"$name\" = \"$2\" ] || [ \"$number\" = \"$2\" ]; then return 0; fi\n"
    "  done <\"$1\"\n"
    "  return 1\n"
    "}\n"
    "mkdir -p /etc/profile.d /etc/sudoers.d /usr/bin /usr/local\n"
    ": >>/etc/passwd >>/etc/group\n"
    "if ! has /etc/passwd \"$user\"; then\n"
    "  while has /etc/passwd $id || has /etc/group $id; do id=$((id + 1)); done\n"
    "  echo \"$user:x:$id:$id::/home/$user:/bin/bash\" >>/etc/passwd\n"
    "  has /etc/group \"$user\" || echo \"$user:x:$id:\" >>/etc/group\n"
    "  if [ -f /etc/shadow ]; then echo \"$user:*:::::::\" >>/etc/shadow; fi\n"
    "  mkdir -p \"/home/$user\"\n"
    "  set -- \"/home/$user\"\n"
    "  if [ \"$user\" = user ]; then\n"
    "    for path in /usr/local /usr/local/* /usr/local/lib/python3*/*-packages; do\n"
    "      if [ -d \"$path\" ]; then set -- \"$@\" \"$path\"; fi\n"
    "    done\n"
    "  fi\n"
    "  chown -h $id:$id \"$@\"\n"
    "fi\n"
    "echo 'user ALL=(ALL:ALL) NOPASSWD: ALL' >/etc/sudoers.d/e2b\n"
    "printf %s \"$HUTCH_PROFILE\" >/etc/profile.d/00-e2b-path.sh\n"
    "if [ ! -e /bin/bash ]; then\n"
    "  printf '#!/bin/sh\\nexec /bin/sh \"$@\"\\n' >/bin/bash\n"
    "  chmod 755 /bin/bash\n"
    "fi\n"
    "if [ ! -e /usr/bin/sudo ] && [ -f /usr/bin/setpriv ] && [ ! -L /usr/bin/setpriv ]; then\n"
    "  printf %s \"$HUTCH_SUDO\" >/usr/bin/sudo\n"
    "  mkdir -p -m 700 $kit\n"
    "  chown user $kit\n"
    "  cp /usr/bin/setpriv $kit/setpriv\n"
    "  chmod 4755 $kit/setpriv /usr/bin/sudo\n"
    "fi\n";

static const char profile_script[] =
    "# Undoes what /etc/profile did to the PATH that this shell was given.\n"
    "if [ -n \"${BASH-}\" ] && [ -n \"${E2B_SANDBOX-}\" ]; then\n"
    "  while IFS= read -rd '' e2b_entry; do\n"
    "    case $e2b_entry in PATH=*) export \"$e2b_entry\" ;; esac\n"
    "  done </proc/$$/environ\n"
    "  unset e2b_entry\n"
    "fi\n";

static const char sudo_script[] =
    "#!/bin/sh\n"
    "user=root group=0 home=/root\n"
    "while :; do\n"
    "  case $1 in\n"
    "  -u) user=$2; group=$(id -g \"$2\") || exit; eval \"home=~$2\"; shift ;;\n"
    "  -E | -H | -n | -S | --preserve-env) ;;\n"
    "  --) shift; break ;;\n"
    "  -* | '') echo 'usage: sudo [-EHnS] [-u USER] COMMAND; install sudo for more' >&2; exit 1 "
    ";;\n"
    "  *) break ;;\n"
    "  esac\n"
    "  shift\n"
    "done\n"
    "exec /usr/lib/hutch-e2b/setpriv --reuid \"$user\" --regid \"$group\" --init-groups \\\n"
    "  env HOME=\"$home\" USER=\"$user\" \"$@\"\n";

static int run_script(struct client *client, const char *sandbox, const char *script,
                      const char *const *arguments, json_object *env, struct error *err)
{
    AUTO_JSON json_object *request = json_object_new_object();
    json_object *argv = json_put_array(request, "argv");
    const char *const shell[] = {"/bin/sh", "-ec", script, "sh"};

    for (size_t i = 0; i < ARRAY_SIZE(shell); i++)
        json_add_string(argv, shell[i]);
    for (; *arguments; arguments++)
        json_object_array_add(argv, json_new_text(bytes_of_string(*arguments)));
    json_put_string(env, "PATH", "/usr/sbin:/usr/bin:/sbin:/bin");
    json_put(request, "env", env);
    json_put_string(request, "user", "0:0");
    json_put_string(request, "cwd", "/");
    json_put_int(request, "timeout_s", SCRIPT_TIMEOUT_S);
    json_put_int(request, "max_output_bytes", LONGEST_COMPLAINT);

    AUTO_JSON json_object *outcome =
        client_call(client, err, request, "POST /v1/sandboxes/%s/exec", sandbox);
    if (!outcome || json_get_int(outcome, "exit_code") == 0)
        return outcome ? 0 : -1;
    return error_set(err, ERROR_INVALID, "/bin/sh exited with %d: %s",
                     (int)json_get_int(outcome, "exit_code"), json_get_string(outcome, "stderr"));
}

int e2b_guest_run(struct client *client, const char *sandbox, const char *script,
                  const char *const *arguments, struct error *err)
{
    return run_script(client, sandbox, script, arguments, json_object_new_object(), err);
}

int e2b_guest_prepare(struct client *client, const char *sandbox, const char *user,
                      struct error *err)
{
    json_object *env = json_object_new_object();

    json_put_string(env, "HUTCH_PROFILE", profile_script);
    json_put_string(env, "HUTCH_SUDO", sudo_script);
    if (run_script(client, sandbox, prepare_script, (const char *[]){user, NULL}, env, err) < 0)
        return error_wrap(err, "setting the sandbox up for the user \"%s\"", user);
    return 0;
}

int e2b_guest_read(struct client *client, const char *sandbox, const char *path,
                   struct buffer *content, struct error *err)
{
    AUTO_EXCHANGE struct exchange *file =
        client_open(client, err, NULL, "GET /v1/sandboxes/%s/files?path=%s&length=%lld", sandbox,
                    path, (long long)LARGEST_SMALL_FILE);

    for (struct bytes piece; file && exchange_read(file, &piece, err) == 0;) {
        if (piece.size == 0)
            return 0;
        buffer_append(content, piece.data, piece.size);
    }
    return -1;
}

int e2b_guest_write(struct client *client, const char *sandbox, const char *path, const char *text,
                    struct error *err)
{
    AUTO_EXCHANGE struct exchange *file =
        client_upload(client, err, "PUT /v1/sandboxes/%s/files?path=%s&mode=0600", sandbox, path);

    if (!file || exchange_write(file, bytes_of_string(text), err) < 0)
        return -1;
    return e2b_succeeded(exchange_end_upload(file, err));
}

static const char *variable(json_object *view, const char *name)
{
    return json_get_string(json_get(view, "env", json_type_object), name);
}

const char *e2b_default_user(json_object *view)
{
    const char *user = variable(view, E2B_USER_VARIABLE);

    return user ? user : E2B_DEFAULT_USER;
}

static char *find_home(struct client *client, json_object *view, const char *user,
                       struct error *err)
{
    AUTO_FREE char *name = alloc_printf("%.*s", (int)strcspn(user, ":"), user);
    AUTO_BUFFER struct buffer passwd = {0};

    if (strcmp(name, "root") == 0)
        return alloc_string("/root");
    if (strcmp(name, E2B_DEFAULT_USER) == 0)
        return alloc_string("/home/" E2B_DEFAULT_USER);
    if (e2b_guest_read(client, json_get_string(view, "id"), "/etc/passwd", &passwd, err) < 0)
        return NULL;
    return alloc_string(e2b_passwd_home(buffer_string(&passwd), name));
}

char *e2b_guest_path(struct client *client, json_object *view, const char *user, const char *path,
                     struct error *err)
{
    if (!path || *path == '\0')
        path = variable(view, E2B_WORKDIR_VARIABLE) ? variable(view, E2B_WORKDIR_VARIABLE) : "~";
    if (*path == '/')
        return alloc_string(path);
    if (*path == '~' && (path[1] == '\0' || path[1] == '/'))
        path += 1 + strspn(path + 1, "/");

    AUTO_FREE char *home = find_home(client, view, user, err);
    if (!home || *path == '\0')
        return TAKE(home);
    return alloc_printf("%s/%s", strcmp(home, "/") == 0 ? "" : home, path);
}

char *e2b_path(struct e2b_call *call, const char *path, struct error *err)
{
    return e2b_guest_path(call->client, call->box.view, call->user, path, err);
}

int e2b_read_user(struct e2b_call *call, struct error *err)
{
    const char *named = e2b_call_query(call, "username");
    const char *header = e2b_call_header(call, "Authorization");
    AUTO_BUFFER struct buffer credentials = {0};

    /* A signature covers only the query, so no header may change whom it stands for. */
    if (!named && header && text_starts_with(header, "Basic ") &&
        !e2b_call_query(call, "signature")) {
        if (!text_decode_base64(&credentials, bytes_of_string(header + strlen("Basic "))))
            return error_set(err, ERROR_INVALID, "the user in Authorization is not base64");

        char *text = buffer_string(&credentials);
        named = strsep(&text, ":");
    }
    call->user = alloc_string(named && *named ? named : e2b_default_user(call->box.view));
    return 0;
}

void e2b_put_env(json_object *request, const struct e2b_box *box, json_object *given)
{
    json_object *env = json_put_object(request, "env");

    json_put_string(env, "E2B_SANDBOX", "true");
    json_put_string(env, "E2B_SANDBOX_ID", box->id);
    json_put_string(env, "E2B_TEMPLATE_ID", json_get_string(box->record, "template"));
    json_merge(env, given);
}
