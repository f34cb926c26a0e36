"""An emulated machine with KVM and a real systemd, and with nothing of the checkout in it."""

import os
import platform
import re
import shlex
import socket
import subprocess
from pathlib import Path

from .build import BUILD, REPOSITORY

TIMEOUT_S = 900
DISK_BYTES = 16 << 30
PACKAGE = "/test/hutch.deb"

# src/emulator/qemu.c gives the reasons for these. The kernel needs no module for an NVMe disk.
# The daemon in there takes this for hardware, and has hardware's deadlines. With -icount its clock
# advances a nanosecond for each instruction, so those hold however slow or busy this machine is.
HARDWARE = (
    "-nodefaults -no-user-config -no-reboot -display none -m 4G -smp 1"
    " -machine q35,sata=off,smbus=off,smm=off,vmport=off"
    " -accel tcg,tb-size=512 -cpu max,la57=off,erms=off,fsrm=off -device virtio-rng-pci"
    " -drive if=none,id=root,format=raw,cache=unsafe,file=disk -device nvme,drive=root,serial=root"
    " -icount shift=0 -serial file:console -serial chardev:commands"
)
KERNEL_OPTIONS = (
    "root=/dev/nvme0n1 rootwait rw console=ttyS0 panic=-1 reboot=t mitigations=off init_on_alloc=0"
    " cryptomgr.notests tsc=reliable no_timer_check nowatchdog rcupdate.rcu_expedited=1 quiet"
    " tsc_early_khz=1000000"
)


def output_of(*command, **options):
    path = f"{os.environ['PATH']}:/usr/sbin:/sbin"
    return subprocess.check_output(command, text=True, env={**os.environ, "PATH": path}, **options)


def root_for(package, release=None, more=()):
    """It has what the package depends on, and nothing that it only recommends."""
    release = release or platform.freedesktop_os_release()["VERSION_CODENAME"]
    depends = output_of("dpkg-deb", "--field", package, "Depends")
    names = ",".join([*re.findall(r"(?:^|, )([^\s,]+)", depends), *more])
    recipe = Path(__file__).with_name("systemd_root.sh"), release, names
    cached = output_of(REPOSITORY / "guest/cached.sh", "systemd", f"{release} {names}", *recipe)
    return Path(cached.strip()) / "root.tar"


def make_disk(disk, root, files):
    importer = BUILD / "libexec/hutch/hutch-import"
    output_of("sh", "-c", '"$0" 3<"$1" 4<>"$2" 5>&1', importer, root, disk)
    os.truncate(disk, DISK_BYTES)
    output_of("resize2fs", disk, stderr=subprocess.STDOUT)
    modules = (BUILD / "share/hutch/host-modules").iterdir()
    files = files | {f"/test/{path.name}": path for path in modules}
    writes = [f'write "{path}" {name}' for name, path in files.items()]
    script = "\n".join(["mkdir /test", *writes, ""])
    output_of("debugfs", "-w", "-f", "-", disk, input=script, stderr=subprocess.STDOUT)


class SystemdHost:
    """`files` maps paths in its folder /test to the files of ours that they are copied from."""

    def __init__(self, folder, root, files):
        self.folder = folder
        self.qemu = self.link = None
        make_disk(folder / "disk", root, files)

    def boot(self):
        self.link, theirs = socket.socketpair()
        self.link.settimeout(TIMEOUT_S)
        self.unread = b""
        with theirs:
            self.qemu = subprocess.Popen(
                [
                    *("setpriv", "--pdeathsig=KILL", "qemu-system-x86_64", *HARDWARE.split()),
                    *("-chardev", f"socket,id=commands,fd={theirs.fileno()}"),
                    *("-kernel", BUILD / "share/hutch/vmlinux"),
                    *("-append", KERNEL_OPTIONS),
                ],
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
            )
        self._read_field()

    def _read_field(self):
        while b"\0" not in self.unread:
            more = self.link.recv(1 << 16)
            assert more, f"the machine stopped:\n{(self.folder / 'console').read_text()[-8000:]}"
            self.unread += more
        field, _, self.unread = self.unread.partition(b"\0")
        return field.decode(errors="replace")

    def run(self, command, user=None, status=0):
        """Returns both output streams. The exit status must be `status`, if that is not None.

        It prints the command and its output, so a test's report reads as a terminal would.
        """
        __tracebackhide__ = True
        print(f"{user or 'root'}$ {command}")
        if user:
            become = f"setpriv --reuid={user} --regid={user} --init-groups --reset-env"
            command = f"{become} sh -c {shlex.quote(command)}"
        self.link.sendall(command.encode() + b"\0")
        output, code = self._read_field(), int(self._read_field())
        print(output, end="\n" if output else "")
        assert status in (None, code), f"{command} exited with {code}:\n{output}"
        return output

    def show(self, unit, name):
        return self.run(f"systemctl show --value --property={name} {unit}")

    def reboot(self):
        self.link.sendall(b"systemctl reboot\0")
        self.qemu.wait(TIMEOUT_S)
        self.link.close()
        self.boot()

    def close(self):
        if self.qemu:
            self.qemu.kill()
            self.qemu.wait()
            self.link.close()
