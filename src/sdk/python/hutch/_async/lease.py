"""What ties sandboxes to a `with` block, so that they end even if this process is killed."""

from __future__ import annotations

import contextlib

from .. import _asyncio as runtime
from ..errors import HutchError
from .transport import AsyncResponse, AsyncTransport

_RETRY_S = 0.2


class AsyncLease:
    """An open request, which is made again if the daemon restarts."""

    def __init__(self, transport: AsyncTransport, id: str, held: AsyncResponse) -> None:
        self.id = id
        self.released = False
        self._transport = transport
        self._held = held
        self._keeper = runtime.Background(self._keep)

    @classmethod
    async def take(cls, transport: AsyncTransport) -> AsyncLease:
        held = await transport.open("POST", "/v1/leases")
        return cls(transport, (await held.read_event())["id"], held)

    def release(self) -> None:
        self.released = True
        self._held.close()
        self._keeper.abandon()

    async def _keep(self) -> None:
        while not self.released:
            with contextlib.suppress(HutchError, OSError):
                await self._held.read()
            await runtime.sleep(_RETRY_S)
            if not self.released:
                with contextlib.suppress(HutchError, OSError):
                    fields = {"id": self.id}
                    self._held = await self._transport.open("POST", "/v1/leases", fields=fields)
        self._held.close()


class AsyncBlock:
    """The sandboxes of one `with` block. One that is inside another shares its lease."""

    def __init__(self, transport: AsyncTransport, lease: AsyncLease, owns_lease: bool) -> None:
        self.lease = lease
        self.members: set[str] = set()
        self._transport = transport
        self._owns_lease = owns_lease

    async def end(self) -> None:
        """The lease alone would remove them too, but only some time after this returned."""
        try:
            while self.members:
                with contextlib.suppress(HutchError):
                    await self._transport.call("DELETE", f"/v1/sandboxes/{self.members.pop()}")
        finally:
            if self._owns_lease:
                self.lease.release()
