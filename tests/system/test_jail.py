"""The jail of a VMM that is running a guest, as its host's kernel reports it."""

NAMESPACES = "user mnt pid net ipc uts"
NO_CAPABILITIES = "0" * 16
SECCOMP_FILTER = "2"


def test_every_thread_of_a_live_vmm_is_jailed(sandbox, host):
    sandbox.run("true")
    vmm = f"/proc/{host.vmm_pid(sandbox)}"

    lines = host.run(f"grep -hE '^(Cap|Seccomp:|NoNewPrivs)' {vmm}/task/*/status").splitlines()
    assert {tuple(line.split()) for line in lines} == {
        *((f"Cap{kind}:", NO_CAPABILITIES) for kind in ("Inh", "Prm", "Eff", "Bnd", "Amb")),
        ("NoNewPrivs:", "1"),
        ("Seccomp:", SECCOMP_FILTER),
    }

    def namespaces(process):
        return set(host.run(f"for n in {NAMESPACES}; do readlink {process}/ns/$n; done").split())

    assert len(namespaces(vmm) - namespaces(f"/proc/{host.daemon_pid()}")) == 6
    assert host.run(f"cat {vmm}/uid_map") == ""

    (mount,) = host.run(f"cat {vmm}/mounts").splitlines()
    _, path, kind, options, *_ = mount.split()
    assert (path, kind) == ("/", "tmpfs")
    assert {"ro", "nosuid", "nodev", "noexec"} <= set(options.split(","))
