"""How the asyncio client waits. _blocking.py has the same names."""

from __future__ import annotations

import asyncio
import socket
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Coroutine, Iterable
from typing import IO, TypeAlias, TypeVar

from ._wire import CHUNK_BYTES

T = TypeVar("T")
Source: TypeAlias = str | bytes | IO[bytes] | Iterable[bytes] | AsyncIterable[bytes]
Port: TypeAlias = tuple[asyncio.StreamReader, asyncio.StreamWriter]
Lock = asyncio.Lock
sleep = asyncio.sleep

_BACKLOG_PAUSE_S = 0.01


class Background:
    def __init__(self, work: Callable[[], Coroutine[None, None, None]]) -> None:
        self._task = asyncio.create_task(work())

    def abandon(self) -> None:
        self._task.cancel()


async def connect(sock: socket.socket, address: str) -> None:
    """A Unix socket connects at once or not at all; asyncio takes a full backlog for success."""
    sock.setblocking(False)
    while True:
        try:
            return sock.connect(address)
        except BlockingIOError:
            await sleep(_BACKLOG_PAUSE_S)


async def send(sock: socket.socket, data: bytes) -> None:
    await asyncio.get_running_loop().sock_sendall(sock, data)


async def receive(sock: socket.socket, size: int) -> bytes:
    # sock_recv does not yield while there is data, so a talkative guest would hold the loop.
    await sleep(0)
    return await asyncio.get_running_loop().sock_recv(sock, size)


async def as_port(sock: socket.socket) -> Port:
    return await asyncio.open_unix_connection(sock=sock)


async def offload(work: Callable[[], T]) -> T:
    return await asyncio.to_thread(work)


def start_for_property(start: Callable[[], Awaitable[T]]) -> T:
    raise RuntimeError(
        'the sandbox has not been made yet; use "async with AsyncSandbox()" or '
        '"await AsyncSandbox.create()"'
    )


async def pieces(
    source: IO[bytes] | Iterable[bytes] | AsyncIterable[bytes],
) -> AsyncIterator[bytes]:
    if isinstance(source, AsyncIterable):
        async for piece in source:
            yield piece
    elif hasattr(source, "read"):
        while piece := await asyncio.to_thread(source.read, CHUNK_BYTES):
            yield piece
    else:
        for piece in source:
            yield piece
