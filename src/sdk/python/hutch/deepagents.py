"""A sandbox backend for LangChain's deepagents."""

from __future__ import annotations

import asyncio
import functools

from deepagents import __version__ as _version
from deepagents.backends.protocol import (
    ExecuteResponse,
    FileDownloadResponse,
    FileOperationError,
    FileUploadResponse,
    WriteResult,
)
from deepagents.backends.sandbox import BaseSandbox

from . import ExecResult, ExecStream, Files, Sandbox
from .errors import InvalidRequestError, NotFoundError, PermissionDeniedError

_TIMED_OUT = 124
_MOST_OUTPUT_BYTES = 1024 * 1024
_WRITE_REPLACES = not _version.startswith("0.6.")  # there, a file that exists is an error


class HutchBackend(BaseSandbox):
    """
    Gives an agent's tools a sandbox, which the caller makes and removes.

    user                who runs commands and owns new files; by default, the image's user
    timeout_s           for a command that sets none
    max_download_bytes  the largest file that is read into this process
    """

    def __init__(
        self,
        sandbox: Sandbox,
        *,
        user: str | None = None,
        timeout_s: float = 1800,
        max_download_bytes: int = 256 * 1024 * 1024,
    ) -> None:
        self.sandbox = sandbox
        self._user = user
        self._timeout_s = timeout_s
        self._max_download_bytes = max_download_bytes

    @property
    def id(self) -> str:
        return self.sandbox.id

    def execute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        return _response(self._run(command, timeout).collect())

    async def aexecute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        """Cancelling it kills the command."""
        stream = self._run(command, timeout)
        try:
            return _response(await asyncio.to_thread(stream.collect))
        finally:
            stream.close()

    def write(self, file_path: str, content: str) -> WriteResult:
        """One request, where the base class would first start Python to make the parents."""
        if not _WRITE_REPLACES:
            return super().write(file_path, content)
        (response,) = self.upload_files([(file_path, content.encode())])
        if response.error:
            return WriteResult(error=f"Cannot write {file_path!r}: {response.error}")
        return WriteResult(path=file_path)

    async def awrite(self, file_path: str, content: str) -> WriteResult:
        return await asyncio.to_thread(self.write, file_path, content)

    def upload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        return [FileUploadResponse(path, self._upload(path, data)) for path, data in files]

    def download_files(self, paths: list[str]) -> list[FileDownloadResponse]:
        return [self._download(path) for path in paths]

    @functools.cached_property
    def _files(self) -> Files:
        return self.sandbox.files.as_user(self._user or self.sandbox.start(["true"]).info.user)

    def _run(self, command: str, timeout: int | None) -> ExecStream:
        return self.sandbox.exec_stream(
            f"exec 2>&1; {command}",
            user=self._user,
            timeout_s=self._timeout_s if timeout is None else timeout,
            max_output_bytes=_MOST_OUTPUT_BYTES,
        )

    def _upload(self, path: str, data: bytes) -> FileOperationError | None:
        if not path.startswith("/"):
            return "invalid_path"
        try:
            self._files.write(path, data)
        except (InvalidRequestError, NotFoundError, PermissionDeniedError) as error:
            return self._reason(error, path)
        return None

    def _download(self, path: str) -> FileDownloadResponse:
        if not path.startswith("/"):
            return FileDownloadResponse(path, error="invalid_path")
        try:
            data = self._files.read(path, length=self._max_download_bytes + 1)
        except (InvalidRequestError, NotFoundError, PermissionDeniedError) as error:
            return FileDownloadResponse(path, error=self._reason(error, path))
        if len(data) > self._max_download_bytes:
            return FileDownloadResponse(path, error=f"over {self._max_download_bytes} bytes long")
        return FileDownloadResponse(path, data)

    def _reason(self, error: Exception, path: str) -> FileOperationError:
        if isinstance(error, PermissionDeniedError):
            return "permission_denied"
        if isinstance(error, NotFoundError):
            self.sandbox.refresh()  # raises if it is the sandbox that has gone
            return "file_not_found"
        return "is_directory" if self._files.is_directory(path) else "invalid_path"


def _response(result: ExecResult) -> ExecuteResponse:
    """The model is told of what the command itself could not know."""
    output = result.stdout + result.stderr
    if not result.ok and (
        result.timed_out or result.oom_killed or result.disk_full or result.denied
    ):
        output += f"\n[The command {result.summary}.]"
    exit_code = _TIMED_OUT if result.timed_out else result.exit_code
    return ExecuteResponse(output, exit_code, result.truncated)
