"""A plain HTTP client of the daemon's socket. All that passes is held to docs/openapi.yaml."""

import contextlib
import http.client
import json
import socket
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qs, quote, urlencode

from .contract import JSON, JSON_LINES, Operation

TIMEOUT_S = 600


def connect(path, timeout=TIMEOUT_S):
    connection = socket.socket(socket.AF_UNIX)
    try:
        connection.connect(str(path))
    except OSError:
        connection.close()
        raise
    connection.settimeout(timeout)
    return connection


@dataclass
class Response:
    status: int
    headers: http.client.HTTPMessage
    body: bytes
    value: Any  # an object for JSON, a list of them for a stream, None for no content, else `body`


class ApiError(Exception):
    def __init__(self, request, response):
        self.status = response.status
        self.code = response.value["error"]["code"]
        self.message = response.value["error"]["message"]
        super().__init__(f"{request}: {self.status} {self.code}: {self.message}")


class Stream:
    """A reply that is read as it comes: iterate for its JSON lines, or read() its bytes."""

    def __init__(self, operation, connection, reply):
        self._operation = operation
        self._connection = connection
        self._reply = reply
        self.status = reply.status
        self.headers = reply.headers
        self.media_type = reply.headers.get_content_type() if reply.length != 0 else None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def __iter__(self):
        return self

    def __next__(self):
        line = self._reply.readline()
        if not line:
            raise StopIteration
        return self._parse(line)

    def _parse(self, text):
        return self._operation.parse_reply(self.status, self.media_type, text)

    def read(self, size=None):
        return self._reply.read(size)

    def finish(self):
        """Reads all that is left."""
        with self:
            body = self.read()
        if self.media_type == JSON:
            value = self._parse(body)
        elif self.media_type == JSON_LINES:
            value = [self._parse(line) for line in body.splitlines()]
        else:
            self._operation.reply_schema(self.status, self.media_type)
            value = None if self.status == http.client.NO_CONTENT else body
        return Response(self.status, self.headers, body, value)

    def close(self):
        """Hangs up, as a client that vanishes does."""
        self._reply.close()
        self._connection.close()


def encode_query(parameters):
    def spell(value):
        return str(value).lower() if isinstance(value, bool) else value

    given = {name: spell(value) for name, value in parameters.items() if value is not None}
    return urlencode(given, doseq=True, quote_via=quote)


class Api:
    """
    Every call has its own connection, so threads may share an Api. Calls take the same arguments:

        body      a dict is sent as JSON, bytes as they are, and an iterator of bytes in chunks
        headers   a dict
        others    query parameters; None leaves one out, and a list repeats it
    """

    def __init__(self, socket_path):
        self.socket_path = socket_path

    def connect(self):
        """A bare socket, for what is not well-formed HTTP and for upgrades."""
        return connect(self.socket_path)

    def _send(self, method, target, body=None, /, *, headers=None, **parameters):
        query = encode_query(parameters)
        target += ("&" if "?" in target else "?") + query if query else ""
        path, _, query = target.partition("?")
        operation = Operation(method, path)
        is_json = isinstance(body, (dict, list))

        connection = http.client.HTTPConnection("localhost")
        connection.sock = self.connect()
        try:
            # The daemon may answer and hang up before it has read a body that it refuses.
            with contextlib.suppress(BrokenPipeError, ConnectionResetError):
                connection.request(
                    method,
                    target,
                    json.dumps(body).encode() if is_json else body,
                    {**({"Content-Type": JSON} if is_json else {}), **(headers or {})},
                )
            reply = connection.getresponse()
            if reply.status < http.client.BAD_REQUEST:
                operation.check_request(parse_qs(query), body if is_json else None)
        except BaseException:
            connection.close()
            raise
        return Stream(operation, connection, reply)

    def request(self, method, target, body=None, /, **options):
        """Returns the whole Response, whatever its status."""
        return self._send(method, target, body, **options).finish()

    def stream(self, method, target, body=None, /, **options):
        """Returns a Stream once the headers have come, or raises ApiError."""
        stream = self._send(method, target, body, **options)
        if stream.status >= http.client.BAD_REQUEST:
            raise ApiError(f"{method} {target}", stream.finish())
        return stream

    def call(self, method, target, body=None, /, **options):
        """Returns the Response's value, or raises ApiError."""
        return self.stream(method, target, body, **options).finish().value

    def fails(self, method, target, body=None, /, **options):
        """Returns the ApiError that a request must end in."""
        response = self.request(method, target, body, **options)
        assert response.status >= http.client.BAD_REQUEST, f"{method} {target} worked: {response}"
        return ApiError(f"{method} {target}", response)

    def get(self, target, /, **options):
        return self.call("GET", target, **options)

    def post(self, target, body=None, /, **options):
        return self.call("POST", target, body, **options)

    def put(self, target, body=None, /, **options):
        return self.call("PUT", target, body, **options)

    def patch(self, target, body=None, /, **options):
        return self.call("PATCH", target, body, **options)

    def delete(self, target, /, **options):
        return self.call("DELETE", target, **options)

    def list(self, kind, **filters):
        """All pages of /v1/sandboxes or /v1/checkpoints."""
        page = self.get(f"/v1/{kind}", **filters)
        found = page[kind]
        while page.get("next"):
            page = self.get(f"/v1/{kind}", after=page["next"], **filters)
            found += page[kind]
        return found
