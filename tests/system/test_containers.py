"""Containers inside a sandbox."""

SIOCBRADDBR = 0x89A0


def test_a_guest_has_what_container_runtimes_need_and_counts_it_as_no_change(sandbox):
    folders = "/var/lib/docker /var/lib/containerd /var/lib/containers/storage"
    assert sandbox.run(f"stat --file-system --format=%T {folders}").split() == ["ext2/ext3"] * 3
    assert "bridge" not in sandbox.run("cat /proc/modules")
    add_bridge = f"socket(S, 2, 1, 0); ioctl(S, {SIOCBRADDBR}, $name = 'wide') or die $!"
    sandbox.run(["perl", "-e", add_bridge])
    assert "wide" in sandbox.run("ls /sys/class/net").split()
    assert sandbox.get("diff", path="/")["changes"] == []
