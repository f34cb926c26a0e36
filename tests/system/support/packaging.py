"""Runs the Makefile's targets that install and pack the build under test."""

import os
import subprocess

from .build import BUILD, REPOSITORY


def make(target, status=0, **variables):
    __tracebackhide__ = True
    build = BUILD.relative_to(REPOSITORY) if BUILD.is_relative_to(REPOSITORY) else BUILD
    settings = [f"{name}={value}" for name, value in {"BUILD": build, **variables}.items()]
    outer = ("MAKEFLAGS", "MAKELEVEL", "PREFIX", "DESTDIR")
    result = subprocess.run(
        ["make", target, *settings],
        cwd=REPOSITORY,
        env={name: value for name, value in os.environ.items() if name not in outer},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert result.returncode == status, result
    return result
