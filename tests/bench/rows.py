"""
What is measured, and against which targets. Each row is a function in driver/rows/, or imports.py,
which records series of samples; the lines here say how those are shown.
"""

from __future__ import annotations

from dataclasses import dataclass

CONTAINERS = ("crun", "runc", "gvisor")
RIVALS = ("firecracker", *CONTAINERS)
PEERS = (*RIVALS, "crun-spec")


@dataclass(frozen=True)
class Line:
    """
    Shows Hutch's `series` beside `other`, which `against` describes. At most one target is set:

    faster   the least ratio of the other's median time to Hutch's
    within   the greatest ratio of Hutch's median time to the other's
    at_most  the greatest median, in `unit`

    In the texts, {size} is the row's size and {few} a tenth of it.
    """

    label: str
    series: str
    against: str = ""
    other: str = ""
    faster: float | None = None
    within: float | None = None
    at_most: float | None = None
    unit: str = "ms"


@dataclass(frozen=True)
class Row:
    name: str
    samples: int
    size: int
    size_is: str
    lines: tuple[Line, ...]
    peers: tuple[str, ...] = ()
    by_default: bool = True
    native: bool = False  # runs on this machine itself, with no daemon
    needs_kvm: bool = True


def beside(label, series, peers, suffix="", **fields):
    names = {"firecracker": "Firecracker", "gvisor": "gVisor"}
    return tuple(Line(label, series, names.get(p, p), p + suffix, **fields) for p in peers)


def batch_lines(label, workload):
    peer = "a crun container each", f"{workload}, crun"
    return (
        Line(label, f"{workload}, hutch", *peer, faster=3, unit="/s"),
        Line("the same, with the set-up", f"{workload}, hutch with its set-up", *peer, unit="/s"),
    )


HIT = "pool hit"
FORK = "fork with {size} MiB changed"
FAN = "fork into {size}, until all answer"
AHEAD = "the same, its base copied ahead"
UMOCI = "umoci unpack"
WEIGHT = "memory per sandbox at {size}"

ROWS = (
    Row("hit", 20, 8, "creates in a burst", peers=(*CONTAINERS, "crun-spec"), lines=(
        Line(HIT, "hutch", "a sandbox in use", "in use", within=1.25),
        Line(HIT, "hutch", "crun", "crun", faster=5),
        Line(HIT, "hutch", "crun, with its default bundle", "crun-spec"),
        *beside(HIT, "hutch", ("runc", "gvisor")),
        *beside("pool hit, {size} at once", "hutch burst", CONTAINERS, " burst"),
    )),
    Row("static", 20, 2, "sandboxes in the pool", peers=("crun",), lines=(
        Line("pool hit, in an image of static BusyBox", "hutch", "crun", "crun", faster=5),
    )),
    Row("miss", 20, 8, "creates in a burst", peers=("firecracker",), lines=(
        Line("pool miss", "hutch", "Firecracker", "firecracker", faster=2),
        Line("pool miss, {size} at once", "hutch burst", "Firecracker", "firecracker burst"),
    )),
    Row("sustained", 1, 16, "creates", peers=RIVALS, lines=(
        beside("sustained creates, with refill", "hutch", RIVALS, unit="/s")
    )),
    Row("fork", 6, 64, "MiB changed", peers=("firecracker",), lines=(
        Line(FORK, "hutch", "Firecracker, merged diff", "firecracker", faster=2),
        Line(FORK, "hutch", AHEAD, "firecracker, copied ahead", faster=2),
        Line(FORK, "hutch", "Firecracker, full snapshot", "firecracker full", faster=10),
    )),
    Row("fan", 1, 32, "children", peers=("firecracker",), lines=(
        Line(FAN, "hutch", "Firecracker, merged diff", "firecracker", faster=3),
        Line(FAN, "hutch", AHEAD, "firecracker, copied ahead", faster=3),
    )),
    Row("checkpoint", 6, 8, "MiB changed", lines=(
        Line("checkpoint of {size} MiB, until the next command answers", "small"),
        Line("of that, the guest's pause", "small pause"),
        Line("of that, hashing and fsync", "small sync"),
        Line("checkpoint of a 4 GiB guest, without hashing and fsync", "large save",
             "a 512 MiB guest", "small save", within=1.2),
        Line("its hashing and fsync", "large sync", "a 512 MiB guest", "small sync"),
    )),
    Row("pause", 1, 256, "MiB changed", lines=(
        Line("pause with {size} MiB changed, idle", "idle pause", "a plain write", "write",
             within=0.25),
        Line("pause with {size} MiB changed, still writing", "writing pause"),
    )),
    Row("transfer", 3, 32, "MiB", peers=("firecracker",), lines=(
        Line("{size} MiB file in", "hutch in", "Firecracker", "firecracker in", faster=1),
        Line("{size} MiB file out", "hutch out", "Firecracker", "firecracker out", faster=1),
        Line("{size} MiB to disk", "hutch disk", "Firecracker", "firecracker disk", faster=1),
    )),
    Row("batch", 1, 32, "jobs", peers=("crun",), lines=(
        *batch_lines("batch of {size} Python tests, imports warmed", "script"),
        *batch_lines("batch of {size} runs of pytest.main, imports warmed", "pytest"),
    )),
    Row("memory", 1, 100, "sandboxes", lines=(
        Line(f"{WEIGHT}, after one command", "idle", at_most=4, unit="MiB"),
        Line(f"{WEIGHT}, with a Python server", "server", at_most=7, unit="MiB"),
        Line("the same, after a request to each", "served", unit="MiB"),
    )),
    Row("scale", 20, 500, "sandboxes", by_default=False, lines=(
        Line("of {size} sandboxes, those that do not answer", "silent", at_most=0, unit=""),
        Line("create at {size}", "create many", "at {few}", "create few", within=1.5),
        Line("list {few} of {size}", "page many", "{few} of {few}", "page few", within=1.5),
        Line("list all {size}", "all many", "all {few}", "all few"),
    )),
    Row("native", 15, 64, "MiB changed", native=True, lines=(
        Line("native: restore in a spare VMM", "restore", "the bare ioctls", "ioctls", within=2),
        Line("native: starting that VMM", "spawn"),
        Line("native: checkpoint of {size} MiB", "save", "a plain write", "write", faster=0.7),
    )),
    Row("import", 5, 256, "MiB", native=True, needs_kvm=False, lines=(
        Line("native: import of {size} MiB of real files", "hutch", UMOCI, "umoci", faster=1),
        Line("native: import of one {size} MiB file", "hutch large", UMOCI, "umoci large",
             faster=1),
        Line("its peak memory", "large peak", "with a 1 MiB file", "small peak", within=1.1,
             unit="MiB"),
    )),
    Row("gateway", 5, 512, "MiB", native=True, needs_kvm=False, lines=(
        Line("native: {size} MiB up through the gateway", "gateway up", "socat", "socat up",
             faster=0.5),
        Line("native: {size} MiB down through the gateway", "gateway down", "socat", "socat down",
             faster=0.5),
    )),
)  # fmt: skip
