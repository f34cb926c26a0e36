"""The example in docs/desktop. Its packages are installed natively, in place of its RUN."""

import re
import shlex
import socket
import struct
import zlib

import pytest
from support import REPOSITORY, wait_until
from support.debian import debian_image
from support.oci import entry

EXAMPLE = REPOSITORY / "docs/desktop"
COLOUR = bytes.fromhex("2a9d8f")
PAGE = f"""<title>Hutch</title><body bgcolor="#{COLOUR.hex()}">
<h1>A browser in a sandbox</h1><p>This page came through the gateway.</p></body>"""


def settings(instruction):
    lines = re.findall(f"^{instruction} (.*)", (EXAMPLE / "Dockerfile").read_text(), re.MULTILINE)
    return dict(word.split("=", 1) for word in shlex.split(" ".join(lines)))


def screenshot(port):
    """Returns the width, and the pixels as RGB. The protocol is RFC 6143's."""
    with socket.create_connection(("127.0.0.1", port)) as link, link.makefile("rb") as reply:
        link.sendall(reply.read(12))
        assert 1 in reply.read(reply.read(1)[0]), "the server wants a password"
        link.sendall(b"\1")
        assert reply.read(4) == bytes(4)
        link.sendall(b"\1")
        width, height, _, name_length = struct.unpack(">HH16sI", reply.read(24))
        reply.read(name_length)
        link.sendall(struct.pack(">B3xBBBBHHHBBB3x", 0, 32, 24, 0, 1, 255, 255, 255, 0, 8, 16))
        link.sendall(struct.pack(">BBHHHH", 3, 0, 0, 0, width, height))
        pixels = bytearray(4 * width * height)
        for _ in range(struct.unpack(">2xH", reply.read(4))[0]):
            x, y, across, down, _ = struct.unpack(">HHHHi", reply.read(12))
            for start in range(4 * (y * width + x), 4 * (y + down) * width, 4 * width):
                pixels[start : start + 4 * across] = reply.read(4 * across)
    del pixels[3::4]
    return width, bytes(pixels)


def png(width, pixels):
    def chunk(content):
        return struct.pack(f">I{len(content)}sI", len(content) - 4, content, zlib.crc32(content))

    rows = [b"\0" + pixels[at : at + 3 * width] for at in range(0, len(pixels), 3 * width)]
    head = b"IHDR" + struct.pack(">II5B", width, len(rows), 8, 2, 0, 0, 0)
    chunks = head, b"IDAT" + zlib.compress(b"".join(rows)), b"IEND"
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, chunks))


@pytest.mark.long
def test_a_browser_is_up_at_once_and_is_seen_through_a_forwarded_port(
    api, hutch, make_sandbox, sites, tmp_path
):
    args = settings("ARG")
    image = debian_image(
        " ".join(args.values()).split(),
        entry("usr/local/bin/desktop", (EXAMPLE / "desktop.sh").read_bytes(), mode=0o755),
        env=[f"{name}={args.get(name, value)}" for name, value in settings("ENV").items()],
        Labels=settings("LABEL"),
    )
    api.post("/v1/images/import", image.archive(), name="desktop")
    sites.files["/"] = PAGE.encode()
    sandbox = make_sandbox(image="desktop", network={"allow": ["www.site.test:80"]})
    sandbox.run("xdotool getactivewindow")

    with hutch.start("forward", sandbox.id, "0:5900") as forward:
        try:
            port = int(forward.stdout.readline().rpartition(":")[2])
            sandbox.run("xdotool mousemove 500 20 click 1 key ctrl+a type http://www.site.test/")
            sandbox.run("xdotool key Return")

            def shows_the_page():
                sandbox.run("sleep 5")
                width, pixels = screenshot(port)
                (tmp_path / "screenshot.png").write_bytes(png(width, pixels))
                return pixels.count(COLOUR) > len(pixels) / 3 / 2

            wait_until(shows_the_page, f"the page to fill half of {tmp_path}/screenshot.png", 150)
        finally:
            forward.kill()
    assert "NetSurf" in sites.requests[0]["user-agent"]
