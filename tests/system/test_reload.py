"""SIGHUP: a changed config takes effect while sandboxes and clients carry on."""

import pytest
from support import ApiError, wait_until
from support.sites import BANNER, PATIENCE_S


@pytest.fixture
def reload(daemon):
    """Adds to the config and reloads it, and puts it back in the same way afterwards."""
    path = daemon.home / "hutch.conf"
    original = path.read_text()

    def with_lines(lines):
        path.write_text(f"{original}\n{lines}\n")
        return daemon.reload()

    yield with_lines
    path.write_text(original)
    daemon.reload()


def pools(api):
    return {pool["name"]: pool["size"] for pool in api.get("/v1/pools")["pools"]}


def test_limits_and_pools_change_under_an_open_request(api, sandbox, make_sandbox, reload):
    reader = sandbox.post("processes", argv=["head", "-n1"], open_stdin=True)
    process = f"{sandbox.url}/processes/{reader['id']}"
    with api.stream("GET", f"{process}/output?follow=true") as output:
        reload("[limits]\nmax_sandboxes = 1\n[pool extra]\nsize = 0")
        api.post(f"{process}/input", b"still here\n")
        assert "".join(event.get("data", "") for event in output) == "still here\n"

    assert pools(api) == {"default": 2, "extra": 0}
    with pytest.raises(ApiError, match="no_capacity"):
        make_sandbox()

    reload("[defaults]\npool_size = 1")
    assert pools(api) == {"default": 1}
    assert make_sandbox().state == "running"


def test_a_mistake_or_a_missing_file_changes_nothing(daemon, api, reload):
    reload("[limits]\nmax_sandboxes = 7")
    assert "not reloaded: " in (log := reload("[defaults]\ncpus = 16")) and 'cpus: "16"' in log
    assert "absent.pem" in reload("[network]\nextra_ca = absent.pem")
    assert "cannot be run" in reload("[policy]\nprogram = absent")
    (daemon.home / "hutch.conf").unlink()
    assert "hutch.conf is gone" in daemon.reload()
    assert api.get("/v1/info")["limits"]["max_sandboxes"] == 7


def test_what_needs_a_restart_is_named_and_the_rest_is_applied(api, reload):
    log = reload("[daemon]\njail = seccomp-only\n[limits]\nmax_sandboxes = 9")
    assert log.count("need a restart: [daemon] jail\n") == 1
    info = api.get("/v1/info")
    assert "user_namespace" in info["protections"] and info["limits"]["max_sandboxes"] == 9


@pytest.mark.long
def test_a_lower_ceiling_cuts_a_running_sandboxs_connection(sites, make_sandbox, reload):
    sandbox = make_sandbox(network={"allow": ["ssh.site.test:22"]})
    command = ["bash", "-c", "exec >/tmp/heard; cat </dev/tcp/ssh.site.test/22; echo closed"]
    sandbox.post("processes", argv=command)
    sites.greeted.get(timeout=PATIENCE_S)

    def heard():
        return sandbox.read("/tmp/heard").decode().split()

    wait_until(lambda: heard() == [BANNER], "the banner")
    reload("[network]\nceiling_deny = ssh.site.test")
    wait_until(lambda: heard() == [BANNER, "closed"], "the connection to be cut")
    assert sandbox.exec(command)["denied"] == ["ssh.site.test"]

    reload("")
    assert sandbox.run(["bash", "-c", "head -n1 </dev/tcp/ssh.site.test/22"]) == BANNER
