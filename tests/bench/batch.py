"""The jobs of the `batch` row: one small file of tests, for Hutch and for crun alike."""

import json
import shlex
from dataclasses import dataclass

import peers
from support import BUILD

TEST = """
import json
import statistics
from fractions import Fraction

import pytest


def test_mean():
    assert statistics.mean([Fraction(1, 2), Fraction(1, 6)]) == Fraction(1, 3)


def test_bad_json():
    with pytest.raises(ValueError):
        json.loads("{")


if __name__ == "__main__":
    test_mean()
    test_bad_json()
    print("2 passed")
"""
IMPORTS = "import fractions, json, statistics, pytest"
OPTIONS = ["-q", "-p", "no:cacheprovider"]
EMPTY_RUN = f"pytest.main({OPTIONS!r})"  # pytest imports most of itself only when it runs


@dataclass(frozen=True)
class Workload:
    name: str
    arguments: list  # of python3, in a container
    job: dict
    setup: str
    warm_up: str


WORKLOADS = (
    Workload("script", ["test_job.py"], {"code": TEST}, IMPORTS, "assert json.loads('1')"),
    Workload(
        "pytest",
        ["-m", "pytest", *OPTIONS, "test_job.py"],
        {
            "files": {"test_job.py": TEST},
            "code": f"raise SystemExit(pytest.main({[*OPTIONS, 'test_job.py']!r}))",
        },
        f"{IMPORTS}\n{EMPTY_RUN}",
        EMPTY_RUN,
    ),
)


def add_crun(stage, folder, workload):
    """Returns the command for one container, but for its name. Its job's file is there already."""
    config = peers.least_bundle()
    config["root"] = {"path": str(stage.ram / "root"), "readonly": True}
    config["process"] |= {
        "args": ["python3", *workload.arguments],
        "env": ["PATH=/usr/bin:/bin", "LANG=C.UTF-8"],
        "cwd": "/workspace",
    }
    config["mounts"] += [
        {"destination": "/tmp", "type": "tmpfs", "source": "tmpfs"},
        {"destination": "/workspace", "source": str(folder / "job"), "options": ["bind", "ro"]},
    ]
    stage.host.write(str(folder / "config.json"), json.dumps(config).encode())
    stage.host.write(str(folder / "job/test_job.py"), TEST.encode())
    return stage.crun_with(folder)


def add_workload(stage, workload, size, has_crun):
    folder = stage.folder / "batch" / workload.name
    lines = "".join(json.dumps({"id": number, **workload.job}) + "\n" for number in range(size))
    stage.host.run(shlex.join(["mkdir", "-p", str(folder / "job")]))
    stage.host.write(str(folder / "jobs.jsonl"), lines.encode())
    return {
        "name": workload.name,
        "jobs": str(folder / "jobs.jsonl"),
        "setup": workload.setup,
        "warm_up": f"{workload.warm_up}\nprint('set up')",  # which starts the driver's clock
        "crun": add_crun(stage, folder, workload) if has_crun else None,
    }


def add_to(stage, row, has_crun):
    stage.fields["batch"] = {
        "hutch": str(stage.bring(BUILD / "bin/hutch")),
        "workloads": [add_workload(stage, each, row.size, has_crun) for each in WORKLOADS],
    }
