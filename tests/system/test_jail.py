"""The jails of a VMM and a gateway that are at work, as their host's kernel reports them."""

import os
import re
import subprocess
from pathlib import Path

import pytest
from support import wait_until
from support.greeter import Greeter

NAMESPACES = "user mnt pid net ipc uts"
NO_CAPABILITIES = "0" * 16
SECCOMP_FILTER = "2"
OPENAT, SOCKET = 257, 41


@pytest.fixture
def greeter():
    with Greeter() as server:
        yield server


@pytest.fixture
def connected(make_sandbox, greeter):
    sandbox = make_sandbox(network=greeter.network)
    assert greeter.is_heard_by(sandbox)
    return sandbox


@pytest.fixture
def as_root(host):
    if not host.emulated and os.geteuid() != 0:
        pytest.skip("only root can look into a process that is not dumpable")


def check_jail(host, process):
    lines = host.run(f"grep -hE '^(Cap|Seccomp:|NoNewPrivs)' {process}/task/*/status").splitlines()
    assert {tuple(line.split()) for line in lines} == {
        *((f"Cap{kind}:", NO_CAPABILITIES) for kind in ("Inh", "Prm", "Eff", "Bnd", "Amb")),
        ("NoNewPrivs:", "1"),
        ("Seccomp:", SECCOMP_FILTER),
    }

    def namespaces(whose):
        return set(host.run(f"for n in {NAMESPACES}; do readlink {whose}/ns/$n; done").split())

    assert len(namespaces(process) - namespaces(f"/proc/{host.daemon_pid()}")) == 6
    assert host.run(f"cat {process}/uid_map") == ""
    assert re.findall(r"(\S+):", host.run(f"cat {process}/net/dev")) == ["lo"]
    assert host.run(f"cat {process}/oom_score_adj") == "800"

    (mount,) = host.run(f"cat {process}/mounts").splitlines()
    _, path, kind, options, *_ = mount.split()
    assert (path, kind) == ("/", "tmpfs")
    assert {"ro", "nosuid", "nodev", "noexec"} <= set(options.split(","))


def test_every_thread_of_a_live_vmm_and_gateway_is_jailed(connected, host):
    for pid in host.vmm_pid(connected), host.gateway_pid(connected):
        check_jail(host, f"/proc/{pid}")


def descriptors(host, pid):
    """Each as whether it can be written, and what it is."""
    listing = host.run(f"ls -l /proc/{pid}/fd")
    return [(mode == "w", name) for mode, name in re.findall(r"^l.(.).* -> (.*)", listing, re.M)]


def test_a_live_vmm_and_gateway_hold_nothing_but_their_own(as_root, connected, host):
    connected.checkpoint()
    vmm, gateway = host.vmm_pid(connected), host.gateway_pid(connected)
    (folder,) = map(re.escape, host.machines(connected))
    anyone = r"/dev/null|(socket|pipe):\[\d+\]|anon_inode:\[event(fd|poll)\]"
    vmm_writes = rf"{anyone}|anon_inode:(kvm-vm|kvm-vcpu:0|\[(userfaultfd|timerfd)\])|{folder}/.*"
    state = re.escape(host.state)
    vmm_reads = rf"{vmm_writes}|{state}/(data|machines)/.*|.*\.img|/dev/vd.|.*/pagemap"

    held = descriptors(host, vmm)
    assert (True, "anon_inode:kvm-vm") in held
    assert not [item for item in held if not re.fullmatch(vmm_reads, item[1])]
    assert not [name for writes, name in held if writes and not re.fullmatch(vmm_writes, name)]

    others = [name for _, name in descriptors(host, gateway) if not re.fullmatch(anyone, name)]
    assert [Path(name).name for name in others] == ["gateway-stderr"]

    for pid in vmm, gateway:
        assert host.run(f"ls -A /proc/{pid}/root/; cat /proc/{pid}/environ") == ""


@pytest.fixture
def inject(as_root, host, tmp_path):
    source, program = Path(__file__).parent / "support/inject.c", tmp_path / "inject"
    subprocess.run(["cc", "-static", "-s", "-O1", source, "-o", program], check=True)
    if host.emulated:
        host.write("/tmp/inject", program.read_bytes(), 0o755)
    return lambda pid, call: host.run(f"{'/tmp/inject' if host.emulated else program} {pid} {call}")


def test_a_forbidden_call_kills_a_live_gateway_or_vmm(connected, greeter, host, inject):
    def failures():
        return [event for event in connected.get("events") if event["type"] == "gateway_failed"]

    first = host.gateway_pid(connected)
    inject(first, SOCKET)
    (failure,) = wait_until(failures, "the gateway to die")
    assert f"the jail forbids system call {SOCKET}" in failure["reason"]
    wait_until(lambda: greeter.is_heard_by(connected), "another gateway to serve")
    assert host.gateway_pid(connected) != first

    inject(host.vmm_pid(connected), OPENAT)
    reason = wait_until(lambda: connected.info()["crash_reason"], "the VMM to die")
    assert "killed for a forbidden system call" in reason and f"call {OPENAT}" in reason
