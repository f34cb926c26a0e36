"""hutch.ray on two nodes, each with a daemon, and a registry. test_ray.py runs these, in order."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor

import examples
import pytest
import ray
import ray.cloudpickle
from support import Daemon, wait_until
from support.registry import Registry

import hutch
from hutch.ray import Cluster, NodeLostError

pytestmark = pytest.mark.long
assert [name for _, name in socket.if_nameindex()] == ["lo"], "run test_ray.py instead"

HEAD = "127.0.0.2"
ADDRESS = f"{HEAD}:6379"
ROOM = 2

# The nodes cannot import this file.
ray.cloudpickle.register_pickle_by_value(sys.modules[__name__])


class Node:
    """Ray's processes, in a PID namespace so that they can all be killed at once, and a daemon."""

    def __init__(self, daemon, address, folder):
        self.daemon = daemon
        self.address = address
        head = ["--head", "--include-dashboard=false", f"--temp-dir={folder}"]
        command = [
            *("unshare", "--pid", "--fork", "--kill-child", "--mount-proc"),
            *(sys.executable, "-m", "ray.scripts.scripts", "start", "--block"),
            *(head if address == HEAD else [f"--address={ADDRESS}"]),
            *(f"--node-ip-address={address}", "--num-cpus=0", "--object-store-memory=100000000"),
            f"--resources={json.dumps({'hutch': ROOM})}",
        ]
        path = f"{daemon.prefix / 'bin'}:{os.environ['PATH']}"
        environment = {**os.environ, "HUTCH_SOCKET": str(daemon.socket), "PATH": path}
        self.process = subprocess.Popen(command, env=environment, stdin=subprocess.DEVNULL)

    @property
    def id(self):
        found = (n["NodeID"] for n in ray.nodes() if n["NodeManagerAddress"] == self.address)
        return next(found, None)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def holds(self, kind):
        return [described["id"] for described in self.daemon.api.list(kind)]


@pytest.fixture(scope="module")
def daemons():
    home = os.environ.get("HUTCH_TEST_HOME")
    with contextlib.ExitStack() as stack, ThreadPoolExecutor() as threads:
        both = [Daemon(home=home and home + suffix) for suffix in ("", "-second")]
        for daemon in both:
            stack.callback(daemon.close)
        list(threads.map(lambda daemon: daemon.start().sweep(), both))
        yield both


@pytest.fixture(scope="module")
def nodes(daemons):
    def head_listens():
        assert all(node.process.poll() is None for node in both)
        with socket.socket() as probe:
            return probe.connect_ex((HEAD, 6379)) == 0

    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
        both = []
        for daemon, address in zip(daemons, [HEAD, "127.0.0.3"], strict=True):
            both.append(Node(daemon, address, folder))
            stack.callback(both[-1].kill)
            wait_until(head_listens, timeout=180)
        ray.init(ADDRESS, _node_ip_address=HEAD)
        stack.callback(ray.shutdown)
        wait_until(lambda: all(node.id for node in both), "both nodes to join", 180)
        yield both


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    with Registry(tmp_path_factory.mktemp("registry")) as registry:
        yield f"{registry.host}/checkpoints"


@pytest.fixture(scope="module")
def cluster(nodes, repository):
    with Cluster(repository, push_images=False, wait_s=10) as cluster:
        yield cluster


def all_room_is_free():
    return ray.available_resources().get("hutch") == ray.cluster_resources()["hutch"]


def start_a_keeper(sandbox):
    """A process that answers each line with a random number, which is only in its memory."""
    keeper = sandbox.start("n=$SRANDOM; while read; do echo $n; done", open_stdin=True)
    return keeper.id


def ask_the_keeper(sandbox, id):
    keeper = sandbox.process(id)
    with keeper.output(stdout_offset=keeper.info.stdout_bytes) as answers:
        keeper.write("\n")
        return int(next(answers).text)


def test_a_running_process_resumes_on_the_other_node(cluster, nodes):
    first, second = nodes
    with cluster.sandbox(near=first.id) as box:
        keeper = box.call(start_a_keeper)
        number = box.call(ask_the_keeper, keeper)
        assert (first.holds("sandboxes"), second.holds("sandboxes")) == ([box.id], [])
        saved = box.checkpoint()
    with cluster.sandbox(near=second.id, checkpoint=saved) as copy:
        assert (first.holds("sandboxes"), second.holds("sandboxes")) == ([], [copy.id])
        assert copy.call(ask_the_keeper, keeper) == number
        with pytest.raises(hutch.CommandError, match="exited with 3"):
            copy.exec("exit 3", check=True)


def test_forks_stay_beside_their_parent_while_there_is_room(cluster, nodes):
    first, second = nodes
    settings = {"labels": {"a": "b"}, "network": {"allow": ["example.com:443"]}}
    with cluster.sandbox(near=second.id, **settings) as parent:
        parent.exec("echo -n inherited >/dev/shm/state", check=True)
        (beside,) = parent.fork()
        assert (beside.node, beside.refresh().parent) == (second.id, parent.id)

        spilled = parent.fork(2, labels={"c": "d"})
        assert sorted(first.holds("sandboxes")) == sorted(fork.id for fork in spilled)
        for fork in spilled:
            assert fork.exec("cat /dev/shm/state").stdout == "inherited"
            assert fork.refresh().labels == {"a": "b", "c": "d"}
            assert fork.refresh().network == parent.refresh().network
        with pytest.raises(hutch.NoCapacityError):
            parent.fork()
    assert not first.holds("sandboxes") + second.holds("sandboxes")
    wait_until(all_room_is_free)


def test_mistakes_are_raised_and_take_no_room(cluster, repository):
    with pytest.raises(hutch.NotFoundError):
        cluster.sandbox(checkpoint=f"{repository}:missing")
    with pytest.raises(hutch.InvalidRequestError, match="comand"):
        list(cluster.batch([{"id": 1, "comand": "true"}]))
    wait_until(all_room_is_free)


def test_a_node_outlives_its_actor(cluster, nodes):
    first, _ = nodes
    with pytest.raises(NodeLostError):
        cluster.sandbox(near=first.id).call(lambda _: os._exit(1))
    wait_until(lambda: all_room_is_free() and not first.holds("sandboxes"))
    with cluster.sandbox(near=first.id) as box:
        assert box.node == first.id and box.exec("true").ok


def test_a_batch_goes_round_a_node_that_refuses_it(cluster, nodes):
    first, _ = nodes
    secrets = hutch.Client(first.daemon.socket).secrets
    secrets.set("ONLY_HERE", "value", hosts=["example.com"])
    jobs = [{"id": n, "argv": ["true"]} for n in range(3)]
    results = list(cluster.batch(jobs, chunk_size=1, flags=["--job-secret", "ONLY_HERE"]))
    secrets.remove("ONLY_HERE")
    assert [(result.status, result.node) for result in results] == [("passed", first.id)] * 3


def test_a_killed_driver_leaves_no_sandbox(nodes, repository):
    script = f"""
import os, ray, hutch.ray
ray.init({ADDRESS!r}, _node_ip_address={HEAD!r})
box = hutch.ray.Cluster({repository!r}).sandbox()
os.kill(os.getpid(), 9)
"""
    driver = subprocess.run([sys.executable, "-c", script])
    assert driver.returncode == -9
    wait_until(lambda: not any(node.holds("sandboxes") for node in nodes) and all_room_is_free())


def test_the_example_of_the_manual_runs_and_leaves_nothing(nodes, repository):
    def checkpoints():
        return {id for node in nodes for id in node.holds("checkpoints")}

    before = checkpoints()
    grade = examples.load("docs/scaling.md", "ray").grade
    assert grade(repository, ["6 * 7", "6 + 7"]) == {0: "passed", 1: "failed"}
    wait_until(lambda: checkpoints() <= before and all_room_is_free())


def test_a_batch_finishes_after_a_node_is_killed(cluster, nodes, tmp_path):
    first, second = nodes
    doomed = cluster.sandbox(near=second.id)
    doomed.exec("echo -n ready >set-up", check=True)
    saved = doomed.checkpoint()

    events = hutch.Client(second.daemon.socket).events
    start = max(event.sequence for event in events())

    def a_job_runs_on_the_second():
        return any("sleep 3" in str(event.details) for event in events(after=start))

    def kill_the_second():
        wait_until(a_job_runs_on_the_second, timeout=600)
        second.kill()
        second.daemon.cut_power()

    jobs = [
        {"id": n, "command": f"sleep 3; cat set-up >out; exit {n % 2}", "collect": ["out"]}
        for n in range(8)
    ]
    with ThreadPoolExecutor() as threads:
        killed = threads.submit(kill_the_second)
        results = list(cluster.batch(jobs, checkpoint=saved, chunk_size=2, out=tmp_path))
        killed.result()

    assert sorted((r.id, r.status) for r in results) == [*enumerate(["passed", "failed"] * 4)]
    assert {result.node for result in results} == {first.id}
    for result in results:
        with open(result.collected["out"]) as collected:
            assert collected.read() == "ready"
    with pytest.raises(NodeLostError):
        doomed.exec("true")
    with cluster.sandbox(checkpoint=saved) as successor:
        assert successor.fork()[0].exec("cat set-up").stdout == "ready"


def test_a_batch_that_has_no_room_gives_up(cluster):
    with cluster.sandbox() as box, pytest.raises(hutch.NoCapacityError):
        box.fork(ROOM - 1)
        list(cluster.batch([{"id": 1, "argv": ["true"]}]))
