"""Runs ray_cluster.py in Ray's own environment, where there is no network but loopback."""

import os
import secrets
import subprocess
from pathlib import Path

import pytest

HERE = Path(__file__).resolve().parent


@pytest.mark.long
def test_a_cluster_of_two_nodes(make_daemon):
    """Ray dials a public address to learn its own, and leaves processes: hence the namespaces."""
    environment = subprocess.check_output([HERE / "env/path.sh", "ray"], text=True).strip()
    unshare = ["unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
    unshare += ["--map-root-user"] if os.geteuid() else []
    script = 'ip link set lo up && "$@"; exit $?'
    tests = [f"{environment}/bin/python", "-m", "pytest", "-v", HERE / "ray_cluster.py"]
    token = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
    subprocess.run(
        [*unshare, "sh", "-c", script, "sh", *tests], env={**os.environ, **token}, check=True
    )
