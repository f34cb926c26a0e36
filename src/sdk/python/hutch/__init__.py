"""
The client of Hutch, which runs code in microVMs that can be checkpointed, forked and rolled back.

    with Sandbox() as box:
        print(box.exec("uname -r").stdout)

AsyncSandbox and AsyncClient are the same for asyncio. `hutch.models` has every type of reply.
"""

from ._async.client import AsyncClient
from ._async.files import AsyncFiles
from ._async.processes import AsyncCodeStream, AsyncExecStream, AsyncProcess
from ._async.sandbox import AsyncForks, AsyncSandbox
from ._async.streams import AsyncStream
from ._sync.client import Client
from ._sync.files import Files
from ._sync.processes import CodeStream, ExecStream, Process
from ._sync.sandbox import Forks, Sandbox
from ._sync.streams import Stream
from .errors import (
    AlreadyExistsError,
    CommandError,
    ConflictError,
    ConnectionClosedError,
    CorruptError,
    DiskFullError,
    EmulationWarning,
    HutchError,
    IncompatibleError,
    InternalError,
    InvalidRequestError,
    NoCapacityError,
    NotFoundError,
    PermissionDeniedError,
    RequestCancelledError,
    RequestTimeoutError,
    SandboxCrashedError,
    TooLargeError,
    UnavailableError,
)
from .models import (
    CellError,
    CellValue,
    Checkpoint,
    CodeResult,
    Diff,
    Event,
    ExecResult,
    Exit,
    FileInfo,
    Image,
    Output,
    ProcessInfo,
    SandboxInfo,
    Terminal,
)

__version__ = "0.1.0"

__all__ = [
    "AlreadyExistsError",
    "AsyncClient",
    "AsyncCodeStream",
    "AsyncExecStream",
    "AsyncFiles",
    "AsyncForks",
    "AsyncProcess",
    "AsyncSandbox",
    "AsyncStream",
    "CellError",
    "CellValue",
    "Checkpoint",
    "Client",
    "CodeResult",
    "CodeStream",
    "CommandError",
    "ConflictError",
    "ConnectionClosedError",
    "CorruptError",
    "Diff",
    "DiskFullError",
    "EmulationWarning",
    "Event",
    "ExecResult",
    "ExecStream",
    "Exit",
    "FileInfo",
    "Files",
    "Forks",
    "HutchError",
    "Image",
    "IncompatibleError",
    "InternalError",
    "InvalidRequestError",
    "NoCapacityError",
    "NotFoundError",
    "Output",
    "PermissionDeniedError",
    "Process",
    "ProcessInfo",
    "RequestCancelledError",
    "RequestTimeoutError",
    "Sandbox",
    "SandboxCrashedError",
    "SandboxInfo",
    "Stream",
    "Terminal",
    "TooLargeError",
    "UnavailableError",
]
