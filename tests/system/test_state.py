"""Rollback, rest and recovery: the ways in which a sandbox keeps its state."""

import time

import pytest
from support import Sandbox, wait_until
from support.counter import Counter


def kill_vmm(host, sandbox):
    host.run(f"kill -9 {host.vmm_pid(sandbox)}")
    wait_until(lambda: sandbox.state == "crashed", "the crash to be noticed")


def monotonic_s(sandbox):
    return int(sandbox.run(["grep", "-m1", "^now at", "/proc/timer_list"]).split()[2]) / 1e9


def test_rollback_restores_memory_and_disk_under_the_same_id(sandbox, host):
    counter = Counter(sandbox)
    sandbox.run("echo one | tee /dev/shm/note >note")
    first = sandbox.checkpoint()
    sandbox.post(f"processes/{counter.process['id']}/signal", signal="SIGKILL")
    sandbox.run("echo two | tee /dev/shm/note note >extra")
    second = sandbox.checkpoint()

    back = sandbox.rollback(first)
    assert (back["id"], back["state"], back["checkpoint"]) == (sandbox.id, "running", first["id"])
    assert sandbox.run("cat /dev/shm/note note; ls").split() == ["one", "one", "note"]
    assert counter.read(sandbox) > 0
    assert sandbox.checkpoint()["parent"] == first["id"]

    kill_vmm(host, sandbox)
    sandbox.rollback(second)
    assert sandbox.run("cat /dev/shm/note extra").split() == ["two", "two"]
    wait_until(lambda: len(host.machines(sandbox)) == 1, "its earlier machines to go")


def test_pause_stops_the_cpu_and_a_request_wakes_it(sandbox, host):
    sandbox.post("processes", command="while :; do :; done")
    assert sandbox.post("pause")["state"] == "paused"
    switches = f"grep -h ctxt_switches /proc/{host.vmm_pid(sandbox)}/task/*/status"
    assert len({host.run(switches) for _ in range(3)}) == 1

    assert sandbox.fork()[0].created["state"] == "running"
    assert sandbox.get("stats")["guest"] is None
    assert sandbox.state == "paused"
    assert sandbox.run("echo awake") == "awake"
    assert sandbox.state == "running"


def test_hibernation_ends_the_vmm_and_a_request_brings_all_back(sandbox, host):
    counter = Counter(sandbox)
    identity = "cat /proc/sys/kernel/{hostname,random/boot_id}"
    before = sandbox.run(identity)
    began, monotonic_before = time.time(), monotonic_s(sandbox)
    assert sandbox.post("hibernate")["state"] == "hibernated"
    slept = time.time()
    wait_until(lambda: not host.machines(sandbox), "its machine to go")

    assert counter.read(sandbox.fork()[0]) > 0
    assert sandbox.state == "hibernated"

    asked = time.time()
    guest_time = float(sandbox.run(["date", "+%s.%N"]))
    assert asked - 1 < guest_time < time.time() + 1
    passed = monotonic_s(sandbox) - monotonic_before
    assert 0 < passed < (slept - began) + (time.time() - asked), "monotonic time stood still"
    assert counter.read(sandbox) > 0
    assert sandbox.run(identity) == before


def test_an_idle_sandbox_rests_and_one_that_computes_does_not(api, make_sandbox):
    busy, idle = make_sandbox(), make_sandbox()
    spinner = busy.post("processes", command="while :; do :; done")
    idle.run("echo kept >/dev/shm/note")
    for box in busy, idle:
        api.patch(box.url, {"idle_pause_s": 2, "idle_hibernate_s": 5})

    wait_until(lambda: idle.state == "hibernated", "the idle one to hibernate", timeout=120)
    assert [event["type"] for event in idle.get("events")][-3:] == ["paused", "hibernated", "end"]
    assert "paused" not in [event["type"] for event in busy.get("events")]

    busy.post(f"processes/{spinner['id']}/signal", signal="SIGKILL")
    assert idle.run("cat /dev/shm/note") == "kept"
    wait_until(lambda: busy.state != "running", "the other to rest once it has stopped")


def test_a_request_in_flight_keeps_a_sandbox_awake(make_sandbox):
    assert make_sandbox(idle_pause_s=0.5).run("sleep 2; echo done", timeout_s=60) == "done"


def test_a_crashed_guest_restarts_from_its_periodic_checkpoint(api, hutch, sandbox, host):
    assert "crashed" in api.fails("POST", f"{sandbox.url}/restart", {}).message
    counter = Counter(sandbox)
    api.patch(sandbox.url, {"checkpoint_every_s": 1})
    seen = set()

    def only_the_second_is_left():
        present = api.list("checkpoints")
        seen.update(checkpoint["id"] for checkpoint in present if checkpoint["periodic"])
        return len(seen) >= 2 and len(present) == 1

    wait_until(only_the_second_is_left, "one periodic checkpoint to replace another")
    api.patch(sandbox.url, {"checkpoint_every_s": 0})
    kill_vmm(host, sandbox)
    hutch("restart", "--from", "checkpoint", sandbox.id)
    assert sandbox.info()["crash_reason"] is None
    assert counter.read(sandbox) > 0

    sandbox.remove()
    wait_until(lambda: not api.list("checkpoints"), "its periodic checkpoint to go with it")


def test_a_crashed_guest_restarts_from_its_disk(hutch, sandbox, host):
    sandbox.run("echo early >early")
    sandbox.checkpoint()
    sandbox.run("echo late >late; sync; touch /dev/shm/lost")
    kill_vmm(host, sandbox)
    assert hutch("restart", sandbox.id).stdout == f"{sandbox.id}\n"
    assert sandbox.state == "running"
    assert sandbox.run("cat early late; ls /dev/shm").split() == ["early", "late"]
    assert sandbox.fork()[0].run("cat late") == "late"


@pytest.mark.long
def test_a_grown_sandbox_keeps_its_size_when_it_restarts(sandbox, make_sandbox, host):
    sandbox.run("echo kept >note; touch /dev/shm/lost")
    grown = make_sandbox(checkpoint=sandbox.checkpoint()["id"], disk_only=True, memory_mib=640)
    kill_vmm(host, grown)
    assert grown.post("restart", **{"from": "checkpoint"})["memory_mib"] == 640
    assert grown.run("cat note; ls /dev/shm") == "kept"


def test_disk_only_boots_a_checkpoint_s_files_in_a_larger_machine(api, hutch, sandbox):
    sandbox.run("echo unsynced >note")
    request = {"checkpoint": sandbox.checkpoint()["id"], "disk_only": True}
    assert "shrink" in api.fails("POST", "/v1/sandboxes", {**request, "disk_mib": 64}).message

    sizes = ["--cpus", "2", "--memory", "768m", "--disk", "12g"]
    created = hutch("create", "--from", request["checkpoint"], "--disk-only", *sizes)
    grown = Sandbox(api, {"id": created.stdout.strip()})
    note, cpus, memory_kib, disk_mib = grown.run(
        "cat note; nproc; awk '/^MemTotal/ { print $2 }' /proc/meminfo; "
        "df -m --output=size . | tail -1"
    ).split()
    assert (note, cpus) == ("unsynced", "2")
    assert int(memory_kib) > 600 * 1024
    assert int(disk_mib) > 11000
