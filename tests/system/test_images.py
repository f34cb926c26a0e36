"""Importing images, and running them as Docker would. Each image that runs costs a boot."""

import gzip
import itertools
import json
import os
import struct
import subprocess
import tarfile
from collections import defaultdict
from pathlib import Path

import pytest
from support import BUILD, wait_until
from support.oci import Image, busybox, entry, folder, hard_link, symlink, tar
from support.registry import Registry

CAP_NET_RAW = 13
NET_RAW = {"security.capability": struct.pack("<5I", 0x02000001, 1 << CAP_NET_RAW, 0, 0, 0)}
SMALL = {"memory_mib": 128, "disk_mib": 64}
SMALL_OPTIONS = ("--memory", "128", "--disk", "64")
TINY = [entry("greeting", b"hello")]


def compile_survey(folder, *options):
    program = folder / f"survey{len(options)}"
    source = Path(__file__).with_name("support") / "survey.c"
    subprocess.run(["musl-gcc", "-O2", "-s", *options, source, "-o", program], check=True)
    return program


def parse_survey(text):
    """Returns {path: its facts}, with the names that share its inode in place of the number."""
    lines = [line.split() for line in text.splitlines()]
    names = defaultdict(list)
    for path, inode, *_ in lines:
        names[inode].append(bytes.fromhex(path))
    return {bytes.fromhex(p): (sorted(names[inode]), sorted(rest)) for p, inode, *rest in lines}


def import_image(api, name, archive):
    return api.post("/v1/images/import", archive, name=name)


def image_files(host):
    return [
        name for name in host.run(f"ls {host.state}/data").split() if name[-3:] in ("img", "tmp")
    ]


def tricky_layers():
    """All below /t, so that the comparison leaves out nothing."""
    # fmt: off
    return [
        folder("t"), folder("t/usr"), folder("t/usr/lib"), symlink("t/lib", "usr/lib"),
        entry("t/setuid", b"u", mode=0o4755), entry("t/setgid", b"g", mode=0o2711, gid=42),
        folder("t/sticky", mode=0o1777), folder("t/closed", mode=0), entry("t/closed/in", mode=0),
        entry("t/ping", b"p", mode=0o755, uid=7, xattrs=NET_RAW),
        entry("t/noted", b"n", xattrs={"user.note": b"\0\xff"}, mtime=1234567890.5),
        entry("t/far", b"f", uid=3_000_000, gid=70_000, uname="root", gname="root"),
        entry("t/one", b"linked"), hard_link("t/two", "t/one"), hard_link("t/three", "t/one"),
        entry("t/fifo", kind=tarfile.FIFOTYPE),
        entry("t/null", kind=tarfile.CHRTYPE, devmajor=1, devminor=3),
        entry(f"t/{'long' * 60}", b"l"), symlink("t/afar", "x/" * 900, uid=5),
        entry("t/café \udcff", b"bytes"), entry("t/big", bytes(range(256)) * 4099),
        entry("t/gone"), folder("t/gone-folder"), entry("t/gone-folder/inside"),
        folder("t/opaque"), entry("t/opaque/old"), folder("t/opaque/a"), entry("t/opaque/a/old"),
        entry("t/was-file"), folder("t/was-folder"), entry("t/was-folder/inside"),
        folder("t/kept", mode=0o700), entry("t/kept/inside"),
        folder("t/many"), *(entry(f"t/many/file-{n}", b"%d" % n) for n in range(300)),
    ], [
        folder("t"), entry("t/.wh.gone"), entry("t/.wh.gone-folder"),
        folder("t/opaque"), entry("t/opaque/new"), entry("t/opaque/.wh..wh..opq"),
        folder("t/was-file"), entry("t/was-folder", b"now a file"),
        folder("t/kept", mode=0o755, uid=9), entry("t/three", b"on its own"),
        entry("t/lib/through-a-link", b"x"), folder("t/usr/lib"),
    ]
    # fmt: on


@pytest.mark.skipif(os.geteuid() != 0, reason="umoci needs root to set owners and make devices")
def test_a_pulled_image_is_the_tree_that_umoci_unpacks(api, make_sandbox, tmp_path):
    """The image has no shell: only one static program, and the same linked against musl."""
    static, dynamic = compile_survey(tmp_path, "-static"), compile_survey(tmp_path)
    loader = Path("/lib/ld-musl-x86_64.so.1")
    programs = [
        entry("static", static.read_bytes(), mode=0o755),
        entry("dynamic", dynamic.read_bytes(), mode=0o755),
        entry(str(loader)[1:], loader.read_bytes(), mode=0o755),
    ]
    in_run = [entry("run/app.pid", b"1", uid=7, mode=0o640), symlink("run/link", "app.pid", uid=8)]
    image = Image(programs + in_run, *tricky_layers(), Entrypoint=["./static"], Cmd=["t"])
    layout = image.write_layout(tmp_path / "layout")
    subprocess.run(["umoci", "unpack", f"--image={layout}:1", tmp_path / "bundle"], check=True)
    expected = parse_survey(
        subprocess.check_output([static, "t"], cwd=tmp_path / "bundle/rootfs", text=True)
    )
    assert f"security.capability={NET_RAW['security.capability'].hex()}" in expected[b"t/ping"][1]
    assert expected[b"t/one"][0] == [b"t/one", b"t/two"]

    with Registry(tmp_path / "registry") as registry:
        sandbox = make_sandbox(image=registry.put(image, "tricky:1"), **SMALL)
    assert parse_survey(sandbox.post("exec", entrypoint=True)["stdout"]) == expected
    assert parse_survey(sandbox.run(["/dynamic", "t"])) == expected

    copied = parse_survey(sandbox.run(["/static", "run/app.pid", "run/link"]))
    assert {"mode=100640", "owner=7:0", "size=1"} <= set(copied[b"run/app.pid"][1])
    assert {"target=app.pid", "owner=8:0"} <= set(copied[b"run/link"][1])

    result = sandbox.exec("true")
    assert result["exit_code"] == 127 and "no shell" in result["stderr"]
    sandbox.write("note", "files need no program")
    assert sandbox.fork()[0].read("/note") == b"files need no program"

    api.delete(f"/v1/images/{sandbox.created['image'].replace('/', '%2F')}")
    sandbox.post("hibernate")
    assert parse_survey(sandbox.run(["/static", "t"])) == expected


@pytest.mark.long
def test_the_config_means_what_it_does_in_docker(hutch, api, make_sandbox):
    accounts = [
        entry("etc/passwd", b"root:x:0:0::/root:/bin/sh\napp:x:1000:1001::/home/app:/bin/sh\n"),
        entry("etc/group", b"root:x:0:\napp:x:1001:\nextra:x:77:app\n"),
    ]
    image = Image(
        [*busybox("id", "echo", "grep"), *accounts],
        [
            entry("opt/sh", busybox()[1][1], mode=0o755),
            entry("opt/grep", busybox()[1][1], xattrs=NET_RAW, mode=0o755),
        ],
        Env=["PATH=/bin", "COLOUR=red", "SUM=1+1=2"],
        WorkingDir="/not/yet/there",
        User="app",
        Entrypoint=["echo", "entry"],
        Cmd=["cmd", "two words"],
    )
    assert hutch("image", "import", "--name", "app", input=image.archive(), text=False).stdout

    def run(*arguments):
        return hutch("run", "--image", "app", *SMALL_OPTIONS, *arguments).stdout

    assert run() == "entry cmd two words\n"
    assert run("other") == "entry other\n"
    assert run("--entrypoint", "id") == "uid=1000(app) gid=1001(app) groups=77(extra),1001(app)\n"
    show = ["--entrypoint=", "sh", "-c", "echo $(id -u) $PWD $HOME $COLOUR $SUM"]
    assert run("-e", "COLOUR=blue", "-u", "0", "-w", "..", *show) == "0 /not/yet /root blue 1+1=2\n"

    sandbox = make_sandbox(image="app:latest", **SMALL)
    assert sandbox.run(show[1:]) == "1000 /not/yet/there /home/app red 1+1=2"
    granted = sandbox.run(["/opt/grep", "CapEff", "/proc/self/status"])
    assert int(granted.split()[1], 16) == 1 << CAP_NET_RAW

    checkpoint = sandbox.checkpoint()["id"]
    hutch("image", "rm", "app")
    assert hutch("run", "--from", checkpoint).stdout == "entry cmd two words\n"
    assert api.fails("POST", "/v1/sandboxes", {"image": "app", "pull": "never"}).status == 404


def test_every_kind_of_archive_gives_the_same_image(hutch, api, tmp_path):
    image = Image(TINY, Cmd=["hello"])
    image.copy(tmp_path, f"docker-archive:{tmp_path}/saved.tar:app:1")
    saved = (tmp_path / "saved.tar").read_bytes()
    (tmp_path / "oci.tar.gz").write_bytes(gzip.compress(image.archive()))
    layout = image.write_layout(tmp_path / "layout")

    def imported(*source, **options):
        printed = hutch("image", "import", *source, "-t", "app:1", text=False, **options).stdout
        assert printed == b"app:1\n"
        return api.get("/v1/images/app:1")

    first = imported(tmp_path / "saved.tar")
    assert first["config"] == {"Cmd": ["hello"]}
    assert imported("-", input=subprocess.check_output("zstd", input=saved))["id"] == first["id"]
    assert imported(tmp_path / "oci.tar.gz")["id"] == first["id"]
    assert imported(layout)["id"] == first["id"]
    plain = imported(input=tar(*TINY))
    assert (plain["digest"], plain["config"]) == (first["digest"], {})
    assert hutch("image", "ls", "-q").stdout.split() == ["app:1", "default"]
    assert "no OCI layout" in hutch("image", "import", tmp_path, "-t", "x", status=1).stderr


def test_bad_archives_and_names_change_nothing(api, host):
    good = import_image(api, "app", tar(*TINY))
    forged = Image(TINY)
    forged.blobs[forged.layers[0]["digest"]] = Image([entry("other")]).archive()[:99]
    for archive, code, words in [
        (Image(TINY, architecture="arm64").archive(), "incompatible", "linux/arm64"),
        (forged.archive(), "invalid_request", "digest"),
        (tar(entry("big", bytes(99999)))[:9999], "invalid_request", "big"),
        (b"not a tar" * 300_000, "invalid_request", ""),
        (b"", "invalid_request", ""),
        (tar(entry("deep/" * 300 + "file")), "too_large", "256"),
    ]:
        error = api.fails("POST", "/v1/images/import", archive, name="app")
        assert error.code == code and words in error.message, error
    for name in None, "", "App", "../app", "a b", f"app@sha256:{'0' * 64}":
        assert api.fails("POST", "/v1/images/import", tar(*TINY), name=name).status == 400
    assert api.fails("POST", "/v1/images/import", tar(*TINY), name="default").status == 409
    assert api.fails("DELETE", "/v1/images/default").status == 409
    assert api.get("/v1/images/app") == good

    api.delete("/v1/images/app")
    wait_until(lambda: len(image_files(host)) == 1, "the files of all but the default image to go")


@pytest.mark.long
def test_an_import_stops_at_the_reserve_of_disk(daemon, api):
    """The reserve is set just below what is free, and the archive goes on until it is refused."""
    endless = entry("endless", size=4 << 30)[0].tobuf()
    noise = os.urandom(1 << 20)
    free_mib = int(daemon.host.run(f"df -Pm {daemon.host.state}").split()[-3])
    try:
        daemon.configure(f"[limits]\ndisk_reserve_mib = {free_mib - 8}")
        daemon.reload()
        body = itertools.chain([endless], itertools.repeat(noise, 4096))
        error = api.fails("POST", "/v1/images/import", body, name="endless")
    finally:
        daemon.configure("")
        daemon.reload()
    assert error.code == "disk_full" and "in reserve" in error.message


def test_a_root_that_holds_an_image_can_be_declared_a_root(tmp_path):
    def config_of(*options):
        importer = BUILD / "libexec/hutch/hutch-import"
        command = ["sh", "-c", '"$@" 3<&0 4<>image 5>&1', "-", importer, *options]
        archive = Image(TINY, Cmd=["inner"]).archive()
        return json.loads(subprocess.check_output(command, input=archive, cwd=tmp_path))["config"]

    assert (config_of(), config_of("--root")) == ({"Cmd": ["inner"]}, {})


@pytest.mark.long
def test_a_pool_follows_its_image_and_both_survive_a_restart(daemon, api, host):
    def version(text):
        return Image([*busybox("cat"), entry("version", text)]).archive()

    def pool():
        return api.get("/v1/pools/app")

    import_image(api, "app", version(b"one"))
    api.put("/v1/pools/app", {"image": "app", "size": 1, **SMALL})
    daemon.restart()
    wait_until(lambda: pool()["ready"], "the pool to fill", 300)
    assert daemon.create(image="app", **SMALL).run("cat version") == "one"
    assert pool()["hits"] == 1

    import_image(api, "app", version(b"two"))
    assert daemon.create(image="app", **SMALL).run("cat version") == "two"
    api.delete("/v1/images/app")
    wait_until(lambda: pool()["error"] and not pool()["ready"], "the pool to empty", 300)
    daemon.sweep()
    wait_until(lambda: len(image_files(host)) == 1, "both versions to be collected")
