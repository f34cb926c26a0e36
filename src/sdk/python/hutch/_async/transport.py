"""HTTP on the daemon's socket. Connections are reused, and any number of requests may be open."""

from __future__ import annotations

import contextlib
import json
import os
import select
import socket
import time
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any, TypedDict

import h11
from typing_extensions import Unpack

from .. import _asyncio as runtime
from .. import _location, errors
from .._wire import CHUNK_BYTES, Json, as_bytes, encode_json, encode_query

_MOST_IDLE = 16
# Well short of when the daemon closes an idle connection, so that no request races with that.
_LONGEST_IDLE_S = 60


class Request(TypedDict, total=False):
    """What is None is left out."""

    query: Mapping[str, object]
    fields: Mapping[str, object]
    body: runtime.Source
    headers: Mapping[str, str | None]


class AsyncConnection:
    def __init__(self) -> None:
        self.socket = socket.socket(socket.AF_UNIX)
        self.parser = h11.Connection(h11.CLIENT)
        self._process = os.getpid()
        self._used_at = time.monotonic()
        self._waiting = False
        self._interrupted = False

    def __del__(self) -> None:
        if hasattr(self, "socket"):
            self.socket.close()

    def close(self) -> None:
        """Also from another thread or task than one that waits on it, which then wakes."""
        self._interrupted = True
        if self._process == os.getpid():
            with contextlib.suppress(OSError):
                self.socket.shutdown(socket.SHUT_RDWR)
        if not self._waiting:
            self.socket.close()

    def is_reusable(self) -> bool:
        hung_up = select.poll()
        hung_up.register(self.socket, select.POLLIN)
        is_fresh = time.monotonic() - self._used_at < _LONGEST_IDLE_S
        return self._process == os.getpid() and is_fresh and not hung_up.poll(0)

    async def send(self, *events: h11.Event) -> bool:
        """False if the daemon has stopped listening. Its reply may say why."""
        data = b"".join(self.parser.send(event) or b"" for event in events)
        try:
            await runtime.send(self.socket, data)
        except OSError:
            return False
        return True

    async def receive(self, at_most: int = CHUNK_BYTES) -> object:
        try:
            while (event := self.parser.next_event()) is h11.NEED_DATA:
                self._waiting = True
                self.parser.receive_data(await runtime.receive(self.socket, at_most))
        except (ConnectionError, h11.RemoteProtocolError) as error:
            raise errors.ConnectionClosedError("the daemon's reply was cut off") from error
        finally:
            self._waiting = False
            self._used_at = time.monotonic()
            if self._interrupted:
                self.socket.close()
        return event


class AsyncResponse:
    """A reply's body. Closing it before its end tells the daemon that the client has left."""

    def __init__(
        self, connection: AsyncConnection, recycle: Callable[[AsyncConnection], None]
    ) -> None:
        self._connection: AsyncConnection | None = connection
        self._recycle = recycle
        self._unread = bytearray()

    def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            connection.close()

    async def read_piece(self) -> bytes:
        """Empty at the end."""
        if not (connection := self._connection):
            return b""
        try:
            event = await connection.receive()
        except BaseException:
            self.close()
            raise
        if isinstance(event, h11.Data):
            return bytes(event.data)
        if self._connection:
            self._connection = None
            self._recycle(connection)
        return b""

    async def read(self) -> bytes:
        pieces = []
        while piece := await self.read_piece():
            pieces.append(piece)
        return b"".join(pieces)

    async def read_event(self) -> Json:
        """The next line of a stream. The caller stops at the final one."""
        searched = 0
        while (end := self._unread.find(b"\n", searched)) < 0:
            searched = len(self._unread)
            if not (piece := await self.read_piece()):
                raise errors.ConnectionClosedError("the stream ended without its final event")
            self._unread += piece
        event: Json = _parse(self._unread[:end])
        del self._unread[: end + 1]
        if event["type"] == "error":
            self.close()
            raise errors.from_reply(event)
        return event


def _parse(text: bytes | bytearray) -> Any:
    try:
        return json.loads(text)
    except ValueError as error:
        raise errors.InternalError(f"the reply is not JSON: {bytes(text[:200])!r}") from error


async def read_json(response: AsyncResponse) -> Any:
    text = await response.read()
    return _parse(text) if text else None


class AsyncTransport:
    def __init__(
        self, socket_path: str | os.PathLike[str] | None = None, owner: str | None = None
    ) -> None:
        self.location = _location.find(socket_path)
        self._owner = owner or os.environ.get("HUTCH_OWNER") or None
        self._idle: deque[AsyncConnection] = deque(maxlen=_MOST_IDLE)
        # A daemon that was there once has been stopped by someone, and stays stopped.
        self._may_start = self.location.kind == "own"

    def close(self) -> None:
        self._idle.clear()

    async def call(self, method: str, route: str, **request: Unpack[Request]) -> Any:
        return await read_json(await self.open(method, route, **request))

    async def open(self, method: str, route: str, **request: Unpack[Request]) -> AsyncResponse:
        """Returns once the reply has begun, and raises if it is a failure."""
        return AsyncResponse(await self._exchange(method, route, request), self._recycle)

    async def upgrade(self, route: str) -> runtime.Port:
        request = Request(headers={"Connection": "Upgrade", "Upgrade": "tcp"})
        # What follows the reply's head is the caller's, so not a byte of it may be read here.
        connection = await self._exchange("GET", route, request, read_size=1)
        taken = socket.socket(fileno=connection.socket.detach())
        return await runtime.as_port(taken)

    async def _exchange(
        self, method: str, route: str, request: Request, read_size: int = CHUNK_BYTES
    ) -> AsyncConnection:
        connection = self._take_idle() or await self._connect()
        try:
            await self._send(connection, method, route, request)
            head = await connection.receive(read_size)
            if not isinstance(head, (h11.Response, h11.InformationalResponse)):
                raise errors.ConnectionClosedError("the daemon left without a reply")
        except BaseException:
            connection.close()
            raise
        if head.status_code >= 400:
            raise errors.from_reply(await read_json(AsyncResponse(connection, self._recycle)))
        return connection

    async def _send(
        self, connection: AsyncConnection, method: str, route: str, request: Request
    ) -> None:
        def head(framing: str, value: str) -> h11.Request:
            headers = {"Host": "hutch", "Hutch-Owner": self._owner, framing: value}
            headers.update(request.get("headers", {}))
            given = [(k.encode(), text.encode()) for k, text in headers.items() if text is not None]
            target = route + encode_query(request.get("query", {}))
            try:
                return h11.Request(method=method, target=target, headers=given)
            except h11.LocalProtocolError as error:
                raise errors.InvalidRequestError(f"the request cannot be sent: {error}") from None

        body = encode_json(request["fields"]) if "fields" in request else request.get("body", b"")
        if isinstance(body, (str, bytes, bytearray, memoryview)):
            data = as_bytes(body)
            start = head("Content-Length", str(len(data)))
            await connection.send(start, h11.Data(data=data), h11.EndOfMessage())
        elif await connection.send(head("Transfer-Encoding", "chunked")):
            async for piece in runtime.pieces(body):
                if piece and not await connection.send(h11.Data(data=as_bytes(piece))):
                    return
            await connection.send(h11.EndOfMessage())

    def _take_idle(self) -> AsyncConnection | None:
        with contextlib.suppress(IndexError):
            while not (connection := self._idle.pop()).is_reusable():
                connection.close()
            return connection
        return None

    def _recycle(self, connection: AsyncConnection) -> None:
        if connection.parser.states == {h11.CLIENT: h11.DONE, h11.SERVER: h11.DONE}:
            connection.parser.start_next_cycle()
            self._idle.append(connection)
        else:
            connection.close()

    async def _connect(self) -> AsyncConnection:
        connection = await self._try_to_connect()
        if not connection and self._may_start:
            await runtime.offload(self.location.start_daemon)
            connection = await self._try_to_connect()
        if not connection:
            raise self.location.absence()
        self._may_start = False
        return connection

    async def _try_to_connect(self) -> AsyncConnection | None:
        connection = AsyncConnection()
        try:
            with self.location.address() as address:
                await runtime.connect(connection.socket, address)
        except (FileNotFoundError, ConnectionRefusedError):
            return None
        except OSError as error:
            denied = isinstance(error, PermissionError)
            kind = errors.PermissionDeniedError if denied else errors.UnavailableError
            raise kind(f"connecting to {self.location.path}: {error.strerror or error}") from None
        return connection
