"""The emulated host, as a product feature. Where KVM works, these tests start one of their own."""

import os
import signal
import socket
import subprocess
import time
from pathlib import Path

import pytest
from support import Api, Sandbox, wait_until

MIB = 1 << 20
IS_ROOT = os.geteuid() == 0
ORDINARY_USER = "nobody" if IS_ROOT else None


@pytest.fixture
def emulated(daemon, make_daemon):
    return daemon if daemon.emulated else make_daemon(accel="emulate").start()


def start_counter(sandbox):
    """Starts a process whose count is only in RAM, and returns a function that asks for it."""
    loop = "n=0; while read -r _ <ask; do n=$((n + 1)); echo $n >answer; done"
    sandbox.run(f"mkfifo ask answer; ({loop}) >/dev/null 2>&1 &")
    return lambda: int(sandbox.run("echo >ask; cat answer"))


def process_status(pid):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return {name: value.strip() for name, _, value in (line.partition(":") for line in lines)}


def test_it_is_never_called_hardware(emulated):
    assert emulated.api.get("/v1/info")["isolation"] == "emulated"
    assert emulated.create().created["isolation"] == "emulated"


def test_accel_kvm_starts_only_where_auto_chose_it(daemon, make_daemon):
    strict = make_daemon(accel="kvm")
    if not daemon.emulated:
        assert strict.start(ready=False).api.get("/v1/info")["isolation"] == "hardware"
        return
    result = subprocess.run(strict.command, capture_output=True, text=True)
    assert result.returncode != 0
    assert "/dev/kvm" in result.stderr
    assert "--accel" in result.stderr
    assert not strict.emulated


def test_a_working_kvm_passes_the_probe(emulated):
    """The emulated host has an ordinary KVM, so a daemon of its own starts there as on hardware."""
    host, folder = emulated.host, "/tmp/native"
    pid = host.run(f"mkdir {folder}; HUTCH_HOME={folder} hutchd >{folder}/log 2>&1 & echo $!")
    try:
        log = wait_until(lambda: host.run(f"grep -E 'serving|error' {folder}/log || :"), "a start")
        assert "is serving, with hardware isolation" in log
    finally:
        host.exec(f"kill {pid}")
        wait_until(lambda: host.exec(f"test -e /proc/{pid}").returncode, "the daemon to stop")
        host.run(f"rm -r {folder}")


def test_it_sees_no_network_and_none_of_our_files(emulated):
    host = emulated.host
    assert host.run("ls /sys/class/net") == "lo"

    serial, disk, rng, balloon = "0x0003", "0x0002", "0x0004", "0x0005"
    assert set(host.run("cat /sys/bus/virtio/devices/*/device").split()) == {
        serial,
        disk,
        rng,
        balloon,
    }
    types = set(host.run("cut -d' ' -f3 /proc/mounts").split())
    assert types == {"ext4", "devtmpfs", "proc", "sysfs", "cgroup2", "tmpfs"}

    files = host.run(f"find / -xdev -path {host.state} -prune -o -type f -print").splitlines()
    allowed = ("/usr/bin/hutchd", "/usr/libexec/hutch/", "/usr/share/hutch/", "/bin/busybox")
    assert [path for path in files if not path.startswith(allowed) and ".so" not in path] == []


def test_qemu_is_confined_and_its_sockets_are_private(emulated):
    filter_mode = "2"
    assert process_status(emulated.emulator_pid)["Seccomp"] == filter_mode
    assert (emulated.home / "emulator").stat().st_mode & 0o077 == 0
    assert (emulated.home / "emulator/shell.sock").stat().st_mode & 0o177 == 0


def test_root_inside_cannot_change_an_image(emulated):
    result = emulated.host.exec(
        "for image in /usr/share/hutch/images/*; do dd if=$image of=$image count=1 || exit; done"
    )
    assert result.returncode != 0
    assert b"not permitted" in result.stdout or b"Read-only" in result.stdout


def test_the_shell_carries_bytes_and_the_exit_status(emulated):
    content = os.urandom(MIB)
    result = emulated.host.exec("cat\nprintf '%s' \"it's\" >&2; exit 7", content)
    assert (result.returncode, result.stdout) == (7, content + b"it's")


def test_the_shell_is_off_unless_asked_for(emulated):
    (emulated.home / "hutch.conf").write_text("")
    emulated.restart()
    assert not (emulated.home / "emulator/shell.sock").exists()


def test_a_wrong_clock_is_put_right(emulated):
    def clock_is_right():
        before = int(time.time())
        return before - 1 <= int(emulated.host.run("date +%s")) <= time.time() + 1

    assert clock_is_right()
    emulated.host.run("date -s @$(($(date +%s) - 3600))")
    wait_until(clock_is_right, "the clock to be corrected")


def test_freed_memory_and_disk_come_back(emulated):
    def resident():
        return int(process_status(emulated.emulator_pid)["RssAnon"].split()[0]) * 1024

    def stored():
        return (emulated.home / "emulator/disk.img").stat().st_blocks * 512

    def ballast_has_taken_new_memory():
        emulated.host.run("dd if=/dev/zero bs=1M count=128 conv=fsync >>/ballast")
        return resident() > before + 192 * MIB

    # It first fills the scraps that earlier tests left, which are too small to be given back.
    before = resident()
    wait_until(ballast_has_taken_new_memory, "the emulated host to grow", timeout=200)
    full_memory, full_disk = resident(), stored()
    emulated.host.run("rm /ballast; sync")
    wait_until(lambda: resident() < full_memory - 64 * MIB, "memory to come back")
    wait_until(lambda: stored() < full_disk - 64 * MIB, "disk space to come back")


class ApiAs(Api):
    """Connects with another user's credentials, through a descriptor of the socket's file."""

    def __init__(self, socket_fd, uid):
        super().__init__(f"/proc/self/fd/{socket_fd}")
        self.uid = uid

    def connect(self):
        os.seteuid(self.uid)
        try:
            return super().connect()
        finally:
            os.seteuid(0)


@pytest.mark.skipif(not IS_ROOT, reason="only root can act as other users")
def test_callers_keep_their_identity(emulated, request):
    socket_fd = os.open(emulated.socket, os.O_PATH)
    mode = emulated.socket.stat().st_mode
    request.addfinalizer(lambda: (os.close(socket_fd), emulated.socket.chmod(mode)))
    emulated.socket.chmod(0o666)
    owner, stranger = ApiAs(socket_fd, 61001), ApiAs(socket_fd, 61002)

    sandbox = Sandbox.create(owner)
    assert [found["id"] for found in owner.list("sandboxes")] == [sandbox.id]
    assert stranger.list("sandboxes") == []
    assert stranger.fails("GET", sandbox.url).code == "not_found"
    assert emulated.api.get(sandbox.url)["id"] == sandbox.id


def test_a_client_that_does_not_read_delays_nobody(emulated):
    sandbox = emulated.create()
    sandbox.run("truncate -s 8M big")
    with emulated.api.stream("GET", f"{sandbox.url}/files", path="big") as stalled:
        assert sandbox.run("echo through") == "through"
        assert stalled.read() == bytes(8 * MIB)


def test_a_client_that_half_closes_gets_its_reply(emulated):
    with emulated.api.connect() as connection, connection.makefile("rb") as reply:
        connection.sendall(b"GET /v1/info HTTP/1.1\r\nHost: localhost\r\n\r\n")
        connection.shutdown(socket.SHUT_WR)
        assert reply.read().startswith(b"HTTP/1.1 200")


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGUSR1], ids=lambda number: number.name)
def test_sandboxes_run_on_while_the_outer_daemon_is_replaced(emulated, number):
    sandbox = emulated.create()
    counter = start_counter(sandbox)
    assert counter() == 1
    qemu, vmm = emulated.emulator_pid, emulated.host.vmm_pid(sandbox)
    inner_daemon = emulated.host.daemon_pid()

    emulated.restart(number)
    assert (emulated.emulator_pid, emulated.host.vmm_pid(sandbox)) == (qemu, vmm)
    assert emulated.host.daemon_pid() != inner_daemon
    assert counter() == 2


def test_a_late_sigterm_does_not_cut_the_power_to_running_sandboxes(emulated):
    counter = start_counter(emulated.create())
    pid = emulated.pid
    for number in signal.SIGSTOP, signal.SIGUSR1, signal.SIGTERM:
        os.kill(pid, number)
    assert emulated.stop(signal.SIGCONT) == 0

    emulated.start()
    assert counter() == 1


def test_the_death_of_the_inner_daemon_ends_the_outer_with_an_error(emulated):
    sandbox = emulated.create()
    counter = start_counter(sandbox)
    seen = len(emulated.log())

    with socket.socket(socket.AF_UNIX) as shell:  # it may not live to give a status
        shell.connect(str(emulated.home / "emulator/shell.sock"))
        shell.sendall(b"kill -9 $(cat /run/hutchd.pid)\n")
        assert emulated.process.wait() != 0
    assert "killed by signal 9" in emulated.log()[seen:]

    emulated.start()
    assert counter() == 1


def test_an_ordinary_user_keeps_sandboxes_across_a_full_stop(make_daemon):
    daemon = make_daemon("[defaults]\npool_size = 0", accel="emulate", user=ORDINARY_USER).start()
    uid = process_status(daemon.pid)["Uid"].split()[0]
    assert uid != "0"
    assert process_status(daemon.emulator_pid)["Uid"].split()[0] == uid
    assert daemon.host.run(f"stat -c %u /proc/{daemon.host.daemon_pid()}") == uid

    sandbox = daemon.create()
    counter = start_counter(sandbox)
    assert counter() == 1
    assert daemon.stop() == 0
    assert daemon.emulator_pid is None

    daemon.start()
    assert sandbox.state == "hibernated"
    assert counter() == 2


@pytest.mark.long
def test_an_upgrade_replaces_programs_and_hardware_and_loses_nothing(make_daemon):
    daemon = make_daemon(accel="emulate", install=True).start()
    sandbox = daemon.create()
    counter = start_counter(sandbox)
    qemu = daemon.emulator_pid

    daemon.stop(signal.SIGUSR1)
    with open(daemon.prefix / "bin/hutchd", "ab") as program:
        program.write(b"a newer build")
    daemon.start()
    assert daemon.host.run("tail -c 13 /usr/bin/hutchd") == "a newer build"
    assert (daemon.emulator_pid, sandbox.state, counter()) == (qemu, "running", 1)

    daemon.configure("[emulator]\nmemory_mib = 2048\ndisk_mib = 131072")
    daemon.restart()
    assert daemon.emulator_pid != qemu
    assert int(daemon.host.run("awk '/MemTotal/ { print $2 }' /proc/meminfo")) < 2048 * 1024
    assert int(daemon.host.run("df -m / | awk 'END { print $2 }'")) > 120_000
    assert (sandbox.state, counter()) == ("hibernated", 2)


@pytest.mark.long
def test_a_checkpoint_outlives_the_death_of_qemu(make_daemon):
    daemon = make_daemon(accel="emulate").start()
    sandbox = daemon.create()
    sandbox.write("kept", "acknowledged")
    checkpoint = sandbox.checkpoint()

    os.kill(daemon.emulator_pid, signal.SIGKILL)
    assert daemon.process.wait() != 0
    assert "the emulated host stopped unexpectedly" in daemon.log()

    assert daemon.start().create(checkpoint=checkpoint["id"]).read("kept") == b"acknowledged"


@pytest.mark.long
def test_a_ruined_disk_is_reported_and_leaves_no_process(make_daemon):
    daemon = make_daemon(accel="emulate")
    (daemon.home / "emulator").mkdir()
    (daemon.home / "emulator/disk.img").write_bytes(b"not a filesystem")

    result = subprocess.run(daemon.command, capture_output=True, text=True)
    assert result.returncode != 0
    assert "mounting /dev/vda" in result.stderr
    assert daemon.emulator_pid is None
    assert (daemon.home / "emulator/disk.img").open("rb").read(16) == b"not a filesystem"
