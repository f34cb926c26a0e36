"""Reaching a guest's TCP ports, with no network granted to it."""

import base64
import hashlib
import random
import socket
from concurrent.futures import ThreadPoolExecutor

UPGRADE = {"Connection": "Upgrade", "Upgrade": "tcp"}
WEBSOCKET_GUID = b"258EAFA5-E914-47DA-95CA-C5AB0DC85B11"  # RFC 6455, section 1.3
ECHO, HALF_CLOSE, WEBSOCKET = 7001, 7002, 7003

SERVERS = f"""
import _sha1, _socket, _thread, binascii, io

def echo(peer, reader):
    while data := peer.recv(65536):
        peer.sendall(data)
    peer.sendall(b"after your end")

def half_close(peer, reader):
    peer.sendall(b"my last words")
    peer.shutdown(_socket.SHUT_WR)
    print(reader.read().decode(), flush=True)

def websocket(peer, reader):
    key = [line for line in iter(reader.readline, b"\\r\\n") if b"-Key:" in line][0].split()[1]
    accept = binascii.b2a_base64(_sha1.sha1(key + {WEBSOCKET_GUID!r}).digest(), newline=False)
    peer.sendall(b"HTTP/1.1 101 Switching Protocols\\r\\n")
    peer.sendall(b"Sec-WebSocket-Accept: %s\\r\\n\\r\\n" % accept)
    while head := reader.read(6):
        text = bytes(byte ^ head[2 + at % 4] for at, byte in enumerate(reader.read(head[1] & 127)))
        peer.sendall(bytes([head[0], len(text)]) + text.upper())

def serve(listener, handle):
    while True:
        peer = _socket.socket(fileno=listener._accept()[0])
        handle(peer, io.open(peer.fileno(), "rb", closefd=False))
        peer.close()

for port, handle in [({ECHO}, echo), ({HALF_CLOSE}, half_close), ({WEBSOCKET}, websocket)]:
    listener = _socket.socket()
    listener.bind(("127.0.0.1", port))
    listener.listen()
    _thread.start_new_thread(serve, (listener, handle))
print("listening", flush=True)
input()
"""


def start_servers(sandbox):
    """Returns the stream of their output, once they listen."""
    body = {"argv": ["python3", "-Sc", SERVERS], "stream": True, "open_stdin": True}
    events = sandbox.api.stream("POST", f"{sandbox.url}/exec", body)
    assert next(events)["type"] == "started"
    assert next(events)["data"] == "listening\n"
    return events


def read_head(connection):
    head = b""
    while not head.endswith(b"\r\n\r\n"):
        byte = connection.recv(1)
        assert byte, f"the connection ended after {head!r}"
        head += byte
    return head


def read_to_end(connection):
    return b"".join(iter(lambda: connection.recv(1 << 16), b""))


def dial(sandbox, port, sent_ahead=b""):
    connection = sandbox.api.connect()
    headers = "".join(f"{name}: {value}\r\n" for name, value in UPGRADE.items())
    request = f"GET {sandbox.url}/ports/{port} HTTP/1.1\r\n{headers}\r\n"
    connection.sendall(request.encode() + sent_ahead)
    assert read_head(connection).startswith(b"HTTP/1.1 101 ")
    return connection


def test_bytes_pass_both_ways_and_either_side_may_half_close(sandbox):
    data = random.Random(1).randbytes(3 << 20)
    with start_servers(sandbox) as output:
        with dial(sandbox, ECHO, b"early") as connection, ThreadPoolExecutor() as threads:
            echoed = threads.submit(read_to_end, connection)
            connection.sendall(data)
            connection.shutdown(socket.SHUT_WR)
            assert echoed.result() == b"early" + data + b"after your end"

        with dial(sandbox, HALF_CLOSE) as connection:
            assert read_to_end(connection) == b"my last words"
            connection.sendall(b"still heard")
        assert next(output)["data"] == "still heard\n"


def test_a_websocket_works_and_ends_with_its_sandbox(sandbox):
    key = base64.b64encode(bytes(range(16)))
    mask = b"\x01\x02\x03\x04"
    with start_servers(sandbox), dial(sandbox, WEBSOCKET) as connection:
        connection.sendall(
            b"GET / HTTP/1.1\r\nHost: localhost\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n"
            b"Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: %s\r\n\r\n" % key
        )
        accept = base64.b64encode(hashlib.sha1(key + WEBSOCKET_GUID).digest())
        assert accept in read_head(connection)
        with connection.makefile("rb") as replies:
            for text in [b"hello", b"again"]:
                masked = bytes(byte ^ mask[at % 4] for at, byte in enumerate(text))
                connection.sendall(bytes([0x81, 0x80 | len(text)]) + mask + masked)
                assert replies.read(2 + len(text)) == bytes([0x81, len(text)]) + text.upper()
            sandbox.remove()
            assert replies.read() == b""


def test_a_closed_port_and_a_missing_upgrade_are_explained(api, sandbox):
    closed = api.fails("GET", f"{sandbox.url}/ports/7000", headers=UPGRADE)
    assert closed.status == 409
    assert "7000" in closed.message
    assert "Upgrade: tcp" in api.fails("GET", f"{sandbox.url}/ports/7000").message
