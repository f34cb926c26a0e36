"""Finds the programs that Hutch is compared with, and says how each is set up."""

import json
import os
import re
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

NAMESPACES = ("pid", "ipc", "uts", "mount", "network")


@dataclass(frozen=True)
class Runtime:
    program: str
    stride: int  # a slow one takes part in one round in this many
    options: tuple = ()
    own_spec: bool = False  # the bundle that its `spec` command writes, and not the least one


RUNTIMES = {
    "crun": Runtime("crun", 1),
    "crun-spec": Runtime("crun", 1, own_spec=True),
    "runc": Runtime("runc", 4),
    "gvisor": Runtime("runsc", 4, ("--network=none",)),
}


class Missing(Exception):
    """Its text is a sentence for the report."""


def locate(name, firecracker):
    """Returns the peer's programs, the main one first."""
    if name != "firecracker":
        program = RUNTIMES[name].program
        if found := shutil.which(program, path=os.environ["PATH"] + ":/usr/sbin"):
            return [Path(found)]
        raise Missing(f"{program} is not installed.")
    if not firecracker:
        raise Missing("No Firecracker binary was given: set FIRECRACKER to its path.")

    # Releases add the version to both names.
    program = Path(firecracker).absolute()
    programs = [program, program.with_name(program.name.replace("firecracker", "jailer"))]
    if "firecracker" in program.name and all(os.access(p, os.X_OK) for p in programs):
        return programs
    raise Missing(f"FIRECRACKER must name a firecracker with its jailer beside it, not {program}.")


def version(program):
    text = subprocess.run([program, "--version"], capture_output=True, text=True).stdout
    return text.partition("\n")[0].replace(" version", "") or program.name


def libraries(program):
    listing = subprocess.run(["ldd", program], capture_output=True, text=True).stdout
    return re.findall(r"(/\S+) \(0x", listing)


def least_bundle():
    """The least that a runtime takes: no overlay, seccomp filter, masked paths or limits."""
    return {
        "ociVersion": "1.0.0",
        "process": {"cwd": "/", "user": {"uid": 0, "gid": 0}},
        "mounts": [
            {"destination": "/proc", "type": "proc", "source": "proc"},
            {"destination": "/dev", "type": "tmpfs", "source": "tmpfs"},
        ],
        "linux": {"namespaces": [{"type": name} for name in NAMESPACES]},
    }


def own_bundle(program):
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([program, "spec"], cwd=folder, check=True)
        return json.loads(Path(folder, "config.json").read_text())


def bundle(runtime, program, root):
    config = own_bundle(program) if runtime.own_spec else least_bundle()
    config["root"] = {"path": root, "readonly": True}
    config["process"] |= {
        "args": ["/bin/echo", "answer"],  # as in driver/box.c
        "env": ["PATH=/usr/bin:/bin", "LANG=C.UTF-8"],
        "terminal": False,
    }
    return config
