"""What the system tests share. conftest.py turns these parts into fixtures."""

from .api import Api, ApiError, Response, Stream
from .build import BUILD, REPOSITORY
from .cli import Hutch
from .daemon import Daemon
from .host import Host
from .sandbox import Sandbox
from .scenario import count, wait_until

__all__ = [
    "BUILD",
    "REPOSITORY",
    "Api",
    "ApiError",
    "Daemon",
    "Host",
    "Hutch",
    "Response",
    "Sandbox",
    "Stream",
    "count",
    "wait_until",
]
