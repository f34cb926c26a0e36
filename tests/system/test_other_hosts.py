"""State that goes from one host to another: through a CI cache, and onto a lesser CPU."""

import json
import os
import secrets
import shutil
import subprocess

import pytest
from support import BUILD, REPOSITORY
from test_secrets import data_of

pytestmark = pytest.mark.long

# An emulated host whose CPU stops at x86-64-v2.
LESSER_QEMU = """#!/bin/bash
exec {} "${{@/#max,/max,avx=off,avx2=off,fma=off,f16c=off,bmi1=off,bmi2=off,}}"
"""
BOOTS = "to make its template"


@pytest.fixture
def lesser_path(tmp_path):
    qemu = tmp_path / "lesser/qemu-system-x86_64"
    qemu.parent.mkdir()
    qemu.write_text(LESSER_QEMU.format(shutil.which(qemu.name)))
    qemu.chmod(0o755)
    return f"{qemu.parent}:{os.environ['PATH']}"


def features(sandbox):
    return set(sandbox.run("grep -m1 ^flags /proc/cpuinfo").split())


def test_a_baseline_lets_a_checkpoint_move_to_a_lesser_cpu(make_daemon, lesser_path, monkeypatch):
    config = "[defaults]\npool_size = 0\n[daemon]\ncpu_model = x86-64-v3"
    daemon = make_daemon(config, accel="emulate").start()
    higher = daemon.create()
    assert features(higher) & {"avx2", "smap"} == {"avx2"}
    higher.checkpoint(name="higher")
    higher.remove()

    daemon.configure(config.replace("v3", "v2"))
    assert daemon.restart().api.get("/v1/info")["cpu_model"] == "x86-64-v2"
    portable = daemon.create()
    assert features(portable) & {"sse4_2", "avx", "avx2", "xsave"} == {"sse4_2"}
    portable.post("code", code="import hashlib, math; x = math.sqrt(2)")
    portable.checkpoint(name="portable")
    portable.remove()
    daemon.stop()

    monkeypatch.setenv("PATH", lesser_path)
    daemon.start()
    moved = daemon.create(checkpoint="portable")
    cell = moved.post(
        "code", code="print(f'{x * math.exp(1):.3f}', hashlib.sha1().hexdigest()[:6])"
    )
    assert cell["stdout"] == "3.844 da39a3\n", cell
    refusal = daemon.api.fails("POST", "/v1/sandboxes", {"checkpoint": "higher"})
    assert refusal.code == "incompatible" and "CPU feature" in refusal.message
    assert daemon.log().count(BOOTS) == 2

    daemon.configure(config)
    daemon.reload()
    refusal = daemon.api.fails("POST", "/v1/sandboxes", {})
    assert '"cpu_model" in the config is too high' in refusal.message


def test_a_ci_cache_holds_no_secret_and_serves_another_cpu(make_daemon, lesser_path, tmp_path):
    cache, token = tmp_path / "cache", secrets.token_hex(20)
    (tmp_path / "more.conf").write_text("[defaults]\npool_size = 0\n")

    def runner(action, daemon, **env):
        env |= {"HUTCH_BUILD": BUILD, "HUTCH_CONFIG": tmp_path / "more.conf"}
        command = [REPOSITORY / "scripts/ci-runner.sh", action, cache]
        return subprocess.run(command, env={**daemon.environment, **env}).returncode

    def job(**env):
        """Returns the daemon's log, and whether it was emulated."""
        daemon = make_daemon()
        assert runner("up", daemon) == 1  # the folder is in use
        shutil.rmtree(daemon.home)
        assert runner("up", daemon, **env) == 0
        daemon.hutch("secret", "set", "TOKEN", "--host", "api.site.test", input=token)
        trusting = 'test "$TOKEN" && test -s "$SSL_CERT_FILE"'
        line = json.dumps({"id": 1, "command": "false"})
        options = ["--secret", "TOKEN", "--setup", trusting, "--keep-failed", 1]
        daemon.hutch("batch", "-", *options, input=line, status=1)
        assert runner("down", daemon) == 0
        return (daemon.home / "hutchd.log").read_text(), daemon.emulated

    log, emulated = job()
    assert BOOTS in log
    (archive,) = cache.iterdir()
    assert archive.stat().st_size < 2 << 30

    # Programs hold the heading of a key too, but never at the start of a line of base64.
    needles = [token.encode(), b"PRIVATE KEY-----\nMI"]
    assert [needle for data in data_of(archive) for needle in needles if needle in data] == []

    assert BOOTS not in job()[0]
    if emulated:
        log, _ = job(PATH=lesser_path)
        assert "a template has to be made again" in log and BOOTS in log
