"""Clients that are other users. They need root, and no accounts."""

import concurrent.futures
import ctypes
import os
import shutil

from .api import Api, connect
from .cli import Hutch
from .sandbox import Sandbox

SYS_SETGROUPS, SYS_SETRESUID, SYS_SETRESGID = 116, 117, 119


def become(uid, groups):
    """For this thread alone, which the C library's own functions cannot do."""
    syscall = ctypes.CDLL(None, use_errno=True).syscall
    listed = (ctypes.c_uint * len(groups))(*groups)
    for call in (
        (SYS_SETGROUPS, len(groups), listed),
        (SYS_SETRESGID, uid, uid, uid),
        (SYS_SETRESUID, uid, uid, uid),
    ):
        if syscall(*call) != 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


class User(Api):
    """The API and the command line as one user has them. Its own group has its number."""

    def __init__(self, daemon, uid, groups=(), acts_for=None):
        super().__init__(daemon.socket)
        self.daemon, self.uid, self.groups, self.acts_for = daemon, uid, list(groups), acts_for
        self.owner = f"user:{uid}"

    def acting_for(self, owner):
        return User(self.daemon, self.uid, self.groups, owner)

    def connect(self):
        def connect_as_user():
            become(self.uid, self.groups)
            return connect(self.socket_path)

        with concurrent.futures.ThreadPoolExecutor(1) as thread:
            return thread.submit(connect_as_user).result()

    def _send(self, method, target, body=None, /, *, headers=None, **parameters):
        owner = {"Hutch-Owner": self.acts_for} if self.acts_for else {}
        headers = {**owner, **(headers or {})}
        return super()._send(method, target, body, headers=headers, **parameters)

    def create(self, **fields):
        return Sandbox.create(self, **fields)

    def names(self, kind):
        return [item["name"] for item in self.list(kind)]

    def usage(self):
        reply = self.get("/v1/usage")
        return next(each for each in reply["owners"] if each["owner"] == reply["owner"])

    def hutch(self, *arguments, **options):
        """Runs a copy of the program, since the checkout may be closed to other users."""
        hutch = Hutch(self.daemon)
        copy = self.daemon.scratch / "hutch"
        hutch.program = copy if copy.exists() else shutil.copy(hutch.program, copy)
        identity = {"user": self.uid, "group": self.uid, "extra_groups": self.groups}
        return hutch(*arguments, cwd="/", **identity, **options)
