"""A sandbox's files."""

from __future__ import annotations

import builtins
import os
import stat
import tempfile
from collections.abc import Iterable
from typing import IO, Any

from .. import _asyncio as runtime
from .. import _tar
from .._wire import Json, decode
from ..errors import InvalidRequestError, NotFoundError, TooLargeError
from ..models import FileEvent, FileInfo
from ..options import GuestPath, LocalPath
from .route import AsyncRoute
from .streams import AsyncByteStream, AsyncStream
from .transport import AsyncResponse


def _octal(mode: int | None) -> str | None:
    return None if mode is None else f"{mode:04o}"


async def _spool(source: AsyncStream[bytes], file: IO[bytes], max_bytes: int | None) -> None:
    async with source:
        async for piece in source:
            if max_bytes is not None and file.tell() + len(piece) > max_bytes:
                raise TooLargeError(f"the download is larger than max_bytes, {max_bytes}")
            file.write(piece)
    file.seek(0)


class AsyncWatch(AsyncStream[FileEvent]):
    async def _begin(self, response: AsyncResponse) -> None:
        await response.read_event()

    async def _read(self, response: AsyncResponse) -> Iterable[FileEvent]:
        event = await response.read_event()
        if event["type"] != "end":
            return [decode(FileEvent, event)]
        self.close()
        return []


class AsyncFiles:
    """A relative path starts where commands run. Requests act as root, but see `as_user`."""

    def __init__(self, route: AsyncRoute, user: str | None = None) -> None:
        self._route = route
        self._user = user

    def as_user(self, user: str | None) -> AsyncFiles:
        """The same files, with the rights of `USER[:GROUP]`."""
        return AsyncFiles(self._route, user)

    async def read(self, path: GuestPath, *, offset: int = 0, length: int | None = None) -> bytes:
        query = self._query(path, offset=offset, length=length)
        return await (await self._route.open("GET", "/files", query=query)).read()

    async def read_text(self, path: GuestPath, encoding: str = "utf-8") -> str:
        return (await self.read(path)).decode(encoding)

    def read_stream(
        self, path: GuestPath, *, offset: int = 0, length: int | None = None
    ) -> AsyncStream[bytes]:
        query = self._query(path, offset=offset, length=length)
        return AsyncByteStream(lambda: self._route.open("GET", "/files", query=query))

    async def write(
        self,
        path: GuestPath,
        data: runtime.Source,
        *,
        mode: int | None = None,
        owner: str | None = None,
        offset: int | None = None,
        append: bool = False,
    ) -> FileInfo:
        """Makes its parents, and replaces it atomically unless `offset` or `append` is given."""
        query = self._query(path, mode=_octal(mode), owner=owner, offset=offset, append=append)
        return decode(FileInfo, await self._route.call("PUT", "/files", query=query, body=data))

    async def stat(self, path: GuestPath, *, follow: bool = False) -> FileInfo:
        return decode(FileInfo, await self._call("GET", "/stat", path, follow=follow))

    async def exists(self, path: GuestPath) -> bool:
        """Raises if it is the sandbox that does not exist."""
        try:
            await self.stat(path)
        except NotFoundError:
            await self._route.call("GET", "")
            return False
        return True

    async def is_directory(self, path: GuestPath) -> bool:
        """False also for a path that leads nowhere."""
        try:
            return (await self.stat(path, follow=True)).type == "directory"
        except (InvalidRequestError, NotFoundError):
            await self._route.call("GET", "")
            return False

    async def list(self, path: GuestPath = ".", *, depth: int = 1) -> builtins.list[FileInfo]:
        listing = await self._call("GET", "/list", path, depth=depth)
        if listing["truncated"]:
            raise TooLargeError(f"{path!r} has too many entries to list; try a smaller depth")
        return decode(builtins.list[FileInfo], listing["files"])

    async def mkdir(
        self, path: GuestPath, *, mode: int | None = None, owner: str | None = None
    ) -> FileInfo:
        """Makes its parents too. It may exist already."""
        made = await self._call("POST", "/mkdir", path, mode=_octal(mode), owner=owner)
        return decode(FileInfo, made)

    async def change(
        self, path: GuestPath, *, mode: int | None = None, owner: str | None = None
    ) -> FileInfo:
        return decode(FileInfo, await self._call("PATCH", "", path, mode=_octal(mode), owner=owner))

    async def move(self, path: GuestPath, destination: GuestPath) -> FileInfo:
        return decode(FileInfo, await self._call("POST", "/move", path, destination=destination))

    async def remove(self, path: GuestPath, *, recursive: bool = False) -> None:
        await self._call("DELETE", "", path, recursive=recursive)

    def watch(self, path: GuestPath, *, recursive: bool = False) -> AsyncStream[FileEvent]:
        """Once the stream has been entered, no change is missed."""
        query = self._query(path, recursive=recursive)
        return AsyncWatch(lambda: self._route.open("GET", "/files/watch", query=query))

    def read_archive(self, path: GuestPath) -> AsyncStream[bytes]:
        """A tar that the guest writes, so it may hold any names. `download` unpacks safely."""
        return AsyncByteStream(lambda: self._route.open("GET", "/archive", query=self._query(path)))

    async def write_archive(
        self, folder: GuestPath, tar: runtime.Source, *, owner: str | None = None
    ) -> None:
        await self._route.call("PUT", "/archive", query=self._query(folder, owner=owner), body=tar)

    async def upload(self, local: LocalPath, path: GuestPath, *, owner: str | None = None) -> None:
        """Copies a file or a folder in. `path` names the copy; a folder there is merged with."""
        if os.path.isdir(local):
            with tempfile.TemporaryFile() as tar:
                await runtime.offload(lambda: _tar.pack(local, tar))
                await self.write_archive(path, tar, owner=owner)
        else:
            with open(local, "rb") as file:
                mode = stat.S_IMODE(os.fstat(file.fileno()).st_mode)
                await self.write(path, file, mode=mode, owner=owner)

    async def download(
        self, path: GuestPath, local: LocalPath, *, max_bytes: int | None = None
    ) -> None:
        """
        Copies a file or a folder out. `local` names the copy; a folder there is merged with.

        Nothing is written outside it, whatever the guest sends. Symbolic links arrive as they are.
        Nothing is written at all if the file, or the folder's tar, is larger than `max_bytes`.
        """
        found = await self.stat(path, follow=True)
        with tempfile.TemporaryFile() as content:
            if found.type == "directory":
                await _spool(self.read_archive(os.fsencode(path) + b"/."), content, max_bytes)
                await runtime.offload(lambda: _tar.unpack(content, local))
            else:
                await _spool(self.read_stream(path), content, max_bytes)
                await runtime.offload(lambda: _tar.save(content, local, found.mode))

    def _query(self, path: GuestPath, **more: object) -> Json:
        return {"path": path, "user": self._user, **more}

    async def _call(self, method: str, below: str, path: GuestPath, **more: object) -> Any:
        return await self._route.call(method, f"/files{below}", query=self._query(path, **more))
