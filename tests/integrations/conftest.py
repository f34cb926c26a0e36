"""
Fixtures for tests of the SDKs and of other people's clients. Those of tests/system are here too,
and each worker has one daemon, which HUTCH_SOCKET names.
"""

import importlib.util
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

HERE = Path(__file__).resolve().parent
PYTHON_SDK = HERE.parents[1] / "src/sdk/python"

# Nothing under test may report to its makers.
QUIET = {
    "DO_NOT_TRACK": "1",
    "LANGCHAIN_TRACING_V2": "false",
    "LANGSMITH_TRACING": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "OTEL_SDK_DISABLED": "true",
    "RAY_USAGE_STATS_ENABLED": "0",
    "npm_config_update_notifier": "false",
}


def load_system_fixtures():
    spec = importlib.util.spec_from_file_location("system", HERE.parent / "system/conftest.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    # It switches this off, and the frameworks would then be compiled anew in each run.
    sys.dont_write_bytecode = False
    return module


def prepend(variable, folder):
    os.environ[variable] = os.pathsep.join(filter(None, [str(folder), os.environ.get(variable)]))


def install_python_sdk(config):
    """The tests import what a wheel holds, and not the checkout."""
    folder = tempfile.mkdtemp(prefix="hutch-sdk-")
    config.add_cleanup(lambda: shutil.rmtree(folder))
    install = [Path(sys.executable).with_name("uv"), "pip", "install", "--python", sys.executable]
    options = ["--quiet", "--offline", "--no-cache", "--no-deps", "--no-build-isolation"]
    subprocess.run([*install, *options, "--target", folder, PYTHON_SDK], check=True)
    sys.path.insert(0, folder)
    prepend("PYTHONPATH", folder)


def pytest_configure(config):
    config.pluginmanager.register(load_system_fixtures())
    os.environ.update(QUIET)
    os.environ.pop("HUTCH_OWNER", None)
    # Until the shared daemon starts, a client must not find the user's own.
    os.environ["HUTCH_SOCKET"] = os.devnull
    install_python_sdk(config)


@pytest.hookimpl(wrapper=True)
def pytest_fixture_setup(fixturedef):
    value = yield
    if fixturedef.argname == "shared_daemon":
        os.environ["HUTCH_SOCKET"] = str(value.socket)
        prepend("PATH", value.prefix / "bin")
    return value


@pytest.fixture(scope="module")
def node_project(tmp_path_factory):
    """A folder outside the checkout, in which the packages of env/package.json are installed."""
    cached = subprocess.check_output([HERE / "env/path.sh", "node"], text=True).strip()
    project = tmp_path_factory.mktemp("node")
    (project / "package.json").write_text(json.dumps({"private": True, "type": "module"}))
    (project / "node_modules").mkdir()
    for package in Path(cached, "node_modules").glob("*"):
        (project / "node_modules" / package.name).symlink_to(package)
    return project
