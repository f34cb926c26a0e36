"""A daemon under test, with a state folder of its own."""

import functools
import json
import os
import pwd
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from urllib.parse import quote

import pytest

from . import processes
from .api import Api, ApiError
from .build import BUILD, install_copy
from .cli import Hutch
from .host import Host
from .sandbox import Sandbox
from .scenario import wait_until

START_TIMEOUT_S = 400
STOP_TIMEOUT_S = 300
# No test may reach a registry that is not its own.
BASE_CONFIG = "[registry]\nallow = 127.0.0.1\nprivate = 127.0.0.1\n[emulator]\nshell = true\n"


@functools.cache
def janitor():
    """The process that cleans up if the tests are killed. It waits for its input to end."""
    return subprocess.Popen(
        [sys.executable, "-I", processes.__file__],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )


class Daemon:
    """
    config   text for its config file
    user     the name of the user who runs it; only root may give another than itself
    home     a state folder to use and keep, instead of a temporary one
    install  whether it runs from a copy of the build, in `prefix`, which a test may change
    """

    def __init__(self, config="", *, accel="auto", user=None, home=None, install=False):
        # /tmp may be in RAM, and other users cannot enter pytest's own folders.
        self.scratch = Path(tempfile.mkdtemp(prefix="hutch-test-", dir="/var/tmp"))
        self.scratch.chmod(0o755)
        self.home = Path(home).resolve() if home else self.scratch / "home"
        entry = json.dumps({"home": str(self.home), "scratch": str(self.scratch)})
        os.write(janitor().stdin.fileno(), f"{entry}\n".encode())

        self.home.mkdir(parents=True, exist_ok=True)
        self.socket = self.home / "hutch.sock"
        self.log_path = self.scratch / "daemon.log"
        self.log_path.touch()
        self.accel = accel
        self.prefix = install_copy(self.scratch / "prefix") if install or user else BUILD
        self.identity = {}
        self.configure(config)
        if user:
            account = pwd.getpwnam(user)
            self.identity = {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": []}
            os.chown(self.home, account.pw_uid, account.pw_gid)

        self.environment = {**os.environ, "HUTCH_HOME": self.home, "HUTCH_SOCKET": self.socket}
        self.process = None
        self.api = Api(self.socket)
        self.hutch = Hutch(self)
        self.host = Host(self)

    def configure(self, config):
        """Takes effect at the next start."""
        (self.home / "hutch.conf").write_text(f"{BASE_CONFIG}{config}\n")

    @property
    def command(self):
        return [self.prefix / "bin/hutchd", "--state", self.home, "--accel", self.accel]

    @property
    def pid(self):
        """None if it is not running. It may have been started by `hutch up`."""
        if self.process and self.process.poll() is None:
            return self.process.pid
        return processes.listener_pid(self.socket)

    @property
    def emulator_pid(self):
        return processes.emulator_pid(self.home)

    @property
    def emulated(self):
        return (self.home / "emulator").exists()

    def log(self, offset=0):
        return self.log_path.read_bytes()[offset:].decode(errors="replace")

    def start(self, ready=True):
        """Returns when it answers and, if `ready`, has its default template."""
        with open(self.log_path, "ab") as log:
            self.process = subprocess.Popen(
                self.command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd="/",
                start_new_session=True,
                **self.identity,
            )

        def started():
            if self.process.poll() is not None:
                pytest.fail(f"hutchd exited with {self.process.returncode}:\n{self.log()[-8000:]}")
            try:
                info = self.api.get("/v1/info")
            except (ConnectionError, FileNotFoundError):
                return False
            if ready and info.get("error"):
                pytest.fail(f"hutchd cannot get ready: {info['error']}\n{self.log()[-8000:]}")
            return info["ready"] or not ready

        wait_until(started, "hutchd to start", START_TIMEOUT_S)
        return self

    def stop(self, number=signal.SIGTERM):
        """Sends a signal, waits for the daemon's end, and returns its exit status if known."""
        if pid := self.pid:
            assert processes.signal_and_wait(pid, number, STOP_TIMEOUT_S), "hutchd did not stop"
        return self.process.wait() if self.process else None

    def reload(self):
        """Has it read its config again, and returns what it logged about that."""
        offset = self.log_path.stat().st_size
        os.kill(self.pid, signal.SIGHUP)
        wait_until(lambda: "reloaded" in self.log(offset), "hutchd to read its config")
        return self.log(offset)

    def kill(self):
        self.stop(signal.SIGKILL)

    def restart(self, number=signal.SIGUSR1):
        status = self.stop(number)
        assert status == 0 or number == signal.SIGKILL, f"hutchd exited with {status}"
        return self.start()

    def cut_power(self):
        """Kills the daemon and its VMMs. An emulated host also loses what it had not synced."""
        self.kill()
        processes.kill_all(self.home)

    def create(self, **fields):
        return Sandbox.create(self.api, **fields)

    def sweep(self):
        """Removes all pools made through the API, sandboxes, checkpoints and images."""
        pools = self.api.get("/v1/pools")["pools"]
        doomed = [(f"pools/{p['name']}", p["owner"]) for p in pools if p["source"] == "api"]
        for kind in "sandboxes", "checkpoints":
            doomed += [(f"{kind}/{item['id']}", item["owner"]) for item in self.api.list(kind)]
        images = [image for image in self.api.list("images") if image["name"] != "default"]
        doomed += [(f"images/{quote(image['name'], '')}", image["owner"]) for image in images]
        for path, owner in doomed:
            try:
                headers = {} if owner == "everyone" else {"Hutch-Owner": owner}
                self.api.delete(f"/v1/{path}", headers=headers)
            except ApiError as error:
                if error.code != "not_found":
                    raise

    def close(self):
        """Leaves no process, and no file but those of a `home` that was given."""
        try:
            if self.scratch not in self.home.parents:
                self.stop()
        finally:
            self.cut_power()
            shutil.rmtree(self.scratch)
