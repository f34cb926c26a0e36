"""Containers inside a sandbox."""

import pytest
from support import wait_until
from support.debian import debian_image
from support.oci import busybox, entry, tar
from support.sites import connections

SIOCBRADDBR = 0x89A0
PACKAGES = ["docker.io", "podman", "crun", "netavark", "iptables"]
VISIT = (
    "ip -o -4 address show eth0; wget -qO- http://www.site.test/hello; echo;"
    "wget -qO- http://other.site.test/hello || echo refused"
)


def test_a_guest_has_what_container_runtimes_need_and_counts_it_as_no_change(sandbox):
    folders = "/var/lib/docker /var/lib/containerd /var/lib/containers/storage"
    assert sandbox.run(f"stat --file-system --format=%T {folders}").split() == ["ext2/ext3"] * 3
    assert "bridge" not in sandbox.run("cat /proc/modules")
    add_bridge = f"socket(S, 2, 1, 0); ioctl(S, {SIOCBRADDBR}, $name = 'wide') or die $!"
    sandbox.run(["perl", "-e", add_bridge])
    assert "wide" in sandbox.run("ls /sys/class/net").split()
    assert sandbox.get("diff", path="/")["changes"] == []


def assert_containers_obey_the_policy(sandbox, sites, runtime, network):
    sites.reset()
    sandbox.run(f"{runtime} import /root.tar localhost/tiny")
    command = [runtime, "run", "localhost/tiny", "sh", "-c", VISIT]
    address, *fetched = sandbox.run(command).splitlines()
    assert f"inet {network}" in address and fetched == ["hello", "refused"]
    assert [request["host"] for request in sites.requests] == ["www.site.test"]


def start_daemon(sandbox, program, greeting):
    process = sandbox.post("processes", command=f"exec {program} >/tmp/{program} 2>&1")

    def is_up():
        log = sandbox.run(f"sleep 2; cat /tmp/{program}")
        assert sandbox.get(f"processes/{process['id']}")["running"], log
        return greeting in log

    wait_until(is_up, f"{program} to start", 600)


@pytest.mark.long
def test_the_containers_of_docker_and_podman_obey_the_sandboxs_policy(api, make_sandbox, sites):
    image = debian_image(PACKAGES, entry("root.tar", tar(*busybox("ip", "wget"))))
    api.post("/v1/images/import", image.archive(), name="runtimes")
    sandbox = make_sandbox(image="runtimes", network={"allow": ["www.site.test:80"]})

    assert_containers_obey_the_policy(sandbox, sites, "podman", "10.88.")
    assert sandbox.run("ls -d /var/lib/containers/storage/overlay/l")

    # dockerd would start containerd itself, but gives it less time than emulation takes.
    start_daemon(sandbox, "containerd", "successfully booted")
    start_daemon(sandbox, "dockerd", "API listen on")
    assert_containers_obey_the_policy(sandbox, sites, "docker", "172.17.")
    assert sandbox.run("ls -d /var/lib/docker/overlay2/l")
    assert len(connections(sandbox, 2, host="other.site.test", verdict="denied")) == 2
