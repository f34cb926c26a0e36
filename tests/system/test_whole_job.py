"""One job from start to finish, as a coding agent would do it with the command line."""

import http.client
import json
import subprocess

from support import wait_until

PROJECT = {
    ".gitignore": "__pycache__\n",
    "prices.py": """\
def total(prices):
    return sum(prices[1:])


def label(n):
    return n
""",
    "server.py": """\
import http.server

from prices import total


class Handler(http.server.BaseHTTPRequestHandler):
    served = 0

    def do_GET(self):
        Handler.served += 1
        self.send_response(200)
        self.end_headers()
        self.wfile.write(f"total {total([1, 2, 3])}, page {Handler.served}".encode())


server = http.server.HTTPServer(("127.0.0.1", 8000), Handler)
print("listening", flush=True)
server.serve_forever()
""",
    "test_prices.py": """\
import unittest

from prices import total


class Prices(unittest.TestCase):
    def test_total(self):
        self.assertEqual(total([1, 2, 3]), 6)
""",
}

FIX = """\
--- a/prices.py
+++ b/prices.py
@@ -1,3 +1,3 @@
 def total(prices):
-    return sum(prices[1:])
+    return sum(prices)
 \n"""

TESTS = ["python3", "-B", "-m", "unittest"]


def fetch_page(hutch, sandbox):
    forwarder = hutch.start("forward", sandbox, "0:8000")
    try:
        connection = http.client.HTTPConnection(forwarder.stdout.readline().strip(), timeout=60)
        connection.request("GET", "/")
        return connection.getresponse().read().decode()
    finally:
        forwarder.kill()
        forwarder.communicate()


def test_a_repository_is_fixed_served_forked_and_its_diff_taken_out(hutch, tmp_path):
    def git(*arguments, **options):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
        subprocess.run(["git", *identity, *arguments], cwd=project, check=True, **options)

    def run(sandbox, *command, **options):
        return hutch("exec", "-i", "-w", "/workspace/shop", sandbox, "--", *command, **options)

    project = tmp_path / "shop"
    project.mkdir()
    for name, text in PROJECT.items():
        (project / name).write_text(text)
    git("init", "--quiet", "--template=")
    git("add", ".")
    git("commit", "--quiet", "--no-gpg-sign", "--message", "Open the shop")

    hutch("create", "--name", "job")
    hutch("cp", project, "job:/workspace")
    assert run("job", "git", "status", "--short").stdout == ""
    assert "AssertionError: 5 != 6" in run("job", *TESTS, status=1).stderr
    hutch("checkpoint", "job", "--name", "before")
    run("job", "git", "apply", input=FIX)

    server = hutch("exec", "-dw", "/workspace/shop", "job", "python3", "-B", "server.py").stdout
    wait_until(lambda: "listening" in hutch("logs", "job", server.strip()).stdout, "the server")
    assert fetch_page(hutch, "job") == "total 6, page 1"

    child = hutch("fork", "job").stdout.strip()
    hutch("rm", "job")
    assert fetch_page(hutch, child) == "total 6, page 2"
    assert run(child, *TESTS).stderr.endswith("OK\n")

    diff = ["diff", child, "/workspace/shop", "--since", "before"]
    assert hutch(*diff).stdout == "C /workspace/shop/prices.py\n"
    git("apply", input=hutch(*diff, "--patch", "--trusted").stdout, text=True)
    subprocess.run(TESTS, cwd=project, check=True)

    events = [json.loads(line) for line in hutch("events", "--json", child).stdout.splitlines()]
    assert TESTS in [event.get("argv") for event in events]
