"""Sets the driver and the peers up on the host where the daemon's VMMs run, and runs the driver."""

import json
import os
import shlex
import socket
import subprocess
from pathlib import Path

import peers
from support import BUILD
from support.api import connect

DRIVER = BUILD / "bench/driver"
EMULATED_SOCKET = "/run/hutch/hutch.sock"


def sh(*words):
    return shlex.join(map(str, words))


def plan_for(rows, folder, **fields):
    orders = [{"name": row.name, "samples": row.samples, "size": row.size} for row in rows]
    return {"rows": orders, "folder": str(folder), "debugfs": f"{folder}/ram/debug", **fields}


def lines_of(command):
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        yield from process.stdout


def run_natively(rows, folder):
    """Yields the driver's lines."""
    vmm, guest = BUILD / "libexec/hutch/hutch-vmm", BUILD / "bench/guest"
    gateway = BUILD / "libexec/hutch/hutch-gateway"
    plan = plan_for(rows, folder, vmm=str(vmm), gateway=str(gateway), native_guest=str(guest))
    return lines_of([DRIVER, json.dumps(plan)])


class Stage:
    """
    With root, the driver runs in mount and PID namespaces of its own, so that no mount or peer
    outlives it. The peers' programs and files are in a tmpfs there, `ram`.
    """

    def __init__(self, daemon, folder):
        self.daemon = daemon
        self.host = daemon.host
        self.has_root = self.host.emulated or os.geteuid() == 0
        self.folder = Path("/var/tmp/bench") if self.host.emulated else folder
        self.ram = self.folder / "ram"
        self.share = Path("/usr/share/hutch") if self.host.emulated else BUILD / "share/hutch"
        digest = json.loads((BUILD / "share/hutch/default.json").read_text())["digest"]
        self.image = self.share / f"images/{digest}.img"
        self.steps = [
            sh("mount", "-t", "tmpfs", "-o", "mode=700,size=90%", "bench", self.ram),
            sh("mkdir", self.ram / "debug", self.ram / "root"),
            sh("mount", "-t", "debugfs", "bench", self.ram / "debug") + " 2>/dev/null || true",
        ]
        self.fields = {
            "socket": EMULATED_SOCKET if self.host.emulated else str(daemon.socket),
            "state": self.host.state,
            "containers": [],
        }
        self.host.run(sh("mkdir", "-p", self.ram))

    def bring(self, program):
        """Returns the path of a program on the host. An emulated one is sent what it lacks."""
        if not self.host.emulated:
            return program
        for library in peers.libraries(program):
            if self.host.exec(sh("test", "-e", library)).returncode != 0:
                self.host.run(sh("mkdir", "-p", Path(library).parent))
                self.host.write(library, Path(library).read_bytes(), 0o755)
        self.host.write(str(self.folder / program.name), program.read_bytes(), 0o755)
        return self.folder / program.name

    def add_runtime(self, name, program):
        if not self.fields["containers"]:
            self.steps.append(
                sh("mount", "-t", "ext4", "-o", "loop,ro", self.image, self.ram / "root")
            )
        runtime = peers.RUNTIMES[name]
        bundle = self.folder / "bundles" / name
        config = json.dumps(peers.bundle(runtime, program, str(self.ram / "root")))
        self.host.run(sh("mkdir", "-p", bundle))
        self.host.write(str(bundle / "config.json"), config.encode())
        command = [self.bring(program), f"--root={self.ram / name}", *runtime.options]
        command = [*map(str, command), "run", f"--bundle={bundle}"]
        self.fields["containers"].append(
            {"name": name, "stride": runtime.stride, "command": command}
        )

    def crun_with(self, bundle):
        """Describes crun to the driver, with another bundle than the usual one."""
        (crun,) = [entry for entry in self.fields["containers"] if entry["name"] == "crun"]
        return {**crun, "command": [*crun["command"][:-1], f"--bundle={bundle}"]}

    def add_firecracker(self, program, jailer):
        """The image is copied since Firecracker's pmem takes no block device."""
        home = self.ram / "firecracker"
        copies = {
            "firecracker": self.bring(program),
            "jailer": self.bring(jailer),
            "jail/vmlinux": self.share / "vmlinux",
            "jail/initrd": self.share / "initrd",
            "jail/image": self.image,
            **{f"jail{library}": library for library in peers.libraries(program)},
        }
        for name, source in copies.items():
            self.steps.append(sh("mkdir", "-p", (home / name).parent))
            self.steps.append(f"{sh('cat', source)} >{sh(home / name)}")
        self.steps.append(sh("chmod", "-R", "755", home))
        self.fields["firecracker"] = str(home)

    def run(self, rows):
        """Yields the driver's lines as they come."""
        command = [self.bring(DRIVER), json.dumps(plan_for(rows, self.folder, **self.fields))]
        if self.has_root:
            # The last command keeps the shell alive, as the namespace's init.
            script = "; ".join(["set -e", *self.steps, "sync", sh(*command), "true"])
            command = ["unshare", "--mount", "--pid", "--fork", "--mount-proc", "sh", "-c", script]
        if not self.host.emulated:
            yield from lines_of(command)
            return
        with connect(self.daemon.home / "emulator/shell.sock", timeout=None) as connection:
            connection.sendall(f"{sh(*command)}\n".encode())
            connection.shutdown(socket.SHUT_WR)
            for line in connection.makefile("rb"):
                if not line.startswith(b"exit "):
                    yield line
