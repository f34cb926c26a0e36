"""Packing local trees, and unpacking those of a guest, whose tar is hostile."""

from __future__ import annotations

import contextlib
import os
import secrets
import shutil
import tarfile
from collections.abc import Iterator
from typing import IO

from .errors import InvalidRequestError

_FOLDER = os.O_RDONLY | os.O_DIRECTORY
_PERMISSIONS = 0o777


def pack(folder: str | os.PathLike[str], into: IO[bytes]) -> None:
    """Writes a folder's contents as root's, and rewinds `into`."""

    def as_root(member: tarfile.TarInfo) -> tarfile.TarInfo:
        member.uid = member.gid = 0
        member.uname = member.gname = ""
        return member

    with tarfile.open(fileobj=into, mode="w") as archive:
        for name in sorted(os.listdir(folder)):
            archive.add(os.path.join(folder, name), name, filter=as_root)
    into.seek(0)


def _steps(name: str) -> list[str]:
    steps = [step for step in name.split("/") if step not in ("", ".")]
    if name.startswith("/") or ".." in steps:
        raise InvalidRequestError(f"the sandbox's archive leaves the folder, with {name!r}")
    return steps


@contextlib.contextmanager
def _descend(root: int, steps: list[str]) -> Iterator[int]:
    """Opens a folder below `root`, making what is missing and following no link."""
    fd = os.dup(root)
    try:
        for step in steps:
            with contextlib.suppress(FileExistsError):
                os.mkdir(step, dir_fd=fd)
            try:
                below = os.open(step, _FOLDER | os.O_NOFOLLOW, dir_fd=fd)
            except NotADirectoryError:
                path = "/".join(steps)
                raise InvalidRequestError(f"{path!r} leads through a link or a file") from None
            os.close(fd)
            fd = below
        yield fd
    finally:
        os.close(fd)


@contextlib.contextmanager
def _draft(folder: int, name: str) -> Iterator[str]:
    """A name to make something under, which then replaces `name` without opening it."""
    draft = f".hutch-{secrets.token_hex(8)}"
    try:
        yield draft
        os.rename(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(draft, dir_fd=folder)


def _write(content: IO[bytes], mode: int, folder: int, name: str) -> None:
    flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
    with open(os.open(name, flags, mode & _PERMISSIONS, dir_fd=folder), "wb") as file:
        shutil.copyfileobj(content, file)


def _place(archive: tarfile.TarFile, member: tarfile.TarInfo, root: int) -> None:
    steps = _steps(member.name)
    if member.issparse():
        # The agent writes none, and a few bytes of one could fill the disk.
        raise InvalidRequestError(f"the sandbox's archive has a sparse file, {member.name!r}")
    if member.isdir():
        with _descend(root, steps):
            return
    if not steps or not (member.isreg() or member.issym() or member.islnk()):
        return
    with _descend(root, steps[:-1]) as folder, _draft(folder, steps[-1]) as draft:
        if member.issym():
            os.symlink(member.linkname, draft, dir_fd=folder)
        elif member.islnk():
            *above, name = _steps(member.linkname) or ["."]
            with _descend(root, above) as source:
                os.link(name, draft, src_dir_fd=source, dst_dir_fd=folder, follow_symlinks=False)
        elif content := archive.extractfile(member):
            _write(content, member.mode, folder, draft)


@contextlib.contextmanager
def _made_folder(path: str | os.PathLike[str]) -> Iterator[int]:
    os.makedirs(path, exist_ok=True)
    fd = os.open(path, _FOLDER)
    try:
        yield fd
    finally:
        os.close(fd)


def unpack(tar: IO[bytes], folder: str | os.PathLike[str]) -> None:
    """Makes only folders, files and links, all inside `folder` and without set-id bits."""
    try:
        with _made_folder(folder) as root, tarfile.open(fileobj=tar, mode="r:") as archive:
            for member in archive:
                _place(archive, member, root)
    except tarfile.TarError as error:
        raise InvalidRequestError(f"the sandbox's archive is damaged: {error}") from error


def save(content: IO[bytes], path: str | os.PathLike[str], mode: int = 0o666) -> None:
    """Replaces one file whole."""
    above, name = os.path.split(os.path.abspath(path))
    with _made_folder(above) as folder, _draft(folder, name) as draft:
        _write(content, mode, folder, draft)
