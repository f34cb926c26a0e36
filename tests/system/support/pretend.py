"""A stand-in for the daemon that runs no guest: to give a client many jobs, or bad luck."""

import contextlib
import itertools
import json
import os
import socketserver
import subprocess
import threading

from .build import BUILD

EXIT = {"type": "exit", "exit_code": 0, "signal": None, "timed_out": False, "duration_ms": 1}


class Refusal(Exception):
    """Takes a status and an error code."""


class Handler(socketserver.StreamRequestHandler):
    def handle(self):
        with contextlib.suppress(ConnectionError):
            while line := self.rfile.readline():
                method, path, _ = line.decode().split()
                size = 0
                while header := self.rfile.readline().strip().lower():
                    if header.startswith(b"content-length:"):
                        size = int(header.partition(b":")[2])
                body = json.loads(self.rfile.read(size) or "{}")
                while "/files?" in path and self.rfile.readline() != b"\r\n":
                    pass  # the chunks of an upload, which has no blank line
                if path == "/v1/leases":
                    self.reply(200, [{"type": "lease", "id": "0" * 20}], missing=1)
                    return self.rfile.read()
                try:
                    self.reply(200, self.server.answer(method, path.split("/")[2:], body))
                except Refusal as refusal:
                    status, code = refusal.args
                    self.reply(status, [{"error": {"code": code, "message": f"pretend {code}"}}])

    def reply(self, status, lines, missing=0):
        raw = isinstance(lines, bytes)
        text = lines if raw else "".join(json.dumps(line) + "\n" for line in lines).encode()
        head = f"HTTP/1.1 {status} X\r\nContent-Length: {len(text) + missing}\r\n\r\n"
        self.wfile.write(head.encode() + text)


class PretendDaemon(socketserver.ThreadingUnixStreamServer):
    """
    A test may set `room` for forks, and replace `on_exec`, which gives a command's events, and
    `on_path`, which answers for files and archives.
    """

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, folder):
        super().__init__(str(folder / "pretend.sock"), Handler)
        self.folder = folder
        self.numbers = itertools.count()
        self.lock = threading.Lock()
        self.alive = set()
        self.room = 1000
        self.refusals = 0
        self.on_exec = lambda request: [EXIT]
        self.on_path = lambda: [{}]
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()

    def make(self):
        with self.lock:
            if len(self.alive) > self.room:
                self.refusals += 1
                raise Refusal(429, "no_capacity")
            name = f"{next(self.numbers):020}"
            self.alive.add(name)
        return {"id": name, "cpus": 1, "memory_mib": 512}

    def answer(self, method, parts, body):
        if parts == ["info"]:
            return [{"capacity": {"cpus": 2, "available_memory_mib": 8192}}]
        if parts == ["sandboxes"]:
            return [self.make()]
        if parts[-1] == "fork":
            return [{"sandboxes": [self.make()]}]
        if parts[-1] == "exec":
            return self.on_exec(body)
        if "?path=" in parts[-1]:
            return self.on_path()
        if method == "DELETE":
            self.alive.remove(parts[-1])
        return [{}]

    def start(self, *arguments, **options):
        """subprocess.Popen() of the command line, in the daemon's folder."""
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(
            [BUILD / "bin/hutch", *map(str, arguments)],
            env={**os.environ, "HUTCH_SOCKET": self.server_address},
            cwd=self.folder,
            text=True,
            **{**pipes, **options},
        )
