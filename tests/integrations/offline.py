"""A fixture that keeps a framework from reaching anything but Unix sockets."""

import socket

import pytest


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    attempts = []

    def refuse(where, *_, **__):
        attempts.append(where)
        raise OSError(f"this test may not reach {where}")

    def guarded(connect):
        return lambda sock, to: connect(sock, to) if sock.family == socket.AF_UNIX else refuse(to)

    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    for name in "connect", "connect_ex":
        monkeypatch.setattr(socket.socket, name, guarded(getattr(socket.socket, name)))
    yield
    assert not attempts
