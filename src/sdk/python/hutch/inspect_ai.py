"""A sandbox provider for Inspect AI, which finds it under the name "hutch"."""

from __future__ import annotations

import contextlib
import errno
import os
import shlex
import sys
from collections.abc import AsyncIterator
from typing import Any, Literal, overload

from inspect_ai.util import (
    ExecResult,
    OutputLimitExceededError,
    SandboxConnection,
    SandboxEnvironment,
    SandboxEnvironmentConfigType,
    SandboxEnvironmentLimits,
    SandboxTimeoutError,
    SandboxUnavailableError,
    SandboxUserUnsupportedError,
    sandboxenv,
)
from pydantic import BaseModel

from . import AsyncClient, AsyncFiles, AsyncSandbox, errors

TASK_LABEL = "inspect.task"
_CANNOT_RUN = 126
_MOST_OUTPUT_BYTES = 16 * 1024 * 1024  # the API's own limit
_GONE = (errors.SandboxCrashedError, errors.UnavailableError, errors.ConnectionClosedError)


class HutchConfig(BaseModel, frozen=True, extra="forbid"):
    """The fields of a create, and `user`, who takes the place of the image's user."""

    image: str | None = None
    checkpoint: str | None = None
    cpus: int | None = None
    memory_mib: int | None = None
    disk_mib: int | None = None
    env: dict[str, str] | None = None
    network: dict[str, Any] | None = None
    isolation: Literal["hardware", "emulated"] | None = None
    user: str | None = None

    def __hash__(self) -> int:
        """Inspect keeps configurations in sets, and dictionaries have no hash."""
        return hash((self.image, self.checkpoint, self.user))


def _resolve(config: SandboxEnvironmentConfigType | None) -> HutchConfig:
    if isinstance(config, HutchConfig):
        return config
    if isinstance(config, BaseModel) or (config and os.path.isfile(config)):
        raise ValueError(
            f'the "hutch" sandbox takes a HutchConfig or the name of an image, and not {config!r}; '
            '"hutch image build" makes an image from a Dockerfile'
        )
    return HutchConfig(image=config or None)


_unfinished: set[AsyncSandbox] = set()


@sandboxenv(name="hutch")
class HutchSandboxEnvironment(SandboxEnvironment):
    """One microVM for each sample. A solver can checkpoint and fork it through `sandbox`."""

    def __init__(self, sandbox: AsyncSandbox, user: str | None = None) -> None:
        super().__init__()
        self.sandbox = sandbox
        self._user = user
        self._file_user = user

    @classmethod
    def config_deserialize(cls, config: dict[str, Any]) -> BaseModel:
        return HutchConfig(**config)

    @classmethod
    def default_concurrency(cls) -> int:
        return 2 * (os.cpu_count() or 1)

    @classmethod
    async def task_init(cls, task_name: str, config: SandboxEnvironmentConfigType | None) -> None:
        """A mistake or a missing daemon fails the task once, and not each of its samples."""
        _resolve(config)
        await AsyncClient().info()

    @classmethod
    async def sample_init(
        cls, task_name: str, config: SandboxEnvironmentConfigType | None, metadata: dict[str, str]
    ) -> dict[str, SandboxEnvironment]:
        fields = _resolve(config).model_dump()
        user = fields.pop("user")
        sandbox = await AsyncSandbox(labels={TASK_LABEL: task_name}, **fields).__aenter__()
        _unfinished.add(sandbox)
        return {"default": cls(sandbox, user)}

    @classmethod
    async def sample_cleanup(
        cls,
        task_name: str,
        config: SandboxEnvironmentConfigType | None,
        environments: dict[str, SandboxEnvironment],
        interrupted: bool,
    ) -> None:
        for environment in environments.values():
            sandbox = environment.as_type(cls).sandbox
            _unfinished.discard(sandbox)
            await sandbox.__aexit__()

    @classmethod
    async def task_cleanup(
        cls, task_name: str, config: SandboxEnvironmentConfigType | None, cleanup: bool
    ) -> None:
        """With --no-sandbox-cleanup, the sandboxes outlive this process."""
        while _unfinished and not cleanup:
            sandbox = _unfinished.pop()
            with contextlib.suppress(errors.NotFoundError):
                await sandbox.keep()
                print(f'Kept {sandbox.id}, for "inspect sandbox cleanup hutch"', file=sys.stderr)
            await sandbox.__aexit__()

    @classmethod
    async def cli_cleanup(cls, id: str | None) -> None:
        """Those that have a lease belong to an evaluation that is still running."""
        for sandbox in await AsyncClient().sandboxes.list(labels={TASK_LABEL: None}):
            if sandbox.id == id or not (id or sandbox.info.lease):
                await sandbox.remove()

    async def connection(self, *, user: str | None = None) -> SandboxConnection:
        as_user = ["--user", name] if (name := user or self._user) else []
        command = ["hutch", "exec", "-it", *as_user, self.sandbox.id, "--", "bash"]
        return SandboxConnection(type="hutch", command=shlex.join(command))

    async def exec(
        self,
        cmd: list[str],
        input: str | bytes | None = None,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        user: str | None = None,
        timeout: int | None = None,
        timeout_retry: bool = True,
        concurrency: bool = True,
    ) -> ExecResult[str]:
        try:
            async with self._translating(user):
                result = await self.sandbox.exec(
                    cmd,
                    stdin=input,
                    cwd=cwd,
                    env=env,
                    user=user or self._user,
                    timeout_s=timeout or 0,
                    max_output_bytes=min(
                        SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE, _MOST_OUTPUT_BYTES
                    ),
                )
        except (errors.InvalidRequestError, errors.NotFoundError, errors.TooLargeError) as error:
            return ExecResult(False, _CANNOT_RUN, "", str(error))

        output = result.stdout + result.stderr
        if result.timed_out:
            message = f"the command timed out after {timeout} s"
            raise SandboxTimeoutError(message, output, reason="command")
        if result.truncated:
            limit = SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE_STR
            raise OutputLimitExceededError(limit, output)
        if result.exit_code == _CANNOT_RUN and output == f"hutch: {cmd[0]}: Permission denied\n":
            raise _os_error(errno.EACCES, cmd[0])
        return ExecResult(result.ok, result.exit_code, result.stdout, result.stderr)

    async def write_file(
        self, file: str, contents: str | bytes, *, user: str | None = None
    ) -> None:
        async with self._accessing(file, user) as files:
            await files.write(file, contents)

    @overload
    async def read_file(
        self, file: str, text: Literal[True] = True, *, user: str | None = None
    ) -> str: ...

    @overload
    async def read_file(
        self, file: str, text: Literal[False], *, user: str | None = None
    ) -> bytes: ...

    async def read_file(
        self, file: str, text: bool = True, *, user: str | None = None
    ) -> str | bytes:
        limit = SandboxEnvironmentLimits.MAX_READ_FILE_SIZE
        async with self._accessing(file, user) as files:
            data = await files.read(file, length=limit + 1)
        if len(data) > limit:
            raise OutputLimitExceededError(SandboxEnvironmentLimits.MAX_READ_FILE_SIZE_STR, None)
        return data.decode() if text else data

    @contextlib.asynccontextmanager
    async def _translating(self, user: str | None) -> AsyncIterator[None]:
        """Raises what Inspect expects of a sandbox that cannot serve the request at all."""
        try:
            yield
        except _GONE as error:
            raise SandboxUnavailableError(str(error)) from error
        except errors.RequestTimeoutError as error:
            raise SandboxTimeoutError(str(error), reason="no_response") from error
        except (errors.NotFoundError, errors.InvalidRequestError) as error:
            try:
                await self.sandbox.refresh()
            except errors.HutchError as absence:
                raise SandboxUnavailableError(str(absence)) from error
            if user and not await self._has_user(user):
                raise SandboxUserUnsupportedError(str(error)) from error
            raise

    async def _has_user(self, user: str) -> bool:
        return await self.sandbox.files.as_user(user).is_directory("/")

    @contextlib.asynccontextmanager
    async def _accessing(self, file: str, user: str | None) -> AsyncIterator[AsyncFiles]:
        try:
            async with self._translating(user):
                if not (user or self._file_user):
                    self._file_user = (await self.sandbox.start(["true"])).info.user
                yield self.sandbox.files.as_user(user or self._file_user)
        except errors.NotFoundError as error:
            raise _os_error(errno.ENOENT, file) from error
        except errors.PermissionDeniedError as error:
            raise _os_error(errno.EACCES, file) from error
        except errors.DiskFullError as error:
            raise _os_error(errno.ENOSPC, file) from error
        except errors.InvalidRequestError as error:
            if await self.sandbox.files.is_directory(file):
                raise _os_error(errno.EISDIR, file) from error
            # Inspect shows a model this kind of error, where a plain OSError would end the sample.
            raise FileNotFoundError(errno.ENOENT, str(error), file) from error


def _os_error(number: int, file: str) -> OSError:
    return OSError(number, os.strerror(number), file)
