"""A server on this host's loopback, for tests that need a gateway but no particular site."""

import contextlib
import socketserver
import threading

HOST = "host.hutch.internal"


class Hello(socketserver.BaseRequestHandler):
    def handle(self):
        with contextlib.suppress(OSError):
            self.request.sendall(b"hello\n")


class Greeter(socketserver.TCPServer):
    """Use it in a `with`. `network` is a policy that allows it."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Hello)
        self.port = self.server_address[1]
        self.network = {"allow": [f"{HOST}:{self.port}"]}
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def is_heard_by(self, sandbox):
        script = f"read -r word </dev/tcp/{HOST}/{self.port}; echo $word"
        return sandbox.exec(script)["stdout"] == "hello\n"
