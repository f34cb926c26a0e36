"""Measures Hutch beside its peers. docs/performance.md has the method."""

import argparse
import contextlib
import dataclasses
import datetime
import json
import os
import re
import signal
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import imports
import peers
import report
import static
from rows import PEERS, ROWS
from support import BUILD, Daemon

import batch
import host

CONFIG = "memory_mib = 8192\n[defaults]\npool_size = 0\n"  # follows [emulator]


def names_from(choices):
    def parse(text):
        names = [] if text == "none" else list(choices) if text == "all" else text.split(",")
        if unknown := [name for name in names if name not in choices]:
            raise argparse.ArgumentTypeError(f'"{unknown[0]}" is not one of {", ".join(choices)}')
        return names

    return parse


def positive(text):
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f'"{text}" is not a whole number above 0')
    return int(text)


def parse_options():
    listing = [
        f"  {row.name:11} {row.samples:2} samples, {row.size} {row.size_is}"
        + ("" if row.by_default else " (only when named, or with --rows all)")
        for row in ROWS
    ]
    parser = argparse.ArgumentParser(
        prog="make bench BENCH_FLAGS=",
        description=__doc__,
        epilog="\n".join(["rows:", *listing]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("--rows", type=names_from([row.name for row in ROWS]), help="with commas, or all")
    add("--peers", type=names_from(PEERS), default=PEERS, help=f"of {','.join(PEERS)}, or none")
    add("--samples", type=positive, help="instead of each row's own")
    add("--size", type=positive, help="instead of each row's own; see below")
    add("--firecracker", default=os.environ.get("FIRECRACKER"), help="its binary, beside jailer")
    add("--state", type=Path, help="a state folder to keep, so that templates are booted once")
    add("--accel", choices=["auto", "kvm", "emulate"], default="auto")
    add("--out", type=Path, default=BUILD / "bench", help="for results.json and results.md")
    options = parser.parse_args()

    # The daemon's config is overwritten, and all its sandboxes are removed.
    state = options.state
    if state and state.exists() and any(state.iterdir()) and not (state / "bench").is_dir():
        parser.error(f"{state} is not the benchmark's; give --state a new folder")
    return options


def choose_rows(options):
    return [
        dataclasses.replace(
            row, samples=options.samples or row.samples, size=options.size or row.size
        )
        for row in ROWS
        if (row.by_default if options.rows is None else row.name in options.rows)
    ]


class Run:
    def __init__(self):
        self.since = time.monotonic()
        self.samples = []
        self.finished = set()
        self.unsettled = Counter()
        self.results = {
            "version": peers.version(BUILD / "bin/hutch").removeprefix("hutch "),
            "date": datetime.date.today().isoformat(),
            "processor": re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[1],
            "emulated": None,
            "host": None,
            "native_host": None,
            "peers": {},
            "notes": [],
            "errors": {},
        }

    def note(self, sentence):
        print(sentence, file=sys.stderr)
        self.results["notes"].append(sentence)

    def progress(self, step):
        now = time.monotonic()
        print(f"{now - self.since:5.0f} s  {step}", file=sys.stderr)
        self.since = now

    def follow(self, lines, host_key):
        for text in lines:
            if not text.startswith(b"{"):
                sys.stderr.write(text.decode(errors="replace").lstrip("\n"))
                continue
            line = json.loads(text)
            if "series" in line:
                self.samples.append(line)
            elif "host" in line:
                self.results[host_key] = line["host"]
            elif "spare_processes" in line:
                self.note(
                    f"Firecracker, like Hutch, has {line['spare_processes']} spare processes."
                )
            elif "unsettled" in line:
                self.unsettled[line["row"]] += 1
            elif "error" in line:
                self.results["errors"][line["row"]] = line["error"]
            else:
                self.finished.add(line["row"])
                self.progress(line["row"])

    def add_peer(self, stage, name, firecracker):
        try:
            programs = peers.locate(name, firecracker)
        except peers.Missing as missing:
            return self.note(str(missing))
        if not stage.has_root:
            return self.note(f"Measuring {name} needs root.")
        if name == "firecracker":
            stage.add_firecracker(*programs)
        else:
            stage.add_runtime(name, *programs)
        self.results["peers"][name] = peers.version(programs[0])

    def measure_with_daemon(self, rows, options, folder):
        daemon = Daemon(CONFIG, accel=options.accel, home=folder.parent)
        with contextlib.closing(daemon):
            daemon.start().sweep()
            self.results["emulated"] = daemon.api.get("/v1/info")["isolation"] == "emulated"
            stage = host.Stage(daemon, folder)
            for name in options.peers:
                if any(name in row.peers for row in rows):
                    self.add_peer(stage, name, options.firecracker)
            for row in rows:
                if row.name == "batch":
                    batch.add_to(stage, row, "crun" in self.results["peers"])
                elif row.name == "static":
                    static.add_to(stage, "crun" in self.results["peers"])
            self.progress("the daemon")
            self.follow(stage.run(rows), "host")
            daemon.sweep()

    def measure_natively(self, rows, folder):
        has_kvm = os.access("/dev/kvm", os.R_OK | os.W_OK)
        for row in rows:
            if row.needs_kvm and not has_kvm:
                self.finished.add(row.name)
                self.note(f"The {row.name} row needs /dev/kvm, which cannot be opened here.")
            elif row.name == "import":
                self.follow(imports.run(row, folder), "native_host")
        if usable := [row for row in rows if row.name not in self.finished]:
            self.follow(host.run_natively(usable, folder), "native_host")

    def conclude(self, rows):
        if self.unsettled:
            waits = ", ".join(f"{row} ({count})" for row, count in self.unsettled.items())
            self.note(f"The host did not fall idle before some samples: {waits}.")
        for row in rows:
            if row.name not in self.finished:
                self.results["errors"][row.name] = "the driver ended early"
        series = self.results["series"] = report.summarise(self.samples)
        self.results["comparisons"] = [
            line for row in rows for line in report.compare(row, series.get(row.name, {}))
        ]
        return self.results


def publish(results, out):
    table = report.results_table(results)
    out.mkdir(parents=True, exist_ok=True)
    (out / "results.json").write_text(json.dumps(results, indent=1) + "\n")
    (out / "results.md").write_text(f"{report.preamble(results)}\n\n{report.as_markdown(table)}\n")
    print(f"\n{report.as_text(report.counts_table(results))}\n")
    print(f"{report.preamble(results)}\n\n{report.as_text(table)}\n")
    print(f"Wrote results.json and results.md in {out}.")
    for row, message in results["errors"].items():
        print(f"Failed: {row}: {message}", file=sys.stderr)


def main():
    options = parse_options()
    rows = choose_rows(options)
    run = Run()

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryDirectory(prefix="hutch-bench-", dir="/var/tmp") as temporary:
        folder = (options.state or Path(temporary)).resolve() / "bench"
        folder.mkdir(parents=True, exist_ok=True)
        if hosted := [row for row in rows if not row.native]:
            run.measure_with_daemon(hosted, options, folder)
        if native := [row for row in rows if row.native]:
            run.measure_natively(native, folder)
    results = run.conclude(rows)
    publish(results, options.out)
    return 1 if results["errors"] else 0


if __name__ == "__main__":
    sys.exit(main())
