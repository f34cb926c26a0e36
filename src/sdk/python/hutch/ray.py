"""
Sandboxes and batches on a Ray cluster that has a daemon on each node.

A node offers room with `ray start --resources '{"hutch": 64}'`, and each sandbox or running job
takes one unit of that. Ray chooses the nodes and notices when one is lost. Checkpoints travel
through an OCI registry, and are named by their references there.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import secrets
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Concatenate, TypeVar, cast

import ray
from ray.exceptions import RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy
from typing_extensions import ParamSpec, Self, Unpack

from . import Sandbox, _ray_node
from ._ray_node import JobResult, Node, Stored
from .errors import InvalidRequestError, NoCapacityError, UnavailableError
from .options import CreateOptions, ForkOptions, LocalPath, RegistryAuth

__all__ = ["Cluster", "ClusterSandbox", "JobResult", "NodeLostError"]

P = ParamSpec("P")
R = TypeVar("R")
Job = Mapping[str, Any]
RESOURCE = "hutch"
_NODE_LABEL = "ray.io/node-id"
_CLEANUP_S = 60
_LOOK_FOR_LOSSES_S = 5

_node_actor: Any = ray.remote(num_cpus=0)(Node)
_run_jobs: Any = ray.remote(num_cpus=0)(_ray_node.run_jobs)
_forget: Any = ray.remote(num_cpus=0, max_retries=0)(_ray_node.forget)


class NodeLostError(UnavailableError):
    """The sandbox's node has left the cluster. A checkpoint of it can be started on another."""


def _get(reference: Any) -> Any:
    """Raises a node's exceptions as they were raised there."""
    try:
        return ray.get(reference)
    except RayTaskError as error:
        raise error.cause from None
    except RayError as error:
        raise NodeLostError(f"the node was lost: {error}") from error


def _on(node: str) -> NodeAffinitySchedulingStrategy:
    return NodeAffinitySchedulingStrategy(node, soft=False)


def _capacities() -> dict[str, int]:
    alive = {node["NodeID"]: node["Resources"] for node in ray.nodes() if node["Alive"]}
    return {node: int(has[RESOURCE]) for node, has in alive.items() if has.get(RESOURCE, 0) >= 1}


@dataclass(frozen=True)
class _Place:
    """Room for one sandbox. A placement group holds it, since that costs no process."""

    group: Any
    node: str

    def release(self) -> None:
        ray.util.remove_placement_group(self.group)


@dataclass(frozen=True)
class _Chunk:
    jobs: list[Job]
    width: int = 1
    attempt: int = 1
    always_refused: bool = True
    avoiding: frozenset[str] = frozenset()


def _settle(
    chunk: _Chunk, task: Any, out: LocalPath | None, attempts: int
) -> tuple[list[JobResult], _Chunk | None]:
    """The results of a task that has ended, and what is to run again."""
    try:
        outcome: _ray_node.Outcome = _get(task)
    except NodeLostError as error:
        return [JobResult.lost(job, str(error)) for job in chunk.jobs], None
    final, refused = chunk.attempt == attempts, chunk.always_refused and outcome.refused
    if final and refused:
        first = chunk.jobs[0].get("id")
        raise InvalidRequestError(f"the jobs from {first!r} on were refused: {outcome.trouble}")
    done, again = ([], chunk.jobs) if refused else outcome.split(chunk.jobs, out, final)
    retry = _Chunk(again, chunk.width, chunk.attempt + 1, refused, chunk.avoiding | {outcome.node})
    return done, retry if again else None


def _beside(
    method: Callable[Concatenate[Sandbox, P], R],
) -> Callable[Concatenate[ClusterSandbox, P], R]:
    @functools.wraps(method)
    def forwarded(self: ClusterSandbox, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.call(method, *args, **kwargs)

    return forwarded


class ClusterSandbox:
    """A sandbox on some node. It ends with its `with` block, its Cluster, or this process."""

    def __init__(self, cluster: Cluster, place: _Place, id: str, needs: dict[str, float]) -> None:
        self.id = id
        self.node = place.node
        self._cluster = cluster
        self._place = place
        self._needs = needs
        self._forks: list[ClusterSandbox] = []

    def __repr__(self) -> str:
        return f"<ClusterSandbox {self.id} on node {self.node}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        for fork in self._forks:
            fork.__exit__()
        self.remove()

    def call(
        self, work: Callable[Concatenate[Sandbox, P], R], /, *args: P.args, **kwargs: P.kwargs
    ) -> R:
        """Runs `work(sandbox, ...)` on the node, where the whole of `hutch.Sandbox` is at hand."""
        return cast(R, self._cluster._ask(self.node, Node.call, self.id, work, args, kwargs))

    exec = _beside(Sandbox.exec)
    run_code = _beside(Sandbox.run_code)
    refresh = _beside(Sandbox.refresh)
    set_network = _beside(Sandbox.set_network)
    diff = _beside(Sandbox.diff)

    def checkpoint(self) -> str:
        """Saves it to the registry, and returns a reference that any node can start."""
        return self._cluster._save(self).reference

    def rollback(self, checkpoint: str) -> None:
        self._cluster._ask(self.node, Node.rollback, self.id, self._cluster._stored(checkpoint))

    def fork(self, count: int = 1, **options: Unpack[ForkOptions]) -> list[ClusterSandbox]:
        """Makes running copies, all or none: on this node while it has room, and then on others."""
        cluster = self._cluster
        with cluster._reserve(count, self._needs, self.node) as places:
            if all(place.node == self.node for place in places):
                ids = cluster._ask(self.node, Node.fork, self.id, count, options)
            else:
                ids = self._spread(places, options)
        forks = [cluster._adopt(places[n], id, self._needs) for n, id in enumerate(ids)]
        self._forks += forks
        return forks

    def remove(self) -> None:
        """It may be gone already, and so may its node."""
        if self._cluster._sandboxes.pop(self.id, None):
            try:
                with contextlib.suppress(UnavailableError):
                    self._cluster._ask(self.node, Node.remove, self.id)
            finally:
                self._place.release()

    def _spread(self, places: list[_Place], options: ForkOptions) -> list[str]:
        """All start from one checkpoint, so that they are copies of the same moment."""
        cluster, info = self._cluster, self.refresh()
        settings = {name: getattr(info, name) for name in ForkOptions.__annotations__}
        settings.update((name, value) for name, value in options.items() if value is not None)
        settings["env"] = {**info.env, **(options.get("env") or {})}
        settings["labels"] = {**info.labels, **(options.get("labels") or {})}
        stored = cluster._save(self)
        try:
            return cluster._create([place.node for place in places], stored, settings)
        finally:
            cluster._forget(stored.name, {self.node, *(place.node for place in places)})


class Cluster:
    """
    The nodes of the Ray cluster that this process has joined with `ray.init`.

    repository   where checkpoints are pushed, such as "registry.example.com/team/checkpoints"
    auth         the login for that
    push_images  False if every node has the images already, as it has the default one
    wait_s       how long a sandbox or a batch waits for room before NoCapacityError
    """

    def __init__(
        self,
        repository: str,
        *,
        auth: RegistryAuth | None = None,
        push_images: bool = True,
        wait_s: float = 300,
    ) -> None:
        if not ray.is_initialized():
            raise UnavailableError('join a cluster first, as with ray.init(address="auto")')
        self._repository = repository
        self._auth = auth
        self._push_images = push_images
        self._wait_s = wait_s
        self._prefix = f"ray-{secrets.token_hex(6)}-"
        self._lock = threading.Lock()
        self._actors: dict[str, Any] = {}
        self._sandboxes: dict[str, ClusterSandbox] = {}
        self._names: dict[str, str] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Removes its sandboxes, and the nodes' copies of its checkpoints. The registry's stay."""
        for sandbox in list(self._sandboxes.values()):
            sandbox.remove()
        if self._names:
            self._forget(self._prefix, _capacities())
        while self._actors:
            ray.kill(self._actors.popitem()[1])

    def sandbox(
        self,
        *,
        near: str | None = None,
        resources: Mapping[str, float] | None = None,
        **options: Unpack[CreateOptions],
    ) -> ClusterSandbox:
        """
        Makes a sandbox where there is room, and on the node `near` if that has any.

        `checkpoint` is a reference in a registry. `resources` are more of Ray's for it to hold.
        """
        needs = {RESOURCE: 1, **(resources or {})}
        reference = options.pop("checkpoint", None)
        if not isinstance(reference, (str, type(None))):
            raise TypeError("a cluster's checkpoint is a reference in a registry; push it first")
        stored = self._stored(reference) if reference else None
        with self._reserve(1, needs, near) as (place,):
            (id,) = self._create([place.node], stored, options)
        return self._adopt(place, id, needs)

    def batch(
        self,
        jobs: Iterable[Job],
        *,
        checkpoint: str | None = None,
        out: LocalPath | None = None,
        flags: Sequence[str] = (),
        width: int = 8,
        chunk_size: int = 128,
        attempts: int = 3,
    ) -> Iterator[JobResult]:
        """
        Runs each job of `hutch batch` in a fresh copy of `checkpoint`, and gives one result for it.

        A Ray task runs `chunk_size` jobs, `width` at a time, with `flags` for `hutch batch`. Jobs
        that a node loses run again elsewhere, and after `attempts` have the status "error". What
        they collect is put in the folder `out`.
        """
        if min(width, chunk_size, attempts) < 1:
            raise ValueError("width, chunk_size and attempts must be at least 1")
        stored = self._stored(checkpoint) if checkpoint else None
        waiting = iter(jobs)
        running: dict[Any, _Chunk] = {}
        self._require_nodes()

        def submit(chunk: _Chunk) -> None:
            room = self._await_room()
            if not room.keys() - chunk.avoiding:
                chunk = replace(chunk, avoiding=frozenset())
            chunk = replace(chunk, width=min(width, *room.values()))
            elsewhere = {_NODE_LABEL: f"!in({','.join(chunk.avoiding)})"}
            task = _run_jobs.options(
                resources={RESOURCE: chunk.width},
                max_retries=attempts - 1,
                label_selector=elsewhere if chunk.avoiding else None,
            )
            all_flags = ["-j", str(chunk.width), *flags]
            running[task.remote(chunk.jobs, stored, all_flags, bool(out))] = chunk

        def resubmit_the_stranded() -> None:
            """Ray would wait for ever for a node that could take them."""
            room = self._room()
            for task, chunk in list(running.items()):
                if all(room[node] < chunk.width for node in room.keys() - chunk.avoiding):
                    ray.cancel(task)
                    submit(running.pop(task))

        try:
            while True:
                # One chunk waits behind each that runs, and the rest of `jobs` stays unread.
                window = 2 * sum(max(1, free // width) for free in self._room().values()) or 1
                while len(running) < window and (more := [*itertools.islice(waiting, chunk_size)]):
                    submit(_Chunk(more))
                if not running:
                    return
                finished, _ = ray.wait(list(running), timeout=_LOOK_FOR_LOSSES_S)
                if not finished:
                    resubmit_the_stranded()
                    continue
                done, again = _settle(running.pop(finished[0]), finished[0], out, attempts)
                if again:
                    submit(again)
                yield from done
        finally:
            for task in running:
                ray.cancel(task)

    def _room(self) -> dict[str, int]:
        """The nodes that have any room beside this cluster's own sandboxes, and how much."""
        room = self._release_the_lost()
        for sandbox in list(self._sandboxes.values()):
            room[sandbox.node] = room.get(sandbox.node, 0) - 1
        return {node: free for node, free in room.items() if free >= 1}

    def _await_room(self) -> dict[str, int]:
        deadline = time.monotonic() + self._wait_s
        while not (room := self._room()):
            if time.monotonic() > deadline:
                raise NoCapacityError(f"for {self._wait_s} s no node had room for a job")
            time.sleep(1)
        return room

    def _release_the_lost(self) -> dict[str, int]:
        """Ray moves a dead node's placement groups to other nodes, where they would waste room."""
        capacities = _capacities()
        for sandbox in list(self._sandboxes.values()):
            if sandbox.node not in capacities:
                sandbox.remove()
        return capacities

    def _require_nodes(self) -> dict[str, int]:
        if not (capacities := self._release_the_lost()):
            raise UnavailableError(
                f"no node has the resource {RESOURCE!r}; start those that have a daemon with "
                f"""ray start --resources '{{"{RESOURCE}": COUNT}}'"""
            )
        return capacities

    @contextlib.contextmanager
    def _reserve(
        self, count: int, needs: dict[str, float], near: str | None
    ) -> Iterator[list[_Place]]:
        """The room is given back if the block fails."""
        self._require_nodes()
        groups: list[Any] = []
        deadline = time.monotonic() + self._wait_s
        try:
            for _ in range(count):
                groups.append(
                    ray.util.placement_group([needs], "STRICT_PACK", _soft_target_node_id=near)
                )
            if not all(group.wait(max(1, deadline - time.monotonic())) for group in groups):
                raise NoCapacityError(
                    f"for {self._wait_s} s there was no room for {count} x {needs}"
                )
            tables = map(ray.util.placement_group_table, groups)
            yield [_Place(groups[n], t["bundles_to_node_id"][0]) for n, t in enumerate(tables)]
        except BaseException:
            for group in groups:
                ray.util.remove_placement_group(group)
            raise

    def _send(self, node: str, method: Callable[..., object], *args: object) -> Callable[[], Any]:
        """Returns a function that waits for the result."""
        with self._lock:
            if node not in self._actors:
                self._actors[node] = _node_actor.options(scheduling_strategy=_on(node)).remote()
            actor = self._actors[node]
        reference = actor.run.remote(method.__name__, *args)

        def result() -> Any:
            try:
                return _get(reference)
            except NodeLostError:
                self._give_up_on(node, actor)
                raise

        return result

    def _give_up_on(self, node: str, actor: Any) -> None:
        """Its sandboxes ended with it. If the node itself is well, it can have a new actor."""
        with self._lock:
            if self._actors.get(node) is not actor:
                return
            ray.kill(self._actors.pop(node))
            for sandbox in list(self._sandboxes.values()):
                if sandbox.node == node and self._sandboxes.pop(sandbox.id, None) is sandbox:
                    sandbox._place.release()

    def _ask(self, node: str, method: Callable[..., object], *args: object) -> Any:
        return self._send(node, method, *args)()

    def _create(self, nodes: list[str], stored: Stored | None, options: Job) -> list[str]:
        """One sandbox on each of `nodes`, at once; or none."""
        pending = [(node, self._send(node, Node.create, stored, options)) for node in nodes]
        try:
            return [made() for _, made in pending]
        except Exception:
            for node, made in pending:
                with contextlib.suppress(Exception):
                    self._ask(node, Node.remove, made())
            raise

    def _adopt(self, place: _Place, id: str, needs: dict[str, float]) -> ClusterSandbox:
        sandbox = self._sandboxes[id] = ClusterSandbox(self, place, id, needs)
        return sandbox

    def _new_name(self) -> str:
        return self._prefix + secrets.token_hex(6)

    def _stored(self, reference: str) -> Stored:
        # The login is for the repository's registry, and no other may see it.
        is_ours = reference.split("/")[0] == self._repository.split("/")[0]
        name = self._names.setdefault(reference, self._new_name())
        return Stored(reference, name, self._auth if is_ours else None)

    def _save(self, sandbox: ClusterSandbox) -> Stored:
        name = self._new_name()
        tagged = Stored(f"{self._repository}:{name}", name, self._auth)
        reference = self._ask(sandbox.node, Node.save, sandbox.id, tagged, self._push_images)
        self._names[reference] = name
        return replace(tagged, reference=reference)

    def _forget(self, prefix: str, nodes: Iterable[str]) -> None:
        tasks = [_forget.options(scheduling_strategy=_on(node)).remote(prefix) for node in nodes]
        for task in ray.wait(tasks, num_returns=len(tasks), timeout=_CLEANUP_S)[0] if tasks else []:
            with contextlib.suppress(UnavailableError):
                _get(task)
