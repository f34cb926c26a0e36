"""The command line, against real guests."""

import io
import json
import os
import random
import resource
import signal
import socket
import stat
import subprocess
import tarfile

import pytest
from support import Sandbox, count, wait_until

ESCAPE = "\x1b"


def lines(result):
    return result.stdout.splitlines()


def finish(process):
    """Returns its exit status and the rest of its output."""
    stdout, _ = process.communicate(timeout=60)
    return process.returncode, stdout


def heed_interrupts():
    """A shell starts its background jobs, and so perhaps the tests, with SIGINT ignored."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def files_in(folder):
    return {str(p.relative_to(folder)): p.read_text() for p in folder.rglob("*") if p.is_file()}


def test_run_exits_as_its_command_did_and_leaves_nothing(hutch, api):
    assert hutch("run", "--", "python3", "-c", "print(6*7)").stdout == "42\n"
    script = 'echo "$A $PWD $(id -un)"; cat; echo oops >&2; exit 7'
    options = ["-e", "A", "-w", "/tmp", "-u", "nobody"]
    result = hutch("run", *options, "sh", "-c", script, env={"A": "a b"}, input="unread", status=7)
    assert (result.stdout, result.stderr) == ("a b /tmp nobody\n", "oops\n")
    assert "timed out" in hutch("run", "--timeout", "0.2", "sleep", "600", status=124).stderr
    assert "pyton" in hutch("run", "--image", "pyton", "true", status=125).stderr
    assert "absent" in hutch("run", "--copy", "absent", "true", status=125).stderr
    assert api.list("sandboxes") == []


def test_the_command_line_loads_few_libraries(hutch):
    """Each costs every start some time, which a sandbox from a pool would otherwise not take."""
    loaded = lines(hutch(env={"LD_TRACE_LOADED_OBJECTS": 1}))
    assert 1 < len(loaded) <= 10, loaded


def test_a_killed_run_takes_its_sandbox_with_it(hutch, api):
    process = hutch.start("run", "sh", "-c", "echo up; sleep 600")
    assert process.stdout.readline() == "up\n"
    assert len(api.list("sandboxes")) == 1
    process.kill()
    finish(process)
    wait_until(lambda: api.list("sandboxes") == [], "the sandbox to go")


def test_run_copies_in_and_out_even_when_the_command_fails(hutch, tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/in").write_text("one\n")
    (tmp_path / "extra").write_text("two\n")
    copies = ["--copy", "data", "--copy", "extra:/opt/new/", "--out", "missing", "--out", "sum"]
    script = "cat data/in /opt/new/extra >sum; exit 3"
    result = hutch("run", *copies, "--out", "sum:a/b", "sh", "-c", script, cwd=tmp_path, status=3)
    assert (tmp_path / "sum").read_text() == (tmp_path / "a/b").read_text() == "one\ntwo\n"
    assert "missing" in result.stderr


def test_exec_streams_exact_bytes_both_ways(hutch, sandbox, tmp_path):
    data = random.Random(1).randbytes(1 << 20)
    assert hutch("exec", "-i", sandbox.id, "cat", input=data, text=False).stdout == data

    (tmp_path / "input").write_bytes(data)
    with open(tmp_path / "input") as file:
        result = hutch("exec", "-i", sandbox.id, "head", "-c3", stdin=file, text=False)
    assert (result.stdout, result.stderr) == (data[:3], b"")
    assert hutch("exec", "-i", sandbox.id, "wc", "-c").stdout == "0\n"

    command = ["sh", "-c", "cat; exit 2"]
    result = hutch("exec", "-i", "--json", sandbox.id, *command, input="é", status=2)
    assert json.loads(result.stdout)["stdout"] == "é"


def test_signals_reach_the_command_and_a_vanished_reader_ends_it(hutch, sandbox):
    script = "trap 'echo int' INT; trap 'echo term; exit 5' TERM; echo up"
    script += "; while :; do sleep 1; done"
    process = hutch.start("exec", sandbox.id, "sh", "-c", script, preexec_fn=heed_interrupts)
    assert process.stdout.readline() == "up\n"
    process.send_signal(signal.SIGINT)
    assert process.stdout.readline() == "int\n"
    process.terminate()
    assert finish(process) == (5, "term\n")

    process = hutch.start("exec", sandbox.id, "yes")
    process.stdout.readline()
    process.stdout.close()
    assert process.wait(60) == 128 + signal.SIGPIPE
    wait_until(lambda: lines(hutch("ps", "-q", sandbox.id)) == [], "yes to be killed")


def test_background_processes_are_listed_followed_signalled_and_awaited(hutch, sandbox):
    script = f"echo first; read line; echo $line >&2; exec sleep 600 #{ESCAPE}[2J"
    (number,) = lines(hutch("exec", "-di", sandbox.id, "sh", "-c", script))
    listing = hutch("ps", sandbox.id).stdout
    assert "running" in listing and "\\x1b[2J" in listing and ESCAPE not in listing

    follower = hutch.start("logs", "-f", sandbox.id, number)
    assert follower.stdout.readline() == "first\n"
    attached = hutch.start("attach", sandbox.id, number, stdin=subprocess.PIPE)
    print("second", file=attached.stdin, flush=True)
    assert attached.stderr.readline() == follower.stderr.readline() == "second\n"
    hutch("wait", "--timeout", "0.1", sandbox.id, number, status=124)

    hutch("kill", "-s", "term", sandbox.id, number)
    hutch("wait", sandbox.id, number, status=128 + signal.SIGTERM)
    assert finish(follower) == (0, "")
    assert finish(attached) == (128 + signal.SIGTERM, "")
    assert "signal 15" in hutch("ps", "-a", sandbox.id).stdout
    rest = hutch("logs", "--stdout-offset", "3", "--stderr-offset", "4", sandbox.id, number)
    assert (rest.stdout, rest.stderr) == ("st\n", "nd\n")


def test_a_guest_cannot_drive_the_terminal_through_hutchs_own_output(hutch, sandbox):
    sandbox.run(r"""printf 'mark\033[2J\n' >/dev/ttyS0; touch "$(printf 'a\033[2J\nb')" """)
    wait_until(lambda: "mark\\x1b[2J\n" in hutch("logs", sandbox.id).stdout, "the console's line")
    assert lines(hutch("diff", sandbox.id, "/workspace")) == ["A /workspace/a\\x1b[2J\\nb"]


def test_cells_keep_their_variables(hutch, sandbox):
    assert hutch("code", sandbox.id, input="\ufeffx = 6\r\nprint('set')\r\n").stdout == "set\n"
    assert "ZeroDivisionError" in hutch("code", sandbox.id, "x / 0", status=1).stderr
    hutch("code", "--timeout", "0.3", sandbox.id, "while True: pass", status=124)
    assert hutch("code", sandbox.id, "x * 7").stdout == "42\n"
    assert lines(hutch("contexts", "ls", sandbox.id))[1].split() == ["python", "python", "4"]
    hutch("contexts", "rm", sandbox.id, "python")
    assert lines(hutch("contexts", "ls", "-q", sandbox.id)) == []


def test_files_are_written_read_listed_changed_moved_watched_and_removed(hutch, sandbox):
    def files(verb, *arguments, **options):
        return hutch("files", verb, sandbox.id, *arguments, **options)

    odd = os.fsdecode(b"d/a+\x1b\n\xff")
    files("mkdir", "d/sub", "--mode", "700")
    files("write", odd, "--owner", "nobody", input="0123")
    files("write", odd, "--append", input="45")
    files("write", odd, "--offset", "2", input="x")
    assert files("read", odd, "--offset", "1", "--length", "4").stdout == "1x34"
    assert "denied" in files("ls", "d/sub", "-u", "nobody", status=1).stderr
    listing = files("ls", "--depth", "2").stdout
    assert "/workspace/d/a+\\x1b\\n" in listing and ESCAPE not in listing

    files("set", odd, "--mode", "600")
    files("mv", odd, "d/plain")
    described = lines(files("stat", "d/plain"))[1].split()[:5]
    assert described == ["/workspace/d/plain", "file", "0600", "nobody:nogroup", "6"]

    watcher = hutch.start("files", "watch", sandbox.id, "d")
    assert "watching" in watcher.stderr.readline()
    assert "not empty" in files("rm", "d", status=1).stderr
    files("rm", "-r", "d")
    removed = [f"removed /workspace/{name}\n" for name in ("d/plain", "d/sub", "d")]
    assert finish(watcher) == (0, "".join(removed))


def test_cp_follows_dockers_rules_both_ways(hutch, sandbox, tmp_path):
    def cp(source, destination, **options):
        source, destination = (p.replace("@", f"{sandbox.id}:") for p in (source, destination))
        return hutch("cp", source, destination, cwd=tmp_path, **options)

    odd = os.fsdecode(b"sp ace\nline\xff")
    (tmp_path / "src/sub").mkdir(parents=True)
    (tmp_path / "src/sub" / odd).write_text("odd")
    (tmp_path / "a:b").write_text("file")

    cp("src", "@/t")
    cp("src", "@/t")
    cp("src/sub/.", "@/t/contents")
    cp("./a:b", "@/t")
    cp("./a:b", "@/t/renamed")
    assert "is a file" in cp("src", "@/t/renamed", status=1).stderr
    expected = {f"{folder}/{odd}": "odd" for folder in ("sub", "src/sub", "contents")}
    expected |= {"a:b": "file", "renamed": "file"}

    cp("@/t", "new")
    assert files_in(tmp_path / "new") == expected
    cp("@/t/sub", "new/contents")
    cp("@/t/sub/.", "new")
    cp(f"@/t/sub/{odd}", "new/renamed")
    expected |= {f"contents/sub/{odd}": "odd", odd: "odd", "renamed": "odd"}
    assert files_in(tmp_path / "new") == expected
    assert "is a file" in cp("@/t", "new/renamed", status=1).stderr
    assert "/nope" in cp("@/nope", "new", status=1).stderr

    tar = cp("@/t/renamed", "-", text=False).stdout
    with tarfile.open(fileobj=io.BytesIO(tar)) as archive:
        assert archive.getnames() == ["renamed"]
    cp("-", "@from-tar", input=tar, text=False)
    assert sandbox.read("/workspace/from-tar/renamed") == b"file"


def test_links_planted_by_one_copy_do_not_carry_the_next_one_out(hutch, sandbox, tmp_path):
    outside = tmp_path / "outside"
    outside.mkdir()
    sandbox.run(f"ln -s {outside} top; mkdir d; ln -s {outside} d/link; mknod d/null c 1 3")
    sandbox.run("touch d/tool; chmod 4755 d/tool")
    hutch("cp", f"{sandbox.id}:top", tmp_path)
    assert "left out 1 " in hutch("cp", f"{sandbox.id}:d", tmp_path).stderr
    assert not (tmp_path / "d/tool").stat().st_mode & stat.S_ISUID

    sandbox.run("rm top d/link; mkdir top d/link; touch top/x d/link/x")
    hutch("cp", f"{sandbox.id}:d", tmp_path)
    assert "symbolic link" in hutch("cp", f"{sandbox.id}:top", tmp_path / "top", status=1).stderr
    assert (tmp_path / "d/link/x").exists()
    assert list(outside.iterdir()) == []


@pytest.mark.parametrize("mib", count(12, 1024))
def test_a_large_file_is_copied_in_constant_memory(hutch, sandbox, tmp_path, mib):
    def limit_memory():
        resource.setrlimit(resource.RLIMIT_DATA, (8 << 20, 8 << 20))

    block = random.Random(2).randbytes(1 << 20)
    with open(tmp_path / "large", "wb") as file:
        file.writelines(block[i:] + block[:i] for i in range(mib))
    hutch("cp", tmp_path / "large", f"{sandbox.id}:", preexec_fn=limit_memory)
    hutch("cp", f"{sandbox.id}:large", tmp_path / "back", preexec_fn=limit_memory)
    subprocess.run(["cmp", tmp_path / "large", tmp_path / "back"], check=True)


def test_a_quoted_line_is_told_that_there_is_no_shell(hutch, sandbox):
    for command, is_told in (("ls -l", True), ("nonesuch", False)):
        result = hutch("exec", sandbox.id, command, status=127)
        assert ("sh -c" in result.stderr) == is_told, result.stderr


def test_forward_passes_a_half_close_and_ends_with_its_sandbox(hutch, sandbox):
    server = (
        "import socket; s = socket.create_server(('127.0.0.1', 7000)); print(flush=True)\n"
        "c, _ = s.accept(); c.sendall(c.makefile('rb').read().upper())"
    )
    guest = hutch.start("exec", sandbox.id, "python3", "-c", server)
    guest.stdout.readline()
    forwarder = hutch.start("forward", sandbox.id, "0:7000")
    try:
        address = forwarder.stdout.readline().strip().split(":")
        assert address[0] == "127.0.0.1"
        with socket.create_connection(address, timeout=60) as connection:
            connection.sendall(b"quiet" * 50000)
            connection.shutdown(socket.SHUT_WR)
            assert connection.makefile("rb").read() == b"QUIET" * 50000
        assert finish(guest)[0] == 0

        sandbox.remove()
        socket.create_connection(address).close()
        assert finish(forwarder)[0] == 1
    finally:
        forwarder.kill()


def test_sandboxes_are_created_listed_changed_and_removed(hutch):
    def inspect(name):
        return json.loads(hutch("inspect", name).stdout)

    (first,) = lines(hutch("create", "--name", "one", "-l", "a=1", "-l", "b=2", "-e", "V=v"))
    (second,) = lines(hutch("run", "-d", "-l", "a=2", "sleep", "600"))
    assert lines(hutch("ls", "-q", "-l", "a=1")) == [first]
    assert len(json.loads(hutch("ls", "--json", "-l", "a").stdout)["sandboxes"]) == 2
    assert lines(hutch("ls", "-l", "b"))[1].split()[:3] == [first, "one", "running"]

    hutch("update", "one", "--name", "uno", "--ttl", "2h", "-l", "c=3", "--label-rm", "a")
    changed = inspect(first[:10])
    assert (changed["name"], changed["ttl_s"]) == ("uno", 7200)
    assert (changed["labels"], changed["env"]) == ({"b": "2", "c": "3"}, {"V": "v"})

    for command, state in ("pause", "paused"), ("hibernate", "hibernated"), ("resume", "running"):
        assert lines(hutch(command, "uno")) == [first]
        assert lines(hutch("ls", "-q", "--state", state, "-l", "b")) == [first]
    assert {line.split()[0] for line in lines(hutch("stats"))[1:]} == {first, second}

    result = hutch("rm", "uno", "nobody", second, status=1)
    assert lines(result) == ["uno", second] and "nobody" in result.stderr
    hutch("rm", "-f", "nobody")
    assert lines(hutch("ls", "-q")) == []
    assert any('"sleep"' in line for line in lines(hutch("events", second)))


def test_checkpoints_are_forked_rolled_back_drawn_and_moved(hutch, api, sandbox, tmp_path):
    sandbox.write("/workspace/f", "saved")
    (saved,) = lines(hutch("checkpoint", sandbox.id, "--name", "saved"))
    failing = ["sh", "-c", "echo lost >f; echo said; exit 1"]
    assert hutch("exec", "--rollback-on-failure", sandbox.id, *failing, status=1).stdout == "said\n"
    assert sandbox.read("/workspace/f") == b"saved"

    sandbox.write("/workspace/f", "later")
    (child,) = lines(hutch("fork", sandbox.id, "--deny", "www.site.test"))
    assert api.get(f"/v1/sandboxes/{child}/network")["deny"] == ["www.site.test"]
    assert Sandbox(api, {"id": child}).read("/workspace/f") == b"later"
    assert [line.split("(")[0].strip() for line in lines(hutch("tree"))] == [
        f"checkpoint {saved} saved",
        f"└── sandbox {sandbox.id}",
        f"└── sandbox {child}",
    ]
    hutch("rollback", sandbox.id, "saved")
    assert sandbox.read("/workspace/f") == b"saved"
    assert saved in hutch("df").stdout

    hutch("checkpoints", "export", "saved", "--no-image", "-o", tmp_path / "saved")
    hutch("checkpoints", "rm", "saved")
    (moved,) = lines(hutch("checkpoints", "import", tmp_path / "saved", "--name", "moved"))
    assert lines(hutch("checkpoints", "ls", "-q")) == [moved]
    hutch("checkpoints", "import", input="not a checkpoint\n" * 200000, status=1)

    hutch("pool", "set", "warm", "--from", "moved", "--size", "1")
    assert "warm" in lines(hutch("pool", "-q"))
    assert hutch("run", "--from", "moved", "cat", "f").stdout == "saved"
    hutch("pool", "rm", "warm")


def test_doctor_runs_a_real_sandbox(hutch, api):
    checks = {c["name"]: c for c in json.loads(hutch("doctor", "--json").stdout)["checks"]}
    assert checks["sandbox"]["status"] == checks["daemon"]["status"] == "ok"
    info = api.get("/v1/info")
    listed = checks["protections"]["message"].split(";")[0].split(", ")
    assert listed == [f"{info['isolation']} isolation", *info["protections"]] and len(listed) > 1
    assert "already running" in hutch("up").stderr
    assert api.list("sandboxes") == []


@pytest.mark.long
def test_the_first_command_starts_a_daemon_and_down_keeps_its_sandboxes(make_daemon):
    daemon = make_daemon()
    own = {"HUTCH_SOCKET": None}
    daemon.hutch("run", "--keep", "--name", "kept", "sh", "-c", "echo hi >/dev/shm/f", env=own)
    assert "Damaged: 0" in daemon.hutch("verify").stdout
    daemon.hutch("down", env=own)
    assert not daemon.pid
    assert daemon.hutch("exec", "kept", "cat", "/dev/shm/f", env=own).stdout == "hi\n"
