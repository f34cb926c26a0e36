"""Pools hand out guests that were restored ahead of time."""

import time

import pytest
from support import count, wait_until
from support.counter import Counter


def wait_until_full(api, name):
    def full():
        pool = api.get(f"/v1/pools/{name}")
        return pool if pool["ready"] == pool["size"] else None

    return wait_until(full, f"pool {name} to fill")


def pooled_pids(host):
    """Of all VMMs that have a guest. The caller has made no sandbox."""
    listing = f"for f in {host.state}/machines/*/sandbox; do cut -d' ' -f1 ${{f%/*}}/process; done"
    return host.run(listing).split()


@pytest.mark.parametrize("wait_s", count(4, 300))
def test_a_waiting_pool_uses_no_cpu_and_its_guests_know_the_time(api, host, make_sandbox, wait_s):
    hits = wait_until_full(api, "default")["hits"]
    pids = wait_until(lambda: len(found := pooled_pids(host)) == 2 and found, "only the pool")
    tasks = " ".join(f"/proc/{pid}/task/*/status" for pid in pids)
    switches = host.run(f"grep -h ctxt_switches {tasks}")
    time.sleep(wait_s)  # the passing of time is what is tested
    assert host.run(f"grep -h ctxt_switches {tasks}") == switches

    sandbox = make_sandbox()
    before = time.time()
    guest_time = float(sandbox.run(["date", "+%s.%N"]))
    assert before - 1 < guest_time < time.time() + 1
    assert wait_until_full(api, "default")["hits"] == hits + 1


def test_a_pooled_guest_that_dies_is_replaced(api, host, make_sandbox):
    wait_until_full(api, "default")
    pids = wait_until(lambda: len(found := pooled_pids(host)) == 2 and found, "only the pool")
    host.run(f"kill -9 {' '.join(pids)}")
    assert make_sandbox().run("echo fine") == "fine"
    wait_until_full(api, "default")


def test_a_pool_of_a_checkpoint_hands_out_warm_copies_and_lasts(daemon, api, sandbox):
    counter = Counter(sandbox)
    checkpoint = sandbox.checkpoint(name="installed")
    pool = api.put("/v1/pools/deps", {"checkpoint": "installed", "size": 1})
    assert (pool["checkpoint"], pool["source"]) == (checkpoint["id"], "api")

    daemon.configure("[pool early]\ncheckpoint = later\nsize = 1")
    daemon.restart()
    wait_until_full(api, "deps")
    copy = daemon.create(checkpoint="installed")
    assert api.get("/v1/pools/deps")["hits"] == 1
    assert counter.read(copy) > 0
    assert copy.run("cat /proc/sys/kernel/hostname") == copy.id

    assert "not found" in api.get("/v1/pools/early")["error"]
    copy.checkpoint(name="later")
    assert wait_until_full(api, "early")["source"] == "config"
    assert api.fails("DELETE", "/v1/pools/early").code == "conflict"

    assert api.put("/v1/pools/deps", {"size": 0})["ready"] == 0
    api.delete("/v1/checkpoints/installed")
    assert api.fails("GET", "/v1/pools/deps").code == "not_found"
    assert counter.read(copy) > 0


def test_a_pool_of_another_size_serves_that_size_alone(api, make_sandbox):
    shape = {"cpus": 2, "memory_mib": 4096}
    api.put("/v1/pools/large", {**shape, "size": 1})
    wait_until(lambda: api.get("/v1/pools/large")["ready"], "the pool to fill", timeout=280)
    assert make_sandbox().run("nproc") == "1"
    assert make_sandbox(**shape).run("nproc") == "2"
    assert api.get("/v1/pools/large")["hits"] == 1


@pytest.mark.parametrize(
    ("name", "body", "cause"),
    [
        ("p", {}, "size"),
        ("p", {"size": 100000}, "size"),
        ("p", {"size": 1, "checkpoint": "none"}, "not found"),
        ("a%20b", {"size": 1}, "name"),
        ("default", {"size": 1, "cpus": 2}, "config"),
    ],
)
def test_a_bad_pool_is_refused(api, name, body, cause):
    assert cause in api.fails("PUT", f"/v1/pools/{name}", body).message
    assert [pool["name"] for pool in api.get("/v1/pools")["pools"]] == ["default"]
