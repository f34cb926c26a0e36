"""Counts the lines of Hutch's own C that a guest can reach.

Usage: reach.py [--files] BUILD

A program's line table says which files went into it, and which of their functions the linker kept.
Such a file counts with all its lines but blank ones, comments and the functions that were dropped.
Headers and libraries are not counted. The programs must have been built with -g.
"""

import argparse
import re
import subprocess
from collections import defaultdict
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parent.parent
COMMENT_OR_LITERAL = re.compile(r"""/\*.*?\*/|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])'""", re.DOTALL)
FUNCTION = re.compile(r"^\S.*\n(?:[ a-z].*[^;\n]\n)*?\{\n(?:.*\n)*?\}$", re.MULTILINE)

# For each program, the files in src/ that read what a guest wrote, or what a VMM or gateway did
# that a guest has taken over. A "/" at the end takes a whole folder. This list is kept by reading.
GUEST_INPUT = {
    "libexec/hutch/hutch-vmm": """
        vmm/devices/ vmm/virtio/ vmm/kvm/vcpus.c format/console.c format/stack.c format/top_layer.c
    """,
    "libexec/hutch/hutch-gateway": "gateway/ egress/ http/ base/stream.c base/text.c base/wire.c",
    "libexec/hutch/hutch-import": "image/",
    "bin/hutchd": """
        base/json.c base/stream.c base/splice.c base/text.c base/unix.c base/wire.c
        broker/connect.c broker/dial.c broker/proxy.c broker/resolve.c
        daemon/api/output_reply.c daemon/untrusted_json.c daemon/workspace/
        daemon/build/build.c daemon/build/builder.c daemon/build/commit.c daemon/build/transcript.c
        daemon/machine/launch.c daemon/machine/machine.c daemon/machine/vmm_process.c
        daemon/network/gateway.c daemon/network/requests.c daemon/network/traffic.c
        daemon/sandbox/errands.c daemon/sandbox/guest.c daemon/sources/startup.c dockerfile/
        egress/address.c egress/authority.c egress/host.c egress/verdict.c
        format/ store/blob_set.c store/save.c
    """,
    "bin/hutch": """
        base/json.c base/text.c batch/attempt.c batch/collect.c batch/junit.c batch/python.c
        cli/commands/code.c cli/output.c cli/session.c cli/table.c client/copy.c client/unpack.c
        mcp/answer.c mcp/clip.c mcp/edit.c mcp/file_tools.c mcp/run_tools.c
    """,
    "libexec/hutch/hutch-e2b": """
        base/json.c base/text.c e2b/control/steps.c e2b/control/workshop.c e2b/envd/ e2b/guest.c
        e2b/passwd.c e2b/ports.c http/reader.c http/syntax.c
    """,
}


def read_line_table(program: Path) -> tuple[dict[str, set[int]], dict[str, set[int]]]:
    """Returns, for each file, the lines whose code was kept, and those whose code was dropped."""
    kept: dict[str, set[int]] = defaultdict(set)
    dropped: dict[str, set[int]] = defaultdict(set)
    table = subprocess.check_output(
        ["objdump", "--dwarf=decodedline", "--wide", program], text=True
    )
    unit = ""
    sequence = None

    for words in map(str.split, table.splitlines()):
        if words[:1] == ["CU:"]:
            unit = words[1].removesuffix(":").removeprefix(f"{REPOSITORY}/").removeprefix("./")
        elif len(words) >= 3 and words[1] == "-":
            sequence = None
        elif len(words) >= 3 and words[1].isdigit():
            if sequence is None:  # The linker moves what it drops to address 0.
                sequence = dropped if words[2] == "0" else kept
            if unit.startswith("src/") and unit.endswith(f"/{words[0]}"):
                sequence[unit].add(int(words[1]))
    return kept, dropped


def count_lines(path: str, kept: set[int], dropped: set[int]) -> int:
    def blank_comment(match: re.Match[str]) -> str:
        return "\n" * match[0].count("\n") if match[0].startswith("/*") else match[0]

    text = COMMENT_OR_LITERAL.sub(blank_comment, (REPOSITORY / path).read_text())
    counted = {number for number, line in enumerate(text.split("\n"), 1) if line.strip()}
    for function in FUNCTION.finditer(text):
        first = text.count("\n", 0, function.start()) + 1
        lines = set(range(first, first + function[0].count("\n") + 1))
        if lines & dropped and not lines & kept:
            counted -= lines
    return len(counted)


def measure(program: Path) -> dict[str, int]:
    kept, dropped = read_line_table(program)
    if not kept:
        raise SystemExit(f"{program} has no line table; build it with -g in CFLAGS")
    return {path: count_lines(path, kept[path], dropped[path]) for path in sorted(kept)}


def choose(files: dict[str, int], prefixes: str, name: str) -> set[str]:
    chosen: set[str] = set()
    for prefix in prefixes.split():
        matches = {path for path in files if path.startswith(f"src/{prefix}")}
        if not matches:
            raise SystemExit(f"{name} has nothing of src/{prefix}; mend the list in {__file__}")
        chosen |= matches
    return chosen


def main() -> None:
    parser = argparse.ArgumentParser(description="Counts the lines of C that a guest can reach.")
    parser.add_argument("--files", action="store_true", help="list the files that read its input")
    parser.add_argument("build", type=Path, help="the build folder")
    arguments = parser.parse_args()

    print(f"{'':<36}{'lines':>8}{'guest input':>14}")
    for relative, prefixes in GUEST_INPUT.items():
        program = arguments.build / relative
        files = measure(program)
        chosen = choose(files, prefixes, program.name)
        exposed = sum(files[path] for path in chosen)
        print(f"{program.name:<36}{sum(files.values()):>8}{exposed:>14}")
        for path in sorted(chosen) if arguments.files else ():
            print(f"  {path:<42}{files[path]:>14}")


if __name__ == "__main__":
    main()
