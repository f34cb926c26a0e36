"""Replies that are read as they arrive."""

from __future__ import annotations

from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from typing import Generic, TypeVar

from typing_extensions import Self

from .._wire import Json
from ..errors import HutchError
from .transport import AsyncResponse

T = TypeVar("T")
Opener = Callable[[], Awaitable[AsyncResponse]]


class AsyncStream(Generic[T]):
    """
    An iterator, whose request is sent when it is entered or first read.

    Closing it, leaving its `with` block or dropping it ends the request.
    """

    def __init__(self, opener: Opener) -> None:
        self._opener = opener
        self._response: AsyncResponse | None = None
        self._ready: deque[T] = deque()
        self._ended = False

    def close(self) -> None:
        """May be called while another thread or task is reading, which then sees the end."""
        self._ended = True
        self._ready.clear()
        if self._response:
            self._response.close()

    def __del__(self) -> None:
        if self._response:
            self._response.close()

    async def __aenter__(self) -> Self:
        await self._open()
        return self

    async def __aexit__(self, *exception: object) -> None:
        self.close()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> T:
        try:
            while not self._ready and not self._ended:
                self._ready.extend(await self._read(await self._open()))
        except BaseException as error:
            was_closed = self._ended
            self.close()
            if not (was_closed and isinstance(error, (HutchError, OSError))):
                raise
        if not self._ready:
            raise StopAsyncIteration
        return self._ready.popleft()

    async def _open(self) -> AsyncResponse:
        if not self._response:
            self._response = await self._opener()
            if self._ended:
                self._response.close()
            await self._begin(self._response)
        return self._response

    async def _begin(self, response: AsyncResponse) -> None:
        """Reads what comes before the first item."""

    async def _read(self, response: AsyncResponse) -> Iterable[T]:
        """Reads some more items, and sets `_ended` with the last."""
        raise NotImplementedError


class AsyncByteStream(AsyncStream[bytes]):
    async def _read(self, response: AsyncResponse) -> Iterable[bytes]:
        if piece := await response.read_piece():
            return [piece]
        self._ended = True
        return []


class AsyncEventStream(AsyncStream[T]):
    """JSON lines up to one of the type `final`. `convert` gives the items for each of them."""

    def __init__(self, opener: Opener, final: str, convert: Callable[[Json], Iterable[T]]) -> None:
        super().__init__(opener)
        self._final = final
        self._convert = convert

    async def _read(self, response: AsyncResponse) -> Iterable[T]:
        event = await response.read_event()
        if event["type"] == self._final:
            await response.read()
            self._ended = True
        return self._convert(event)
