"""E2B's own Python SDKs, against `hutch e2b` and real guests."""

import asyncio
import concurrent.futures
import datetime
import io
import json
import os
import socket
import subprocess
import sys
import urllib.parse

import e2b_code_interpreter
import pytest
from e2b_bridge import Bridge, bridge_for_module
from examples import blocks
from support import Sandbox as HutchSandbox
from support import wait_until
from support.oci import Image, busybox
from support.registry import Registry

import e2b
from e2b import FilesystemEventType as Change
from e2b import Sandbox, SandboxQuery, Template

HOUR = 3600

# It answers with the request's head and body, and after an upgrade echoes a line.
SERVER = r"""
require("net").createServer(link => link.once("data", data => {
  const upgrades = data.includes("Upgrade: echo") || data.includes("/unasked");
  if (upgrades) link.write("HTTP/1.1 101 OK\r\nConnection: Upgrade\r\nUpgrade: echo\r\n\r\n");
  if (upgrades) return link.pipe(link);
  const answer = () => data.includes("POST") && !data.includes("the end")
    ? link.once("data", more => { data += more; answer(); })
    : link.end("HTTP/1.0 200 OK\r\n\r\n" + data);
  answer();
}).on("error", () => {})).listen(8000, "127.0.0.1", () => console.log("listening"));
"""


@pytest.fixture(scope="module")
def bridge(shared_daemon, tmp_path_factory):
    with bridge_for_module(shared_daemon, tmp_path_factory) as running:
        yield running


@pytest.fixture(scope="module")
def box(bridge):
    return e2b_code_interpreter.Sandbox.create(
        timeout=HOUR,
        envs={"GIVEN": "at create"},
        metadata={"who": "a&b=c %41 é"},
        network={"mask_request_host": "example.com:${PORT}"},
    )


def out(box, command, **options):
    return box.commands.run(command, **options).stdout


def ids(**query):
    pages, found = Sandbox.list(SandboxQuery(**query), limit=1), []
    while pages.has_next:
        found += [info.sandbox_id for info in pages.next_items()]
    return found


def read_until(handle, wanted):
    text = ""
    for stdout, _, pty in handle:
        text += stdout or (pty or b"").decode()
        if wanted in text:
            return text
    raise AssertionError(f"{wanted!r} is not in {text!r}")


def test_a_sandbox_looks_like_one_of_e2bs(box):
    script = "touch /usr/local/bin/x && whoami; pwd; echo $GIVEN $E2B_SANDBOX_ID $PATH"
    script += "; sudo whoami; sudo -u nobody sh -c 'sudo true || whoami'"
    assert out(box, script, envs={"PATH": "/opt/bin:/usr/bin"}).splitlines() == [
        "user",
        "/home/user",
        f"at create {box.sandbox_id} /opt/bin:/usr/bin",
        "root",
        "nobody",
    ]
    info = box.get_info()
    assert (info.template_id, info.state, info.memory_mb) == ("code-interpreter-v1", "running", 512)
    assert info.metadata == {"who": "a&b=c %41 é"}
    assert ids(metadata=info.metadata) == [box.sandbox_id]
    assert ids(metadata={"who": "other"}) == ids(state=[e2b.SandboxState.PAUSED]) == []
    assert ids(started_after=info.started_at + datetime.timedelta(seconds=1)) == []
    sample = box.get_metrics()[-1]
    assert 0 < sample.mem_used < sample.mem_total and sample.disk_used < sample.disk_total
    assert box.get_metrics(end=info.started_at - datetime.timedelta(seconds=5)) == []


def test_commands_report_output_and_failure(box):
    with pytest.raises(e2b.CommandExitException) as failed:
        box.commands.run("pwd; printf é >&2; exit 3", user="root", cwd="/tmp")
    assert (failed.value.exit_code, failed.value.stdout, failed.value.stderr) == (3, "/tmp\n", "é")
    assert len(out(box, "head -c 3000000 /dev/zero")) == 3_000_000
    with pytest.raises(e2b.InvalidArgumentException, match="/missing"):
        box.commands.run("true", cwd="/missing")
    with pytest.raises(e2b.TimeoutException):
        box.commands.run("sleep 1000", timeout=1)
    wait_until(lambda: box.commands.list() == [], "the command to be killed")


def test_a_background_command_outlives_its_client(box):
    started = box.commands.run("cat", background=True, stdin=True, timeout=0)
    started.disconnect()
    (listed,) = box.commands.list()
    assert (listed.pid, listed.cmd, listed.args) == (started.pid, "/bin/bash", ["-l", "-c", "cat"])
    again = box.commands.connect(started.pid)
    again.send_stdin("one ")
    box.commands.stream_input(started.pid, ["two ", b"three"])
    again.close_stdin()
    assert again.wait().stdout == "one two three"

    doomed = box.commands.run("sleep 1000", background=True)
    assert doomed.kill()
    with pytest.raises(e2b.CommandExitException, match="-1"):
        doomed.wait()
    assert not doomed.kill()


def test_a_terminal_has_its_size(box):
    terminal = box.pty.create(e2b.PtySize(rows=24, cols=80))
    box.pty.resize(terminal.pid, e2b.PtySize(rows=30, cols=100))
    box.pty.send_stdin(terminal.pid, b"stty size; exit\n")
    chunks = []
    assert terminal.wait(on_pty=chunks.append).exit_code == 0
    assert b"30 100" in b"".join(chunks)


def test_files(box):
    files, data = box.files, os.urandom(300_000)
    assert files.write("deep/a b+%é.txt", "text").path == "/home/user/deep/a b+%é.txt"
    assert files.read("~/deep/a b+%é.txt") == "text"
    files.write("deep/stream", io.BytesIO(data), gzip=True, user="user")
    assert files.read("deep/stream", format="bytes") == data
    names = {'deep/q"\\': "odd", "deep/empty": ""}
    written = files.write_files([{"path": name, "data": text} for name, text in names.items()])
    assert [entry.path for entry in written] == [f"/home/user/{name}" for name in names]
    assert files.write("mine", "", user="root").path == "/root/mine"

    assert files.make_dir("deep/er") and not files.make_dir("deep/er")
    moved = files.rename("deep/empty", "deep/er/new/file")
    assert (moved.owner, moved.size, moved.permissions) == ("user", 0, "-rw-r--r--")
    out(box, "ln -s er deep/link")
    listed = {entry.name: entry for entry in files.list("deep", depth=2)}
    assert set(listed) == {"a b+%é.txt", "stream", 'q"\\', "er", "new", "link"}
    assert (listed["new"].type, listed["new"].owner) == (e2b.FileType.DIR, "user")
    assert (listed["link"].symlink_target, listed["link"].symlink_target_type.value) == (
        "er",
        "dir",
    )
    files.remove("deep")
    assert not files.exists("deep")
    with pytest.raises(e2b.FileNotFoundException):
        files.read("deep/stream")
    with pytest.raises(e2b.SandboxException, match="metadata is not supported"):
        files.write("tagged", "", metadata={"a": "b"})


def test_signed_urls(bridge, box):
    def target(url):
        return urllib.parse.urlsplit(url)._replace(scheme="", netloc="").geturl()

    form = b'--b\r\nContent-Disposition: form-data; name="file"; filename="x"\r\n\r\nup\r\n--b--'
    headers = {"Content-Type": "multipart/form-data; boundary=b"}
    assert bridge.request("POST", target(box.upload_url("signed")), form, headers)[0] == 200
    download = target(box.download_url("signed", use_signature_expiration=HOUR))
    assert bridge.request("GET", download) == (200, b"up")
    assert bridge.request("POST", download, form, headers)[0] == 401
    assert bridge.request("GET", download.replace("signed", "other"))[0] == 401
    expired = box.download_url("signed", use_signature_expiration=-5)
    assert bridge.request("GET", target(expired))[1]["message"] == "the signature has expired"


def test_a_watcher_keeps_events(box):
    box.files.make_dir("watched/below")
    watcher = box.files.watch_dir("watched", recursive=True, include_entry=True)
    events = []

    def seen(name, change):
        events.extend(watcher.get_new_events())
        return [event for event in events if (event.name, event.type) == (name, change)]

    box.files.write("watched/below/new", "text")
    assert wait_until(lambda: seen("below/new", Change.WRITE), "a write")[0].entry.size == 4
    box.files.remove("watched/below/new")
    wait_until(lambda: seen("below/new", Change.REMOVE), "a removal")
    assert seen("below/new", Change.CREATE)
    watcher.stop()
    with pytest.raises(e2b.FileNotFoundException):
        box.files.watch_dir("missing")


async def test_the_async_sdk_watches_by_a_stream(box):
    same, events = await e2b.AsyncSandbox.connect(box.sandbox_id), asyncio.Queue()
    watch = await same.files.watch_dir("/tmp", events.put_nowait)
    assert (await same.commands.run("mkdir -v /tmp/made")).exit_code == 0
    event = await events.get()
    assert (event.name, event.type) == ("made", Change.CREATE)
    await watch.stop()


def test_ports_are_reached_by_their_hosts(bridge, box):
    host = box.get_host(8000)
    assert host == f"8000-{box.sandbox_id}.localhost:{bridge.port}"
    status, refusal = bridge.request("GET", "/", headers={"Host": host})
    assert status == 502 and "port is not open" in refusal["message"]

    box.files.write("server.js", SERVER)
    server = box.commands.run("node server.js", background=True, timeout=0)
    read_until(server, "listening")
    headers = {"Host": host, "X-API-Key": bridge.key, "X-Mine": "kept"}
    status, echo = bridge.request("POST", "/path?a=%zz", "the end", headers)
    assert status == 200 and echo.startswith(b"POST /path?a=%zz ") and echo.endswith(b"the end")
    assert b"Host: example.com:8000\r\n" in echo
    assert b"X-Mine: kept" in echo and bridge.key.encode() not in echo
    status, refusal = bridge.request("GET", "/unasked", headers={"Host": host})
    assert status == 502 and "switched protocols unasked" in refusal["message"]
    with socket.create_connection(("127.0.0.1", bridge.port)) as link, link.makefile("rwb") as file:
        file.write(f"GET / HTTP/1.1\r\nHost: {host}\r\n".encode())
        file.write(b"Connection: Upgrade\r\nUpgrade: echo\r\n\r\n")
        file.flush()
        assert b" 101 " in list(iter(file.readline, b"\r\n"))[0]
        file.write(b"raw\n")
        file.flush()
        assert file.readline() == b"raw\n"
    server.kill()


def test_cells(bridge, box):
    cell = box.run_code("import os\ntotal = 40\nprint('a\\u2028b')\nos.getcwd()")
    assert (cell.logs.stdout, cell.text, cell.execution_count) == (["a\u2028b\n"], "/home/user", 1)
    assert box.run_code("total + 2").text == "42"
    error = box.run_code("1 / 0").error
    assert (error.name, error.value) == ("ZeroDivisionError", "division by zero")
    rich = box.run_code("class A:\n  def _repr_html_(self): return '<b>'\ndisplay(A())")
    assert (rich.results[0].html, rich.results[0].is_main_result) == ("<b>", False)

    secret = "a 'hidden' value"
    assert (
        box.run_code("os.environ['GIVEN'] == 'at create'", envs={"GIVEN": secret}).text == "False"
    )
    assert box.run_code("os.environ['GIVEN']").text == "at create"
    assert "hidden" not in json.dumps(
        bridge.daemon.api.get(f"/v1/sandboxes/{box.sandbox_id}/events")
    )
    magic = box.run_code(
        "%matplotlib inline\ntext = '''\n!kept'''\nif text:\n  !echo \"ran\"\ntext"
    )
    assert (magic.logs.stdout, magic.text) == (["ran\n"], "\\n!kept")
    assert box.run_code("echo $A", language="bash", envs={"A": "b"}).logs.stdout == ["b\n"]
    with pytest.raises(e2b.SandboxException, match="not supported"):
        box.run_code("1", language="r")
    with pytest.raises(e2b.TimeoutException):
        box.run_code("while True: pass", timeout=1)
    assert box.run_code("total").text == "40"


def test_contexts(box):
    context = box.create_code_context(cwd="/tmp")
    assert context in box.list_code_contexts()
    assert box.run_code("import os; os.getcwd()", context=context).text == "/tmp"
    box.restart_code_context(context)
    assert box.run_code("os", context=context).error.name == "NameError"
    box.remove_code_context(context)
    with pytest.raises(e2b.NotFoundException):
        box.run_code("1", context=context)


def test_pause_fork_snapshot_and_kill(bridge, box):
    first = Sandbox.create(envs={"KEPT": "yes"}, idempotency_key="one")
    assert Sandbox.create(idempotency_key="one").sandbox_id == first.sandbox_id
    running = first.commands.run("sleep 1000", background=True, timeout=0)

    assert first.pause() and not first.pause()
    with pytest.raises(e2b.SandboxException, match="paused"):
        running.wait()
    assert not first.is_running() and ids(state=[e2b.SandboxState.PAUSED]) == [first.sandbox_id]
    first.connect(timeout=HOUR)
    left = first.get_info().end_at - datetime.datetime.now(datetime.UTC)
    assert HOUR - 300 < left.total_seconds() <= HOUR

    (fork,) = first.fork()
    assert ids() == [fork.sandbox_id, first.sandbox_id, box.sandbox_id]
    old = first.create_snapshot("saved")
    first.files.write("later", "newer")
    snapshot = first.create_snapshot("saved")
    assert first.list_snapshots().next_items() == [snapshot] == [old]
    assert len(bridge.daemon.api.list("checkpoints", sandbox=first.sandbox_id)) == 1
    restored = Sandbox.create(snapshot.snapshot_id)
    assert out(restored, "cat later; echo $KEPT") == "neweryes\n" and not fork.files.exists("later")
    assert [process.pid for process in restored.commands.list()] == [running.pid]
    assert Sandbox.delete_snapshot(snapshot.snapshot_id) and not Sandbox.delete_snapshot("saved")

    attached = first.commands.connect(running.pid)
    assert first.kill() and not first.kill() and restored.kill()
    with pytest.raises(e2b.SandboxNotRunningException):
        attached.wait()
    fork.set_timeout(0)
    wait_until(lambda: not fork.is_running(), "the fork to expire")
    with pytest.raises(e2b.SandboxNotFoundException):
        fork.get_info()


def test_a_sandbox_pauses_and_resumes_by_itself(bridge):
    lifecycle = {"on_timeout": "pause", "auto_resume": True}
    network = {"allow_public_traffic": False}
    with Sandbox.create(timeout=1, lifecycle=lifecycle, network=network) as box:
        wait_until(lambda: box.get_info().state == "paused", "it to pause")
        headers = {"Host": box.get_host(80)}
        assert bridge.request("GET", "/", headers=headers)[0] == 403
        assert box.get_info().state == "paused"
        headers["E2B-Traffic-Access-Token"] = box.traffic_access_token
        assert "port is not open" in bridge.request("GET", "/", headers=headers)[1]["message"]
        assert box.get_info().state == "running"


def test_a_pause_holds_against_requests_that_overlap_it(bridge):
    with Sandbox.create(timeout=HOUR) as box, concurrent.futures.ThreadPoolExecutor() as pool:
        path = f"/v1/sandboxes/{box.sandbox_id}"

        def poll():
            with pytest.raises(e2b.SandboxException, match="paused"):
                while True:
                    box.files.exists("/home/user")

        polling = pool.submit(poll)
        assert box.files.exists("/home/user") and box.pause()
        polling.result()
        wait_until(lambda: box.get_info().state == "paused", "the pause to hold")

        bridge.daemon.api.post(f"{path}/resume")
        wait_until(lambda: bridge.daemon.api.get(path)["ttl_s"] == HOUR, "its timeout")


def test_a_file_that_gets_the_key_is_made_private(bridge, tmp_path):
    path = tmp_path / "e2b.env"
    command = ["hutch", "e2b", "--key-file", bridge.key_file, "--port", "0"]
    with path.open("w") as file:
        path.chmod(0o644)
        with subprocess.Popen(command, stdout=file) as server:
            try:
                wait_until(lambda: bridge.key in path.read_text(), "the key")
            finally:
                server.terminate()
    assert path.stat().st_mode & 0o777 == 0o600


def test_keys_and_tokens_are_checked(bridge, box):
    with pytest.raises(e2b.AuthenticationException):
        Sandbox.create(api_key="e2b_" + "0" * 40)
    for port, path in [("49983", "/files?path=/etc/passwd"), ("49999", "/contexts")]:
        headers = {"E2b-Sandbox-Id": box.sandbox_id, "E2b-Sandbox-Port": port}
        assert bridge.request("GET", path, headers=headers | {"X-Access-Token": "0"})[0] == 401
    assert bridge.key_file.stat().st_mode & 0o777 == 0o600

    other = HutchSandbox.create(bridge.daemon.api)
    assert not Sandbox.kill(other.id) and not Sandbox.kill(box.sandbox_id[:10])
    bridge.daemon.api.delete(f"/v1/sandboxes/{other.id}")


def test_what_is_unsupported_says_so(box):
    for attempt in [
        lambda: Sandbox.create(volume_mounts={"/data": "volume"}),
        lambda: Sandbox.create(network={"dns_servers": ["192.0.2.1"]}),
        lambda: box.pause(mode="filesystem"),
        lambda: box.set_paused_retention(HOUR),
        lambda: e2b.Volume.create("volume"),
    ]:
        with pytest.raises(Exception, match="not supported by Hutch"):
            attempt()
    with pytest.raises(e2b.SandboxException, match='"missing" was not found'):
        Sandbox.create("missing")


def test_sandboxes_outlive_the_server(bridge, box):
    with Bridge(bridge.daemon, bridge.key_file.parent) as second:
        assert second.key == bridge.key and second.port != bridge.port
        assert Sandbox.connect(box.sandbox_id).files.exists("/home/user")


def test_a_template_is_built(bridge, tmp_path):
    for name in "app/.hidden", "app/sub/deep.txt", "one.txt", "two.txt":
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(name)
    server = "import socket, time; s = socket.create_server(('', 7000)); time.sleep(1e6)"
    template = (
        Template(tmp_path)
        .from_base_image()
        .set_envs({"PATH": "/opt/bin:$PATH", "PLAIN": '`id` $(id) \\$HOME "'})
        .set_workdir("/srv/work")
        .copy("app", ".")
        .copy("one.txt", "/opt/renamed", user="root", mode=0o600)
        .copy("*.txt", "texts/")
        .run_cmd("echo built by $USER | tee note")
        .set_user("other")
        .set_start_cmd(f'python3 -c "{server}"', e2b.wait_for_port(7000))
    )
    log = []
    built = Template.build(
        template,
        "mine",
        tags=["default", "v1.0"],
        on_build_logs=lambda entry: log.append(entry.message),
    )
    assert "built by user" in log
    assert Template.exists("mine") and not Template.exists("yours")
    with Sandbox.create("mine:v1.0") as box:
        script = (
            'whoami; echo "$PLAIN" ${PATH%%:/usr*}; stat -c "%U %a" /opt/renamed; find . -type f'
        )
        lines = out(box, f"{script} | sort; : </dev/tcp/127.0.0.1/7000").splitlines()
    assert lines[:3] == ["other", '`id` $(id) $HOME " /opt/bin', "root 600"]
    assert lines[3:] == [
        "./.hidden",
        "./note",
        "./sub/deep.txt",
        "./texts/one.txt",
        "./texts/two.txt",
    ]

    assert Template.assign_tags("mine:v1.0", "stable").build_id == built.build_id
    Template.remove_tags("mine", "v1.0")
    with Sandbox.create("mine:stable") as box:
        assert out(box, "cat note") == "built by user\n"
    assert {tag.tag for tag in Template.get_tags("mine")} == {"default", "stable"}
    assert [info.template_id for info in Template.list().next_items()] == ["mine"]

    broken = Template().from_template("mine").run_cmd("echo the cause >&2; exit 7")
    with pytest.raises(e2b.BuildException, match="step 1, RUN.*exited with 7: the cause"):
        Template.build(broken, "mine")
    assert Template.get_info("mine").template_id == "mine" and Template.delete("mine")
    assert bridge.daemon.api.list("sandboxes", label="hutch.e2b-build") == []


@pytest.mark.long
def test_a_template_is_built_from_a_private_image_without_bash(bridge, tmp_path):
    image = Image(busybox("mkdir", "chown", "chmod", "sync", "whoami", "cat"))
    with Registry(tmp_path, login=("name", "password")) as registry:
        reference = registry.put(image, "small:1")
        with pytest.raises(e2b.BuildException, match="login"):
            Template.build(Template().from_image(reference, "name", "wrong"), "small")
        template = Template().from_image(reference, "name", "password").run_cmd("whoami >who")
        Template.build(template, "small")
    with Sandbox.create("small") as built, Sandbox.create(reference) as plain:
        assert out(built, "cat who") == out(plain, "whoami") == "user\n"
    bridge.daemon.hutch("image", "rm", reference)


@pytest.mark.long
def test_a_snapshot_of_files_boots_afresh(bridge):
    with Sandbox.create() as box:
        box.commands.run("echo kept >file; sleep 1000", background=True, timeout=0)
        wait_until(lambda: box.files.exists("file"), "the file")
        snapshot = box.create_snapshot(mode="filesystem")
    with Sandbox.create(snapshot.snapshot_id, request_timeout=HOUR) as booted:
        assert booted.files.read("file") == "kept\n" and booted.commands.list() == []


@pytest.mark.parametrize("code", blocks("docs/e2b.md", "python"))
def test_the_docs_examples_run(bridge, code):
    command = ["hutch", "e2b", "--key-file", bridge.key_file, "--", sys.executable, "-c"]
    assert subprocess.run([*command, code + "\nraise SystemExit(9)"], check=False).returncode == 9
