"""The part of the API that is below one sandbox."""

from __future__ import annotations

from typing import Any

from typing_extensions import Unpack

from .. import _asyncio as runtime
from .._wire import Json, decode
from ..errors import warn_of_emulation
from ..models import SandboxInfo
from .transport import AsyncResponse, AsyncTransport, Request, read_json


class AsyncRoute:
    """It makes the sandbox, from `fields`, when that is first needed."""

    def __init__(self, transport: AsyncTransport, fields: Json) -> None:
        self.transport = transport
        self._fields = fields
        self.info: SandboxInfo | None = None
        self._making = runtime.Lock()

    def note(self, described: Json) -> SandboxInfo:
        self.info = decode(SandboxInfo, described)
        if self.info.isolation == "emulated":
            warn_of_emulation()
        return self.info

    async def make(
        self, idempotency_key: str | None = None, lease: str | None = None
    ) -> SandboxInfo:
        if self.info:
            return self.info
        request = Request(
            fields={"lease": lease} | self._fields, headers={"Idempotency-Key": idempotency_key}
        )
        async with self._making:
            return self.info or self.note(
                await self.transport.call("POST", "/v1/sandboxes", **request)
            )

    async def path(self, below: str = "") -> str:
        return f"/v1/sandboxes/{(await self.make()).id}{below}"

    async def open(self, method: str, below: str, **request: Unpack[Request]) -> AsyncResponse:
        return await self.transport.open(method, await self.path(below), **request)

    async def call(self, method: str, below: str, **request: Unpack[Request]) -> Any:
        return await read_json(await self.open(method, below, **request))
