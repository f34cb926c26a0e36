"""The Python SDK as a user gets it: installed by pip, and running the examples of the manual."""

import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import pytest
from examples import blocks
from support import REPOSITORY

SDK = "src/sdk/python"


def run(*command, **options):
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True, **options)
    return done.stdout


def pip(*arguments, python=sys.executable):
    wheels = Path(sys.prefix, "wheels")
    command = [sys.executable, "-I", "-m", "pip", "--isolated", "--python", python, *arguments]
    run(*command, "--no-index", "--no-cache-dir", "--find-links", wheels, env=without_the_sdk())


def without_the_sdk():
    return {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}


def wheel(folder):
    pip("wheel", "--no-deps", "--wheel-dir", folder, REPOSITORY / SDK)
    (built,) = folder.glob("hutch_sandbox-*-py3-none-any.whl")
    return built


def git_url(folder):
    """Of a repository that has the files as they are now, committed or not."""
    shutil.copytree(REPOSITORY / SDK, folder / SDK)
    shutil.copy(REPOSITORY / ".gitignore", folder)
    git = ["git", "-C", folder, "-c", "user.name=Test", "-c", "user.email=test@example.com"]
    for command in ["init", "-q"], ["add", "."], ["commit", "-qm", "Add the SDK"]:
        run(*git, *command)
    return f"git+file://{folder}#subdirectory={SDK}"


def promised_output(code):
    """An example says what it prints in comments that begin with an arrow."""
    return [line.split("# -> ")[1] for line in code.splitlines() if "# -> " in line]


@pytest.mark.parametrize("source", [wheel, git_url])
def test_it_installs_elsewhere_and_runs_the_example_of_the_readme(source, api, tmp_path):
    venv.create(tmp_path / "venv", symlinks=True)
    python = tmp_path / "venv/bin/python"
    pip("install", source(tmp_path / "source"), python=python)
    shutil.rmtree(tmp_path / "source")

    (example,) = blocks("README.md", "python")
    (code,) = example.values
    printed = run(python, "-I", "-c", code, cwd=tmp_path).splitlines()
    assert printed == promised_output(code) != []
    assert not api.list("sandboxes")

    assert list(tmp_path.glob("venv/lib/*/site-packages/hutch/py.typed"))
    version = run(python, "-I", "-c", "import hutch; print(hutch.__version__)").strip()
    assert version == api.get("/v1/info")["version"]


@pytest.mark.parametrize("code", blocks("docs/python.md", "python"))
def test_an_example_prints_what_it_says(code, daemon, tmp_path):
    printed = run(sys.executable, "-c", code, cwd=tmp_path).splitlines()
    assert printed == promised_output(code) != []
