"""A small internet on loopback: a resolver, web and git servers, and one that speaks first."""

import base64
import contextlib
import hashlib
import http.server
import json
import os
import queue
import signal
import socketserver
import ssl
import subprocess
import threading

from .scenario import wait_until

BANNER = "SSH-2.0-test"
DNS_HEADER_SIZE = 12
DNS_TYPE_A = b"\0\1"
WEBSOCKET_GUID = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"  # RFC 6455, section 1.3
PATIENCE_S = 120


def basic(user, password):
    return "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()


class Resolver(socketserver.BaseRequestHandler):
    """Every name is 127.0.0.1."""

    def handle(self):
        query, sock = self.request
        labels, at = [], DNS_HEADER_SIZE
        while length := query[at]:
            labels.append(query[at + 1 : at + 1 + length].decode())
            at += 1 + length
        self.server.sites.lookups.append(".".join(labels))
        has_answer = query[at + 1 : at + 3] == DNS_TYPE_A
        head = query[:2] + bytes([0x81, 0x80, 0, 1, 0, has_answer, 0, 0, 0, 0])
        answer = bytes([0xC0, DNS_HEADER_SIZE, 0, 1, 0, 1, 0, 0, 0, 0, 0, 4, 127, 0, 0, 1])
        sock.sendto(
            head + query[DNS_HEADER_SIZE : at + 5] + answer * has_answer, self.client_address
        )


class Greeter(socketserver.BaseRequestHandler):
    """Sends a banner, and lends the test the connection until its peer closes it."""

    def handle(self):
        self.request.sendall(f"{BANNER}\n".encode())
        self.closed = threading.Event()
        self.server.sites.greeted.put(self)
        with contextlib.suppress(OSError):
            while self.request.recv(1 << 16):
                pass
        self.closed.set()


class Proxy(socketserver.StreamRequestHandler):
    """Agrees to any tunnel, and then plays its far end, with the request's line for a banner."""

    def handle(self):
        line = self.rfile.readline().strip()
        while self.rfile.readline().strip():
            pass
        self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n" + line + b"\n")


class Web(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def reply(self, content, status=200, headers=()):
        self.send_response(status)
        for name, value in [*headers, ("Content-Length", len(content))]:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def body(self):
        if "chunked" not in self.headers.get("Transfer-Encoding", ""):
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        chunks = []
        while size := int(self.rfile.readline(), 16):
            chunks.append(self.rfile.read(size + 2)[:-2])
        self.rfile.readline()
        return b"".join(chunks)

    def events(self):
        """The second is sent only once the guest has told of the first."""
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(b"data: first\n\n")
        if self.server.sites.acknowledged.acquire(timeout=PATIENCE_S):
            self.wfile.write(b"data: second\n\n")

    def websocket(self):
        """Echoes one short text frame, whose mask must be zeros."""
        key = self.headers["Sec-WebSocket-Key"] + WEBSOCKET_GUID
        self.send_response(101)
        self.send_header("Upgrade", "websocket")
        self.send_header("Connection", "Upgrade")
        accept = base64.b64encode(hashlib.sha1(key.encode()).digest()).decode()
        self.send_header("Sec-WebSocket-Accept", accept)
        self.end_headers()
        size = self.rfile.read(6)[1] & 0x7F
        self.wfile.write(bytes([0x81, size]) + self.rfile.read(size))
        self.close_connection = True

    def git(self, body):
        sites = self.server.sites
        if self.headers["Authorization"] != sites.git_credentials:
            return self.reply(b"", 401, [("WWW-Authenticate", 'Basic realm="git"')])
        path, _, query = self.path.partition("?")
        environment = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": sites.folder,
            "GIT_HTTP_EXPORT_ALL": "1",
            "REMOTE_USER": "git",
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "REQUEST_METHOD": self.command,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
        }
        output = subprocess.check_output(["git", "http-backend"], input=body, env=environment)
        head, _, content = output.partition(b"\r\n\r\n")
        return self.reply(content, 200, [line.split(": ") for line in head.decode().split("\r\n")])

    def answer(self):
        sites = self.server.sites
        body = self.body()
        sites.requests.append(
            {"method": self.command, "path": self.path, "peer": self.client_address}
            | {name.lower(): value for name, value in self.headers.items()}
        )
        if self.path.startswith("/private.git/"):
            self.git(body)
        elif self.path == "/events":
            self.events()
        elif self.path == "/acknowledge":
            sites.acknowledged.release()
            self.reply(b"")
        elif self.path == "/websocket":
            self.websocket()
        elif self.path == "/echo":
            self.reply(json.dumps(dict(self.headers)).encode())
        elif self.path == "/upload":
            self.reply(hashlib.md5(body).hexdigest().encode())
        elif self.path in sites.files:
            kind = "text/html" if self.path.endswith("/") else "application/octet-stream"
            self.reply(sites.files[self.path], headers=[("Content-Type", kind)])
        else:
            self.reply(b"", 404)

    do_GET = do_POST = do_PUT = answer


class TcpServer(socketserver.ThreadingTCPServer):
    daemon_threads = True
    tls = None

    def finish_request(self, request, client_address):
        with contextlib.suppress(OSError):  # tests cut connections, and fail handshakes
            secured = self.tls.wrap_socket(request, server_side=True) if self.tls else request
            with secured:
                super().finish_request(secured, client_address)


class Sites:
    """
    Ports 80, 443 and 22 of *.site.test are mapped to these servers, and so is impostor.test, for
    which they have no certificate. Other names go to the resolver.

    lookups    the names that the resolver was asked for
    requests   what the web servers got: method, path, peer and the headers in lower case
    files      path -> content, for the web servers
    greeted    a queue of the connections to port 22
    """

    def __init__(self, folder):
        self.folder = folder
        self.servers = []
        self.git_credentials = None
        self.reset()
        self.dns_port = self.serve(socketserver.UDPServer, Resolver)
        self.http_port = self.serve(TcpServer, Web)
        self.https_port = self.serve(TcpServer, Web, self.make_certificates())
        self.greeter_port = self.serve(TcpServer, Greeter)
        self.proxy_port = self.serve(TcpServer, Proxy)

    def reset(self):
        self.lookups = []
        self.requests = []
        self.files = {"/hello": b"hello"}
        self.greeted = queue.Queue()
        self.acknowledged = threading.Semaphore(0)

    def serve(self, kind, handler, tls=None):
        server = kind(("127.0.0.1", 0), handler)
        server.sites, server.tls = self, tls
        self.servers.append(server)
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        return server.socket.getsockname()[1]

    def make_certificates(self):
        def issue(name, *options):
            command = ["openssl", "req", "-x509", "-nodes", "-newkey", "ec"]
            command += ["-pkeyopt", "ec_paramgen_curve:P-256"]
            files = ["-subj", f"/CN={name}", "-keyout", f"{name}.key", "-out", f"{name}.pem"]
            subprocess.run(
                [*command, *files, *options], cwd=self.folder, check=True, capture_output=True
            )

        issue("ca", "-addext", "keyUsage=keyCertSign")
        issue(
            "site",
            *("-CA", "ca.pem", "-CAkey", "ca.key"),
            *("-addext", "basicConstraints=CA:false", "-addext", "subjectAltName=DNS:*.site.test"),
        )
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self.folder / "site.pem", self.folder / "site.key")
        return context

    @property
    def config(self):
        return f"""
            [network]
            resolver = 127.0.0.1:{self.dns_port}
            extra_ca = {self.folder}/ca.pem
            map = *.site.test:80 127.0.0.1:{self.http_port}
            map = *.site.test:443 127.0.0.1:{self.https_port}
            map = *.site.test:22 127.0.0.1:{self.greeter_port}
            map = impostor.test 127.0.0.1:{self.https_port}
            group = web www.site.test:80
            group = web www.site.test:443
            ceiling_deny = forbidden.site.test
        """

    def close(self):
        for server in self.servers:
            server.shutdown()
            server.socket.close()


@contextlib.contextmanager
def sites_for(daemon, folder):
    """Runs the sites, with a daemon that knows no other resolver."""
    sites = Sites(folder)
    daemon.configure(sites.config)
    daemon.stop(signal.SIGUSR1)
    try:
        yield sites
    finally:
        daemon.stop(signal.SIGUSR1)
        daemon.configure("")
        sites.close()


def connections(sandbox, count=1, **wanted):
    """Waits until the sandbox's log has that many such connections, and returns them."""

    def logged():
        events = [event for event in sandbox.get("events") if event["type"] == "connection"]
        found = [event for event in events if wanted.items() <= event.items()]
        return found if len(found) >= count else []

    return wait_until(logged, f"a connection with {wanted}")
