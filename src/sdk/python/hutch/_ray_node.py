"""The half of hutch.ray that runs on a node, beside its daemon."""

from __future__ import annotations

import asyncio
import contextlib
import fcntl
import io
import json
import os
import subprocess
import tempfile
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import ray

from . import Client, Sandbox, _tar
from ._sync.lease import Lease
from ._wire import decode, encode_json
from .errors import HutchError, InvalidRequestError, NotFoundError
from .options import LocalPath, RegistryAuth

_MOST_CALLS = 1000  # which is also the most that Ray lets an asyncio actor have
_BATCH_COULD_NOT_RUN = 125
_MOST_COLLECTED_MIB = 1024  # by one chunk, since that travels as one object in memory


@dataclass(frozen=True)
class Stored:
    """A checkpoint in a registry, and the name that a node's copy of it has."""

    reference: str
    name: str
    auth: RegistryAuth | None = field(repr=False)


@dataclass(frozen=True)
class JobResult:
    """A result of `hutch batch`, and the node that it came from."""

    id: str | int
    status: Literal["passed", "failed", "timed_out", "oom_killed", "crashed", "error"]
    error: str | None = None
    node: str | None = None
    exit_code: int | None = None
    signal: int | None = None
    stdout: str = ""
    stderr: str = ""
    timed_out: bool = False
    oom_killed: bool = False
    disk_full: bool = False
    truncated: bool = False
    denied: list[str] = field(default_factory=list)
    would_allow: list[str] = field(default_factory=list)
    duration_ms: int = 0
    collected: dict[str, str | None] = field(default_factory=dict)
    checkpoint: str | None = None

    @classmethod
    def lost(cls, job: Mapping[str, Any], why: str) -> JobResult:
        return cls(job["id"], "error", why)


@dataclass(frozen=True)
class Outcome:
    """What came of some jobs on one node. `trouble` is why any have no result."""

    node: str
    trouble: str
    results: list[JobResult] = field(default_factory=list)
    collected: bytes = b""
    collected_in: str = ""
    refused: bool = False
    """`hutch batch` would not begin, for a reason that may lie with the jobs or with the node."""

    def split(
        self, jobs: Sequence[Mapping[str, Any]], out: LocalPath | None, final: bool
    ) -> tuple[list[JobResult], list[Mapping[str, Any]]]:
        """Gives the results, and the jobs to run again, and puts what was collected in `out`."""
        if out and self.collected:
            _tar.unpack(io.BytesIO(self.collected), out)
        found = {str(result.id): self._moved(result, out) for result in self.results}
        done, again = [], []
        for job in jobs:
            result = found.get(str(job["id"])) or JobResult.lost(job, self.trouble)
            if result.status == "error" and not final:
                again.append(job)
            else:
                done.append(result)
        return done, again

    def _moved(self, result: JobResult, out: LocalPath | None) -> JobResult:
        def moved(path: str | None) -> str | None:
            return (
                os.path.join(out, os.path.relpath(path, self.collected_in))
                if path and out
                else None
            )

        return replace(result, collected={name: moved(at) for name, at in result.collected.items()})


def _this_node() -> str:
    return str(ray.get_runtime_context().get_node_id())


def _lock_path(name: str) -> str:
    return os.path.join(tempfile.gettempdir(), f"hutch-{name}-{_this_node()}.lock")


def obtain(client: Client, stored: Stored) -> str:
    """The id of this node's copy. Of the workers that need it, one pulls it and the rest wait."""
    with contextlib.suppress(NotFoundError):
        return client.checkpoints.get(stored.name).id
    with open(_lock_path(stored.name), "a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        with contextlib.suppress(NotFoundError):
            return client.checkpoints.get(stored.name).id
        return client.checkpoints.pull(stored.reference, name=stored.name, auth=stored.auth).id


def forget(prefix: str) -> None:
    """Removes this node's copies whose names start with `prefix`."""
    client = Client()
    for checkpoint in client.checkpoints.list():
        if checkpoint.name and checkpoint.name.startswith(prefix):
            with contextlib.suppress(NotFoundError, FileNotFoundError):
                client.checkpoints.remove(checkpoint)
                os.unlink(_lock_path(checkpoint.name))


def run_jobs(
    jobs: Sequence[Mapping[str, Any]], stored: Stored | None, flags: list[str], collect: bool
) -> Outcome:
    """Raises only for what would fail on any node."""
    node, client = _this_node(), Client()
    try:
        client.info()
        flags = ["--from", obtain(client, stored), *flags] if stored else flags
    except (NotFoundError, InvalidRequestError):
        raise
    except HutchError as error:
        return Outcome(node, str(error))

    share = f"{max(1, _MOST_COLLECTED_MIB // len(jobs))}"
    with tempfile.TemporaryDirectory() as out:
        done = subprocess.run(
            ["hutch", "batch", "--out", out, "--max-collect", share, *flags, "-"],
            input=b"".join(encode_json(job) + b"\n" for job in jobs),
            env={**os.environ, "HUTCH_SOCKET": client.socket},
            capture_output=True,
        )
        collected = io.BytesIO()
        if collect:
            _tar.pack(out, collected)
    # If it was killed, what follows the last newline is part of a line.
    lines = done.stdout.split(b"\n")[:-1]
    results = [decode(JobResult, json.loads(line) | {"node": node}) for line in lines]
    trouble = done.stderr.decode(errors="replace").strip() or f"hutch exited with {done.returncode}"
    refused = done.returncode == _BATCH_COULD_NOT_RUN and not results
    return Outcome(node, trouble, results, collected.getvalue(), out, refused)


class Node:
    """An actor that holds a Cluster's sandboxes on one node. They end when it does."""

    def __init__(self) -> None:
        self._client = Client()
        self._lease: Lease | None = None
        self._leasing = asyncio.Lock()
        self._threads = ThreadPoolExecutor(_MOST_CALLS)
        self._sandboxes: dict[str, Sandbox] = {}

    async def run(self, method: str, *args: object) -> object:
        """Runs one of the other methods in a thread."""
        in_thread = asyncio.get_running_loop().run_in_executor
        async with self._leasing:
            if not self._lease:
                self._lease = await in_thread(self._threads, Lease.take, self._client._transport)
        return await in_thread(self._threads, getattr(self, method), *args)

    def create(self, stored: Stored | None, options: Mapping[str, Any]) -> str:
        fields = {**options, "lease": self._lease and self._lease.id}
        if stored:
            fields["checkpoint"] = obtain(self._client, stored)
        return self._hold(self._client.sandboxes.create(**fields))

    def fork(self, id: str, count: int, options: Mapping[str, Any]) -> list[str]:
        return [self._hold(fork) for fork in self._find(id).fork(count, **options)]

    def call(
        self, id: str, work: Callable[..., object], args: Sequence[object], kwargs: dict[str, Any]
    ) -> object:
        return work(self._find(id), *args, **kwargs)

    def save(self, id: str, tagged: Stored, image: bool) -> str:
        checkpoint, checkpoints = self._find(id).checkpoint(tagged.name), self._client.checkpoints
        try:
            pushed = checkpoints.push(checkpoint, tagged.reference, auth=tagged.auth, image=image)
        except HutchError:
            checkpoints.remove(checkpoint)
            raise
        return pushed.reference

    def rollback(self, id: str, stored: Stored) -> None:
        self._find(id).rollback(obtain(self._client, stored))

    def remove(self, id: str) -> None:
        self._sandboxes.pop(id).remove()

    def _hold(self, sandbox: Sandbox) -> str:
        self._sandboxes[sandbox.id] = sandbox
        return sandbox.id

    def _find(self, id: str) -> Sandbox:
        if id not in self._sandboxes:
            raise NotFoundError(f"sandbox {id} has been removed")
        return self._sandboxes[id]
