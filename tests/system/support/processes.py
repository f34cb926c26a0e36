"""
Finds and ends the processes that belong to a state folder.

Daemons, VMMs and emulated hosts are made to outlive whoever started them. So this file also runs as
a program beside the tests: it reads a JSON line for each state folder, and when its input ends, as
it does however the tests end, it ends their processes and removes the temporary folders.
"""

import contextlib
import json
import os
import select
import shutil
import signal
import socket
import struct
import sys
from pathlib import Path

START_TIME_FIELD = 19  # of /proc/PID/stat, counted from the one after the name
EXIT_TIMEOUT_S = 30


def listener_pid(socket_path):
    with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX) as connection:
        connection.setblocking(False)
        connection.connect(str(socket_path))
        return struct.unpack("i", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 4))[
            0
        ]
    return None


def emulator_pid(home):
    with contextlib.suppress(OSError, ValueError):
        pid = int((home / "emulator/qemu.pid").read_text())
        if os.path.samefile(f"/proc/{pid}/cwd", home / "emulator"):
            return pid
    return None


def vmm_pids(home):
    for record in home.glob("machines/*/process"):
        with contextlib.suppress(OSError, ValueError):
            pid, started = record.read_text().split()
            fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
            if fields[START_TIME_FIELD] == started:
                yield int(pid)


def signal_and_wait(pid, number, timeout=EXIT_TIMEOUT_S):
    """Returns whether the process has ended."""
    try:
        with open(os.pidfd_open(pid), "rb", buffering=0) as process:
            signal.pidfd_send_signal(process.fileno(), number)
            return bool(select.select([process], [], [], timeout)[0])
    except ProcessLookupError:
        return True


def kill_all(home):
    if daemon := listener_pid(home / "hutch.sock"):
        signal_and_wait(daemon, signal.SIGKILL)
    for pid in filter(None, [emulator_pid(home), *vmm_pids(home)]):
        signal_and_wait(pid, signal.SIGKILL)


def main():
    for entry in [json.loads(line) for line in sys.stdin]:
        kill_all(Path(entry["home"]))
        shutil.rmtree(entry["scratch"], ignore_errors=True)


if __name__ == "__main__":
    main()
