"""`hutch e2b` under test. While one runs, the SDKs' variables name it and nothing else."""

import contextlib
import http.client
import json
import os
import subprocess

import pytest

PROXY_VARIABLES = ["http_proxy", "https_proxy", "all_proxy"]


class Bridge:
    def __init__(self, daemon, folder, port=0):
        self.daemon, self.key_file, self.port = daemon, folder / "e2b.key", port
        self.log_path = folder / "e2b.log"
        self.patch = pytest.MonkeyPatch()

    def __enter__(self):
        command = [self.daemon.prefix / "bin/hutch", "e2b", "--key-file", self.key_file]
        with open(self.log_path, "ab") as log:
            self.process = subprocess.Popen(
                [*command, "--port", str(self.port)],
                env=self.daemon.environment,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )
        self.variables = {}
        while "E2B_DEBUG" not in self.variables:
            line = self.process.stdout.readline()
            assert line, self.log_path.read_text()
            name, _, self.variables[name] = line.removeprefix("export ").strip().partition("=")
        for name in list(os.environ):
            if name.startswith("E2B_") or name.lower() in PROXY_VARIABLES:
                self.patch.delenv(name)
        for name, value in self.variables.items():
            self.patch.setenv(name, value)
        self.key = self.variables["E2B_API_KEY"]
        self.port = int(self.variables["E2B_API_URL"].rpartition(":")[2])
        return self

    def __exit__(self, *_):
        self.process.terminate()
        self.process.stdout.close()
        assert self.process.wait() == 0, self.log_path.read_text()
        self.patch.undo()

    def request(self, method, target, body=None, headers=None):
        """Returns the status and the body, as JSON if it is that."""
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, 120)) as link:
            link.request(method, target, body, headers or {})
            response = link.getresponse()
            content = response.read()
        is_json = content and response.getheader("Content-Type") == "application/json"
        return response.status, json.loads(content) if is_json else content


@contextlib.contextmanager
def bridge_for_module(daemon, tmp_path_factory):
    """Tests that share sandboxes cannot use the `daemon` fixture, which removes them."""
    if not daemon.pid:
        daemon.start()
    with Bridge(daemon, tmp_path_factory.mktemp("e2b")) as bridge:
        yield bridge
    daemon.sweep()
