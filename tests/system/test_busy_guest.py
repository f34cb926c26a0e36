"""The agent still answers, whatever commands do to their guest."""

import pytest
from support import count, wait_until

SMALL = {"memory_mib": 192, "disk_mib": 64}

# Takes every task that it is allowed, says so, and holds them.
TAKE_ALL_TASKS = r"""
    $| = 1;
    while (defined(my $child = fork)) { sleep unless $child }
    print "full\n";
    sleep;
"""


def process(sandbox, started):
    return sandbox.get(f"processes/{started['id']}")


def kill_tree(sandbox, started):
    sandbox.post(f"processes/{started['id']}/signal", signal="SIGKILL", tree=True)
    return sandbox.post(f"processes/{started['id']}/wait")


def tasks(sandbox):
    return sandbox.get("stats")["guest"]["processes"]


def test_a_memory_hog_is_killed_and_nothing_else(make_sandbox):
    sandbox = make_sandbox(**SMALL)
    bystander = sandbox.post("processes", argv=["sleep", "600"])

    hog = sandbox.exec(["tail", "/dev/zero"], timeout_s=200)
    assert (hog["oom_killed"], hog["signal"], hog["timed_out"]) == (True, 9, False)
    assert process(sandbox, bystander)["running"]
    after = sandbox.exec(["cat", "/proc/self/oom_score_adj"])
    assert (after["stdout"], after["oom_killed"]) == ("0\n", False)


def test_a_full_disk_is_reported_and_can_be_cleared(api, make_sandbox):
    sandbox = make_sandbox(**SMALL)
    files = f"{sandbox.url}/files"
    sandbox.write("kept", "whole")

    filled = sandbox.exec("fallocate --length 1G filler || cat /dev/zero >>filler")
    assert filled["exit_code"] != 0 and filled["disk_full"]
    assert sandbox.get(f"processes/{filled['process']}")["disk_full"]
    error = api.fails("PUT", files, bytes(4 << 20), path="kept")
    assert (error.status, error.code) == (507, "disk_full")
    assert sandbox.run("ls -A; cat kept") == "filler\nkept\nwhole"

    api.delete(files, path="filler")
    sandbox.write("kept", bytes(4 << 20))
    assert not sandbox.exec(["false"])["disk_full"]


def test_a_fork_bomb_can_be_listed_and_killed(make_sandbox):
    sandbox = make_sandbox(**SMALL)
    bomb = sandbox.post("processes", argv=["sh", "-c", "b() { while :; do b & done; }; b"])
    wait_until(lambda: tasks(sandbox) > 50, "the bomb to spread", timeout=120)

    assert bomb["id"] in [listed["id"] for listed in sandbox.get("processes")["processes"]]
    assert sandbox.run(["echo", "alive"]) == "alive"
    kill_tree(sandbox, bomb)
    wait_until(lambda: tasks(sandbox) == 0, "every process to be reaped")


@pytest.mark.long
@pytest.mark.time_limit(900)
def test_a_command_that_takes_all_its_tasks_leaves_some_for_others(make_sandbox):
    sandbox = make_sandbox(**SMALL)
    greedy = sandbox.post("processes", argv=["perl", "-e", TAKE_ALL_TASKS])
    wait_until(lambda: process(sandbox, greedy)["stdout_bytes"], "fork to fail", timeout=600)

    assert sandbox.run("echo alive | cat") == "alive"
    assert not kill_tree(sandbox, greedy)["oom_killed"]
    wait_until(lambda: tasks(sandbox) == 0, "every process to be reaped")


def test_a_slow_reader_holds_up_only_its_own_stream(api, sandbox):
    with api.stream("POST", f"{sandbox.url}/exec", {"argv": ["yes"], "stream": True}) as events:
        flood = next(events)["process"]
        sizes = []

        def is_held_back():
            assert sandbox.run(["echo", "free"]) == "free"
            sizes.append(process(sandbox, flood)["stdout_bytes"])
            return sizes[-3:] == [sizes[-1]] * 3 and sizes[-1] > 0

        wait_until(is_held_back, "the flood to wait for its reader")
        offset = 0
        while offset <= sizes[-1]:
            event = next(events)
            assert event["offset"] == offset
            offset += event["bytes"]


def test_the_agent_outlives_signals_and_the_loss_of_its_plumbing(sandbox):
    sandbox.run("kill -KILL -1 1; rm -rf /dev/null /run /workspace || :")
    sandbox.run("find /sys/fs/cgroup -mindepth 1 -type d -exec rmdir {} + || :")
    assert sandbox.run("cat; pwd") == "/workspace"


@pytest.mark.long
@pytest.mark.time_limit(900)
def test_the_agent_outlives_the_removal_of_everything(sandbox):
    libraries = ["/lib64/ld-linux-x86-64.so.2", "/lib/x86_64-linux-gnu/libc.so.6", "/bin/echo"]
    saved = {path: sandbox.read(path) for path in libraries}
    sandbox.exec(["rm", "-rf", "--no-preserve-root", "/"], timeout_s=800)

    gone = sandbox.exec("echo hello")
    assert gone["exit_code"] == 127 and "no shell" in gone["stderr"]
    (child,) = sandbox.fork(1)
    for path, content in saved.items():
        child.write(path, content, mode="0755")
    assert child.run(["echo", "back"]) == "back"


@pytest.mark.parametrize("rounds", count(4, 1000))
def test_commands_leave_no_cgroup_descriptor_or_thread_behind(sandbox, rounds):
    def held():
        script = "for f in /sys/fs/cgroup/command-* /proc/1/fd/* /proc/1/task/*; do echo; done"
        return len(sandbox.exec(["sh", "-c", script])["stdout"])

    before = held()
    for _ in range(rounds):
        assert sandbox.exec(["sleep", "600"], timeout_s=0.05)["timed_out"]
        assert sandbox.exec(["absent"])["exit_code"] == 127
        sandbox.run(["sh", "-c", "sleep 0.1 &"])
        sandbox.run(["true"], terminal={"rows": 24, "columns": 80})
    wait_until(lambda: held() <= before, "the agent to hold no more than at first", timeout=30)
