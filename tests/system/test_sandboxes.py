"""Making, finding, changing and removing sandboxes, and what happens when one dies."""

import contextlib
import datetime
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import ApiError, count, wait_until


def start_long_command(pool, sandbox):
    """Returns the future of an exec that is running in the guest."""
    future = pool.submit(sandbox.exec, "touch /tmp/begun; sleep 1000")
    wait_until(lambda: sandbox.exec("test -e /tmp/begun")["exit_code"] == 0, "the command to begin")
    return future


def error_of(future):
    with pytest.raises(ApiError) as caught:
        future.result()
    return caught.value


def test_an_empty_request_gives_the_defaults_that_info_lists(api, sandbox, host):
    info = api.get("/v1/info")
    assert info["isolation"] == ("emulated" if host.emulated else "hardware")
    assert {"seccomp", "user_namespace", "empty_root"} <= set(info["protections"])
    for key in "image", "cpus", "memory_mib", "disk_mib":
        assert sandbox.created[key] == info["defaults"][key]
    assert (info["defaults"]["cpus"], info["defaults"]["memory_mib"]) == (1, 512)
    assert (sandbox.created["state"], sandbox.created["parent"]) == ("running", None)

    facts = sandbox.run("id -un; pwd; uname -r; nproc; cat /proc/sys/kernel/hostname").split()
    assert facts == ["root", "/workspace", info["kernel"], "1", sandbox.id]
    assert sandbox.get("processes")["processes"][0]["id"] == 1, "warm-up commands are not listed"


def test_the_default_image_has_its_tools(sandbox):
    tools = "bash python3 python pip pytest node npm git curl cc make"
    assert len(sandbox.run(f"for t in {tools}; do command -v $t; done").split()) == 11
    sandbox.run("test -s /etc/ssl/certs/ca-certificates.crt && ls -d /usr/lib/python3*/ensurepip")


@pytest.mark.long
def test_the_default_image_s_tools_work(sandbox):
    sandbox.write("a.c", '#include <stdio.h>\nint main(void) { printf("%d", 6 * 7); }')
    assert sandbox.run("cc a.c && ./a.out") == "42"
    assert sandbox.run("node -p 6*7") == "42"
    assert "pip" in sandbox.run("python3 -m venv v && v/bin/pip --version")


def test_the_image_is_mapped_with_dax_and_cannot_be_changed(sandbox, make_sandbox):
    def cached_kib():
        return int(sandbox.run("awk '/^Cached:/ { print $2 }' /proc/meminfo"))

    before = cached_kib()
    assert int(sandbox.run("cat /usr/bin/python3.* /usr/bin/git /usr/bin/perl | wc -c")) > 12 << 20
    assert cached_kib() - before < 2048

    read_superblock = "dd if=/dev/raw-image bs=4096 count=1 iflag=direct status=none | md5sum"
    make_node = "mknod /dev/raw-image b $(tr : ' ' </sys/block/pmem0/dev)"
    original = sandbox.run(f"{make_node}; {read_superblock}")
    with contextlib.suppress(ApiError):  # the attempt may cost the guest its life
        sandbox.exec("blockdev --setrw /dev/raw-image; head -c 4k /dev/zero >/dev/raw-image; sync")
    assert make_sandbox().run(f"{make_node}; {read_superblock}") == original


def test_a_sandbox_is_found_by_id_name_or_prefix(api, make_sandbox):
    sandbox = make_sandbox(name="build-1", labels={"team": "a"}, env={"GREETING": "hi there"})
    for reference in sandbox.id, "build-1", sandbox.id[:8]:
        assert api.get(f"/v1/sandboxes/{reference}")["id"] == sandbox.id
    assert sandbox.run("echo $GREETING") == "hi there"

    assert api.fails("POST", "/v1/sandboxes", {"name": "build-1"}).code == "already_exists"
    for name in "../x", "a b", "x" * 64, sandbox.id:
        assert "name" in api.fails("POST", "/v1/sandboxes", {"name": name}).message
    assert '"pyton"' in api.fails("POST", "/v1/sandboxes", {"image": "pyton"}).message

    changed = api.patch(sandbox.url, {"name": "build-2", "env": {"GREETING": "bye"}})
    assert (changed["name"], changed["labels"]) == ("build-2", {"team": "a"})
    assert sandbox.run("echo $GREETING") == "bye"
    assert api.fails("GET", "/v1/sandboxes/build-1").status == 404


def test_lists_are_filtered_and_paged_and_a_cursor_outlives_its_sandbox(api, make_sandbox):
    boxes = [make_sandbox(labels={"n": str(n % 2)}) for n in range(3)]
    ids = [box.id for box in boxes]
    boxes[2].post("pause")
    assert [s["id"] for s in api.list("sandboxes", label="n=0")] == [ids[0], ids[2]]
    assert [s["id"] for s in api.list("sandboxes", state="paused")] == [ids[2]]

    first = api.get("/v1/sandboxes", limit=2)
    assert [s["id"] for s in first["sandboxes"]] == ids[:2]
    boxes[1].remove()
    rest = api.get("/v1/sandboxes", limit=2, after=first["next"])
    assert ([s["id"] for s in rest["sandboxes"]], rest["next"]) == ([ids[2]], None)


def test_a_minimum_of_hardware_isolation_is_never_met_by_emulation(api, host):
    response = api.request("POST", "/v1/sandboxes", {"isolation": "hardware"})
    assert response.status == (409 if host.emulated else 201)


def test_a_panic_ends_the_request_and_names_its_cause(api, sandbox):
    error = api.fails("POST", f"{sandbox.url}/exec", {"command": "echo c >/proc/sysrq-trigger"})
    assert error.code == "sandbox_crashed"
    assert "Kernel panic" in error.message
    assert sandbox.state == "crashed"
    assert b"sysrq" in sandbox.get("logs")
    assert api.fails("POST", f"{sandbox.url}/fork", {}).code == "sandbox_crashed"
    sandbox.remove()


def test_a_killed_vmm_ends_the_request(sandbox, host):
    with ThreadPoolExecutor() as pool:
        running = start_long_command(pool, sandbox)
        host.run(f"kill -9 {host.vmm_pid(sandbox)}")
        error = error_of(running)
    assert error.code == "sandbox_crashed"
    assert "signal 9" in error.message
    assert "signal 9" in sandbox.info()["crash_reason"]
    sandbox.remove()


def test_removal_ends_a_request_in_flight(sandbox):
    with ThreadPoolExecutor() as pool:
        running = start_long_command(pool, sandbox)
        sandbox.remove()
        assert "removed" in error_of(running).message


@pytest.mark.parametrize("move", ["pause", "hibernate"])
def test_a_resting_sandbox_can_be_removed(api, sandbox, host, move):
    sandbox.post(move)
    sandbox.remove()
    assert api.fails("GET", sandbox.url).code == "not_found"
    wait_until(lambda: not host.machines(sandbox), "its machine to go")


def test_a_sandbox_with_a_frozen_vmm_can_be_removed(sandbox, host):
    host.run(f"kill -STOP {host.vmm_pid(sandbox)}")
    with ThreadPoolExecutor() as pool:
        forking = pool.submit(sandbox.fork)
        sandbox.remove()
        assert error_of(forking).code in ("conflict", "not_found")
    wait_until(lambda: not host.machines(sandbox), "its machine to go")


def test_a_starting_sandbox_can_be_removed(api, sandbox, host):
    request = {"checkpoint": sandbox.checkpoint()["id"], "disk_only": True}
    with ThreadPoolExecutor() as pool:
        creating = pool.submit(api.post, "/v1/sandboxes", request)
        (starting,) = wait_until(lambda: api.list("sandboxes", state="starting"), "it to be listed")
        api.delete(f"/v1/sandboxes/{starting['id']}")
        assert "removed" in error_of(creating).message
    wait_until(lambda: not host.machines(starting["id"]), "its machine to go")


def test_the_sandboxes_of_a_lease_end_with_its_connection(api, make_sandbox):
    with api.stream("POST", "/v1/leases", {}) as stream:
        lease = next(stream)["id"]
        leased = make_sandbox(lease=lease)
        child, freed = leased.fork(2)
        assert child.created["lease"] == lease
        api.patch(freed.url, {"lease": ""})
    wait_until(lambda: [s["id"] for s in api.list("sandboxes")] == [freed.id], "the others to go")
    assert "lease" in api.fails("POST", "/v1/sandboxes", {"lease": lease}).message


def test_a_lease_survives_a_half_close(api, make_sandbox):
    with api.connect() as connection:
        body = b'{"id":"0123456789abcdef0123"}'
        head = b"POST /v1/leases HTTP/1.1\r\nHost: hutch\r\nContent-Length: %d\r\n\r\n" % len(body)
        connection.sendall(head + body)
        connection.shutdown(socket.SHUT_WR)
        assert connection.recv(4096).startswith(b"HTTP/1.1 200")
        assert make_sandbox(lease="0123456789abcdef0123").run("echo alive") == "alive"
    wait_until(lambda: not api.list("sandboxes"), "the sandbox to go")


def test_time_to_live_can_be_renewed_and_its_end_destroys(api, make_sandbox):
    sandbox = make_sandbox(ttl_s=3600)
    assert api.patch(sandbox.url, {"ttl_s": 7200})["expires_at"] > sandbox.created["expires_at"]
    assert api.patch(sandbox.url, {"ttl_s": 0})["expires_at"] is None

    api.patch(sandbox.url, {"ttl_s": 0.2})
    wait_until(lambda: not api.list("sandboxes"), "it to expire")
    assert [event["type"] for event in sandbox.get("events")][-3:] == ["expired", "removed", "end"]


def test_the_end_of_time_to_live_can_hibernate(api, make_sandbox):
    sandbox = make_sandbox(on_expiry="hibernate")
    sandbox.run("echo kept >/dev/shm/note")
    api.patch(sandbox.url, {"ttl_s": 3})
    wait_until(lambda: sandbox.state == "hibernated", "it to expire")
    assert sandbox.info()["expires_at"] is None

    asked = time.time()
    renewed = sandbox.post("resume")["expires_at"].replace("Z", "+00:00")
    assert datetime.datetime.fromisoformat(renewed).timestamp() > asked + 1
    api.patch(sandbox.url, {"ttl_s": 0})
    assert sandbox.run("cat /dev/shm/note") == "kept"


def settled_footprint(api, host):
    """The daemon's processes, descriptors and files, once its background work is done."""
    pid = host.daemon_pid()
    measure = (
        f"cat /proc/{pid}/task/*/children | wc -w; ls /proc/{pid}/fd | wc -l; "
        f"find {host.state}/machines {host.state}/data 2>/dev/null | wc -l"
    )
    readings = []

    def settled():
        pool = api.get("/v1/pools/default")
        api.get("/v1/store")
        readings.append(host.run(measure).split() if pool["ready"] == pool["size"] else None)
        time.sleep(0.7)
        return len(readings) >= 3 and readings[-1] == readings[-2] == readings[-3] and readings[-1]

    return [int(number) for number in wait_until(settled, "the daemon to settle")]


@pytest.mark.parametrize("cycles", count(6, 200))
def test_creating_and_destroying_leaks_nothing(api, host, make_sandbox, cycles):
    def cycle(number):
        sandbox = make_sandbox()
        assert sandbox.run(["echo", str(number)]) == str(number)
        if number % 5 == 0:
            sandbox.fork()[0].remove()
        sandbox.remove()

    def memory_kib():
        return int(host.run(f"awk '/^RssAnon/ {{ print $2 }}' /proc/{host.daemon_pid()}/status"))

    for number in range(cycles // 5):
        cycle(number)
    before, memory_before = settled_footprint(api, host), memory_kib()
    for number in range(cycles):
        cycle(number)
    after = settled_footprint(api, host)
    print("processes, descriptors, files, KiB:", before, memory_before, "->", after, memory_kib())
    assert all(now <= then for now, then in zip(after, before))
    assert memory_kib() - memory_before < 1024
