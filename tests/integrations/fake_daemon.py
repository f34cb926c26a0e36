"""A daemon without guests, which answers from docs/openapi.yaml or as a test tells it to."""

import contextlib
import http.server
import json
import re
import socketserver
import threading
from dataclasses import dataclass
from urllib.parse import parse_qs, urlsplit

from support.contract import JSON, JSON_LINES, Operation, resolve

ID = "0123456789abcdef0123"
TEXTS = [ID, "0644", "user:0", f"sha256:{'0' * 64}", "0" * 64]


def example(schema):
    """A value with every field that the schema allows. Its text is also base64."""
    schema = resolve(schema)
    kind = schema.get("type")
    kind = kind[0] if isinstance(kind, list) else kind
    if "const" in schema or "enum" in schema:
        return schema.get("const") or schema["enum"][0]
    if choices := schema.get("oneOf") or schema.get("anyOf"):
        return example(choices[0])
    if kind == "object":
        fields = schema.get("properties", {}).items()
        return {name: None if name == "next" else example(field) for name, field in fields}
    if kind == "array":
        return [example(schema.get("items", {}))]
    if schema.get("format") == "date-time":
        return "2026-01-02T03:04:05.678Z"
    if "pattern" in schema:
        return next(text for text in TEXTS if re.search(schema["pattern"], text))
    return {"string": "aGk=", "boolean": False}.get(kind, 1)


@dataclass
class Seen:
    method: str
    path: str
    query: dict
    headers: dict
    body: bytes
    operation: Operation

    @property
    def name(self):
        return self.operation.described["operationId"]

    @property
    def fields(self):
        takes = resolve(self.operation.described.get("requestBody", {})).get("content", {})
        return json.loads(self.body) if JSON in takes and self.body else {}


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def handle(self):
        self.server.connections += 1
        with contextlib.suppress(ConnectionError):
            super().handle()

    def read_body(self):
        if "Transfer-Encoding" not in self.headers:
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = b""
        while size := int(self.rfile.readline() or b"0", 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body

    def answer(self):
        url = urlsplit(self.path)
        query = parse_qs(url.query, errors="surrogateescape")
        operation = Operation(self.command, url.path)
        self.seen = Seen(self.command, url.path, query, self.headers, self.read_body(), operation)
        self.server.seen.append(self.seen)
        self.server.scripts.get(self.seen.name, Handler.reply_from_the_document)(self)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = answer

    def begin(self, status=200):
        self.send_response(status)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()

    def write(self, data):
        data = data if isinstance(data, bytes) else json.dumps(data).encode() + b"\n"
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))

    def reply(self, *pieces, status=200):
        self.begin(status)
        for piece in [*pieces, b""]:
            self.write(piece)

    def hang_up(self):
        self.close_connection = True

    def wait_for_the_client_to_leave(self):
        self.rfile.read(1)
        self.hang_up()

    def reply_from_the_document(self):
        replies = self.seen.operation.described["responses"]
        status = min(int(key) for key in replies if key != "default")
        content = resolve(replies[str(status)]).get("content", {})
        if status == 101:
            self.wfile.write(
                b"HTTP/1.1 101 OK\r\nConnection: Upgrade\r\nUpgrade: tcp\r\n\r\nbanner"
            )
            self.hang_up()
        elif status == 204:
            self.wfile.write(b"HTTP/1.1 204 No Content\r\n\r\n")
        elif self.seen.name == "holdLease":
            self.begin()
            self.write({"type": "lease", "id": ID})
            self.wait_for_the_client_to_leave()
        elif JSON_LINES in content and (JSON not in content or self.seen.fields.get("stream")):
            events = map(example, resolve(content[JSON_LINES]["schema"])["oneOf"])
            self.reply(*(event for event in events if event["type"] != "error"))
        else:
            self.reply(
                example(content[JSON]["schema"]) if JSON in content else b"raw", status=status
            )


class FakeDaemon(socketserver.ThreadingUnixStreamServer):
    """`scripts` maps an operationId to a function that is given the Handler, and replies."""

    daemon_threads = True

    def __init__(self, path):
        super().__init__(str(path), Handler)
        self.path = path
        self.seen = []
        self.scripts = {}
        self.connections = 0
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *exception):
        self.shutdown()
        super().__exit__(*exception)

    def requests(self, name):
        return [seen for seen in self.seen if seen.name == name]
