"""Files, trees and watches."""

import hashlib
import io
import random
import re
import tarfile
from urllib.parse import unquote_to_bytes

import pytest
from support import count, wait_until

MIB = 1 << 20
ODD_NAMES = [b"a b", b"new\nline", b"\xff\xfe", "é😀".encode(), b"-rf", b"%41+&=?#", b"\x1b[2J"]


def names_in(sandbox, path, **parameters):
    files = sandbox.get("files/list", path=path, **parameters)["files"]
    return sorted(unquote_to_bytes(file["path_encoded"]) for file in files)


def test_a_write_makes_its_parents_and_sets_mode_and_owner(api, sandbox):
    written = sandbox.write("a/b/tool", "#!/bin/sh\necho ran\n", mode="0750", owner="nobody:root")
    assert written == sandbox.get("files/stat", path="/workspace/a/b/tool")
    assert (written["path"], written["name"]) == ("/workspace/a/b/tool", "tool")
    assert (written["type"], written["size_bytes"], written["mode"]) == ("file", 19, "0750")
    assert (written["user"], written["group"]) == ("nobody", "root")
    assert sandbox.run("a/b/tool; stat -c '%a %U' a/b/tool") == "ran\n750 nobody"

    changed = api.patch(f"{sandbox.url}/files", path="a/b/tool", mode="600", owner="0")
    assert (changed["mode"], changed["uid"]) == ("0600", 0)
    denied = api.fails("GET", f"{sandbox.url}/files", path="a/b/tool", user="nobody")
    assert denied.code == "permission_denied"

    sandbox.write("empty", b"")
    assert sandbox.read("empty") == b""
    assert sandbox.read("/proc/version").startswith(b"Linux")


def test_a_write_that_is_cut_short_leaves_the_old_file(api, sandbox):
    sandbox.write("file", "old")
    with api.connect() as connection:
        head = f"PUT {sandbox.url}/files?path=file HTTP/1.1\r\nContent-Length: {2 * MIB}\r\n\r\n"
        connection.sendall(head.encode() + bytes(MIB))
        assert sandbox.read("file") == b"old"
    wait_until(lambda: any(each.get("complete") is False for each in sandbox.get("events")))
    assert sandbox.read("file") == b"old"
    wait_until(lambda: sandbox.run("ls -A") == "file", "nothing to be left over")


def test_byte_ranges(api, sandbox):
    sandbox.write("file", "0123456789")
    assert sandbox.read("file", offset=2, length=3) == b"234"
    assert sandbox.read("file", offset=20) == b""
    for wanted, status, described, body in [
        ("2-4", 206, "2-4", b"234"),
        ("8-", 206, "8-9", b"89"),
        ("8-99", 206, "8-9", b"89"),
        ("-3", 206, "7-9", b"789"),
        ("-99", 206, "0-9", b"0123456789"),
        ("10-", 416, "*", None),
    ]:
        headers = {"Range": f"bytes={wanted}"}
        reply = api.request("GET", f"{sandbox.url}/files", path="file", headers=headers)
        assert (reply.status, reply.headers["Content-Range"]) == (status, f"bytes {described}/10")
        assert body in [None, reply.body]

    sandbox.write("file", "ab", offset=1)
    sandbox.write("file", "yz", append=True)
    assert sandbox.read("file") == b"0ab3456789yz"


def test_make_list_move_and_remove(api, sandbox):
    files = f"{sandbox.url}/files"
    made = [api.request("POST", f"{files}/mkdir", path="a/b").status for _ in range(2)]
    assert made == [201, 200]
    sandbox.run("ln -s a/b link")
    assert sandbox.get("files/stat", path="link")["link_target"] == "a/b"
    assert sandbox.get("files/stat", path="link", follow=True)["type"] == "directory"
    assert names_in(sandbox, ".") == [b"/workspace/a", b"/workspace/link"]

    assert api.post(f"{files}/move", path="a", destination="c")["path"] == "/workspace/c"
    assert names_in(sandbox, ".", depth=9) == [
        b"/workspace/c",
        b"/workspace/c/b",
        b"/workspace/link",
    ]
    assert api.fails("GET", files, path="a").code == "not_found"
    assert api.fails("GET", files, path="c").status == 400
    assert api.fails("DELETE", files, path="c").status == 409
    api.delete(files, path="c", recursive=True)
    api.delete(files, path="link")
    assert names_in(sandbox, ".") == []


def test_a_refused_upload_says_why_however_long_it_is(api, sandbox):
    body = bytes(4 * MIB)
    error = api.fails("PUT", f"{sandbox.url}/files", body, path="/etc/new", user="nobody")
    assert error.code == "permission_denied"
    assert api.fails("PUT", f"{sandbox.url}/archive", b"no tar" * 1000, path=".").status == 400


def test_any_bytes_make_a_name(sandbox):
    for name in ODD_NAMES:
        sandbox.write(name, name)
    assert names_in(sandbox, ".") == sorted(b"/workspace/" + name for name in ODD_NAMES)
    assert [sandbox.read(name) for name in ODD_NAMES] == ODD_NAMES


def describe_tar(data):
    with tarfile.open(fileobj=io.BytesIO(data)) as tar:
        return {
            each.name: (
                each.type,
                each.mode,
                each.linkname,
                each.isreg() and tar.extractfile(each).read(),
            )
            for each in tar
        }


def test_a_tree_goes_in_and_comes_out_the_same(api, sandbox, tmp_path):
    tree = tmp_path / "tree"
    (tree / "empty").mkdir(parents=True, mode=0o700)
    (tree / "link").symlink_to("../elsewhere")
    for name in [*ODD_NAMES, b"long" * 50]:
        (tree / name.decode(errors="surrogateescape")).write_bytes(name)
    (tree / "a b").chmod(0o755)
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w", format=tarfile.GNU_FORMAT) as tar:
        tar.add(tree, "tree")

    api.put(f"{sandbox.url}/archive", packed.getvalue(), path="new/folder", owner="nobody")
    assert sandbox.get("files/stat", path="new/folder/tree/-rf")["user"] == "nobody"
    fetched = sandbox.get("archive", path="new/folder/tree")
    assert describe_tar(fetched) == describe_tar(packed.getvalue())
    assert "./link" in describe_tar(sandbox.get("archive", path="new/folder/tree/."))


def test_a_watch_reports_changes_in_folders_made_after_it_began(api, sandbox):
    with api.stream("GET", f"{sandbox.url}/files/watch", path=".", recursive=True) as events:
        assert next(events) == {"type": "started"}
        seen = ((event["type"], event["path"].removeprefix("/workspace/")) for event in events)
        for command, change in [
            ("mkdir new; : >new/file", ("created", "new/file")),
            ("echo more >>new/file", ("modified", "new/file")),
            ("mv new/file new/other", ("moved_to", "new/other")),
            ("rm new/other", ("removed", "new/other")),
        ]:
            sandbox.run(command)
            assert change in seen


@pytest.mark.parametrize("size_mib", count(24, 1024))
def test_a_large_file_streams_in_constant_memory(api, host, sandbox, size_mib):
    process = f"/proc/{host.daemon_pid()}"

    def peak_mib():
        return int(re.search(r"VmHWM:\s*(\d+)", host.run(f"cat {process}/status"))[1]) / 1024

    def blocks():
        noise = random.Random(1).randbytes(MIB - 8)
        return (index.to_bytes(8, "big") + noise for index in range(size_mib))

    def digest(pieces):
        hashed = hashlib.sha256()
        for piece in pieces:
            hashed.update(piece)
        return hashed.hexdigest()

    host.run(f"echo 5 >{process}/clear_refs")  # resets the peak
    before = peak_mib()
    assert sandbox.write("large", blocks())["size_bytes"] == size_mib * MIB
    with api.stream("GET", f"{sandbox.url}/files", path="large") as reply:
        assert digest(iter(lambda: reply.read(MIB), b"")) == digest(blocks())
    assert peak_mib() - before < 8
