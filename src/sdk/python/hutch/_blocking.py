"""How the blocking client waits. _asyncio.py has the same names."""

from __future__ import annotations

import socket
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from typing import IO, TypeAlias, TypeVar

from ._wire import CHUNK_BYTES

T = TypeVar("T")
Source: TypeAlias = str | bytes | IO[bytes] | Iterable[bytes]
Port: TypeAlias = socket.socket
Lock = threading.Lock
sleep = time.sleep


class Background:
    def __init__(self, work: Callable[[], None]) -> None:
        threading.Thread(target=work, name="hutch", daemon=True).start()

    def abandon(self) -> None:
        """A thread cannot be stopped. It ends when it finds its connection closed."""


def connect(sock: socket.socket, address: str) -> None:
    sock.setblocking(True)
    sock.connect(address)


def send(sock: socket.socket, data: bytes) -> None:
    sock.sendall(data)


def receive(sock: socket.socket, size: int) -> bytes:
    return sock.recv(size)


def as_port(sock: socket.socket) -> Port:
    return sock


def offload(work: Callable[[], T]) -> T:
    return work()


def start_for_property(start: Callable[[], T]) -> T:
    return start()


def pieces(source: IO[bytes] | Iterable[bytes]) -> Iterator[bytes]:
    if hasattr(source, "read"):
        while piece := source.read(CHUNK_BYTES):
            yield piece
    else:
        yield from source
