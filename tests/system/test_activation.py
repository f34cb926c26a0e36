"""The daemon's side of socket activation and readiness. test_systemd.py has the real manager."""

import signal
import socket
import subprocess

import pytest
from support import Api, wait_until

PATIENCE_S = 120


@pytest.mark.long
def test_a_passed_socket_is_served_and_outlives_the_daemon(daemon, tmp_path):
    daemon.stop(signal.SIGUSR1)
    with (
        socket.socket(socket.AF_UNIX) as listener,
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager,
        open(daemon.log_path, "ab") as log,
    ):
        listener.bind(str(tmp_path / "api"))
        listener.listen()
        manager.bind(str(tmp_path / "notify"))
        manager.settimeout(PATIENCE_S)
        script = 'LISTEN_PID=$$ LISTEN_FDS=1 WATCHDOG_USEC=2000000 exec "$@" 3<&0 </dev/null'
        daemon.process = subprocess.Popen(
            ["sh", "-c", script, "sh", *daemon.command],
            stdin=listener,
            stderr=log,
            env={**daemon.environment, "NOTIFY_SOCKET": tmp_path / "notify"},
        )
        wait_until(lambda: manager.recv(1024).startswith(b"READY=1\n"), "readiness", PATIENCE_S)
        assert Api(tmp_path / "api").get("/v1/info")["version"]
        assert not daemon.socket.exists()
        assert manager.recv(1024) == b"WATCHDOG=1"

        assert daemon.stop(signal.SIGUSR1) == 0
        assert (tmp_path / "api").exists()


@pytest.mark.long
def test_an_emulated_host_is_put_with_the_sandboxes(make_daemon, tmp_path):
    """A plain folder stands in for the cgroup, which this machine need not have."""
    members = tmp_path / "emulator/cgroup.procs"
    members.parent.mkdir()
    members.touch()
    daemon = make_daemon(f"[daemon]\ncgroup = {tmp_path}", accel="emulate")
    daemon.process = subprocess.Popen(daemon.command)
    qemu = wait_until(lambda: daemon.emulator_pid, "QEMU to start", PATIENCE_S)
    wait_until(lambda: members.read_text().split() == [str(qemu)], "QEMU to be moved")
