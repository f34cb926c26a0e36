"""Moving running sandboxes onto a VMM that was installed after they started."""

import signal

import pytest
from support import ApiError
from support.build import install_copy
from support.counter import Counter

VMM = "libexec/hutch/hutch-vmm"


@pytest.fixture
def install_vmm(daemon, tmp_path):
    """Restarts the daemon from a copy of the build, whose VMM is what `change` makes of ours."""
    original = daemon.prefix

    def install(change):
        daemon.prefix = install_copy(tmp_path / "prefix")
        (daemon.prefix / VMM).write_bytes(change((original / VMM).read_bytes()))
        daemon.restart()

    yield install
    daemon.stop(signal.SIGUSR1)
    daemon.prefix = original


def test_sandboxes_move_to_the_new_vmm_as_they_are(api, host, hutch, sandbox, install_vmm):
    counter = Counter(sandbox)
    (paused,) = sandbox.fork()
    paused.post("pause")
    assert hutch("upgrade").stdout == ""

    install_vmm(lambda program: program + b"a newer build")
    assert hutch("upgrade", "--dry-run").stdout.split() == [sandbox.id, paused.id]

    old_vmm = host.vmm_pid(sandbox)
    following = f"{sandbox.url}/processes/{counter.process['id']}/output?follow=true"
    with api.stream("GET", following) as output:
        result = hutch("upgrade", status=1)
        assert result.stdout.split() == [paused.id] and "requests in flight" in result.stderr
        assert host.vmm_pid(sandbox) == old_vmm

        assert hutch("upgrade", "--force", sandbox.id).stdout.split() == [sandbox.id]
        assert "new VMM" in list(output)[-1]["error"]["message"]

    states = [(each["state"], each["outdated"]) for each in api.list("sandboxes")]
    assert states == [("running", False), ("paused", False)]
    assert host.vmm_pid(sandbox) != old_vmm
    assert counter.read(sandbox) > 0 and counter.read(paused) > 0
    assert "upgraded" in [event["type"] for event in sandbox.get("events")]


@pytest.mark.long
def test_a_sandbox_runs_on_if_the_new_vmm_does_not_work(host, sandbox, install_vmm):
    counter = Counter(sandbox)
    vmm = host.vmm_pid(sandbox)
    install_vmm(lambda _: b"not a program")

    with pytest.raises(ApiError, match="starting a VMM"):
        sandbox.post("upgrade")
    assert (sandbox.state, host.vmm_pid(sandbox)) == ("running", vmm)
    assert sandbox.info()["outdated"] and counter.read(sandbox) > 0
