"""Credentials that are used for a sandbox, and never enter it. See support/sites.py."""

import base64
import contextlib
import io
import json
import os
import secrets
import subprocess
import tarfile
import zipfile

import pytest
from support.sites import basic, connections

pytestmark = pytest.mark.usefixtures("sites")

PLACEHOLDER = "hutch-placeholder-TOKEN"

STREAMS = """
import hashlib, http.client, os, ssl
context = ssl.create_default_context()
def connect():
    return http.client.HTTPSConnection("api.site.test", context=context)
def ask(connection, *request, **options):
    connection.request(*request, **options)
    return connection.getresponse()

kept, events = connect(), ask(connect(), "GET", "/events")
print(events.readline().decode().strip())
ask(kept, "GET", "/acknowledge").read()
print(events.read().decode().strip())

data = os.urandom(1 << 16)
digest = ask(kept, "PUT", "/upload", iter([data] * 32)).read().decode()
print(digest == hashlib.md5(data * 32).hexdigest())

upgrade = {"Connection": "Upgrade", "Upgrade": "websocket", "Sec-WebSocket-Version": "13"}
reply = ask(kept, "GET", "/websocket", headers=upgrade | {"Sec-WebSocket-Key": "A" * 22 + "=="})
kept.sock.sendall(b"\\x81\\x84\\0\\0\\0\\0ping")
print(reply.status, reply.fp.read(6)[2:].decode())
"""


@pytest.fixture
def token(api):
    value = secrets.token_hex(20)
    hosts = [
        "api.site.test",
        "impostor.test",
        {"host": "git.site.test:443", "user": "git"},
        {"host": "key.site.test", "header": "X-Api-Key"},
    ]
    api.put("/v1/secrets/TOKEN", {"value": value, "hosts": hosts})
    return value


def data_of(path):
    """The parts of a file that are not holes."""
    with open(path, "rb", buffering=0) as file, contextlib.suppress(OSError):  # none is left
        end = 0
        while True:
            start = file.seek(end, os.SEEK_DATA)
            end = file.seek(start, os.SEEK_HOLE)
            for offset in range(start, end, 1 << 24):
                yield os.pread(file.fileno(), min(end - offset, (1 << 24) + 256), offset)


def files_with(daemon, needle, but=b""):
    """Searches all that the daemon has stored or logged, with an emulated host's whole disk."""
    daemon.host.run("sync")
    paths = [daemon.log_path, *(path for path in daemon.home.rglob("*") if path.is_file())]
    return [
        path
        for path in paths
        if any(needle in data and needle in data.replace(but, b"") for data in data_of(path))
    ]


def test_a_secret_is_used_and_is_nowhere_to_be_found(daemon, api, make_sandbox, sites, token):
    sandbox = make_sandbox(network={"secrets": ["TOKEN"]})
    assert sandbox.run("echo $TOKEN") == PLACEHOLDER
    urls = " ".join(f"https://{name}.site.test/echo" for name in ("api", "git", "key"))
    echoed = sandbox.run(f'curl -sS -H "Authorization: Bearer $TOKEN" {urls} | tee /tmp/echoed')
    bearer, with_user, keyed = sites.requests
    assert bearer["authorization"] == f"Bearer {token}"
    assert with_user["authorization"] == basic("git", token)
    assert keyed["x-api-key"] == token
    assert "X-Api-Key" in echoed
    assert connections(sandbox, host="api.site.test", verdict="allowed", secret="TOKEN")

    # What is only in the guest's memory shows that the search would find what was there.
    control = secrets.token_hex(20)
    sandbox.write("/dev/shm/control", control)
    checkpoint = sandbox.checkpoint()
    assert files_with(daemon, control.encode())

    own_file = f'"name":"TOKEN","value":"{token}"'.encode()
    replies = [api.get("/v1/secrets"), api.get("/v1/events"), sandbox.info(), checkpoint, echoed]
    for needle in token.encode(), base64.b64encode(f"git:{token}".encode()):
        assert files_with(daemon, needle, but=own_file) == []
        assert needle not in json.dumps(replies).encode() + sandbox.get("logs")
    assert daemon.host.run(f"stat -c %a {daemon.host.state}/secrets/*").split() == ["600", "600"]
    assert make_sandbox(checkpoint=checkpoint["id"]).run("echo [$TOKEN]") == "[]"


def test_a_secret_goes_only_to_its_own_verified_hosts(make_sandbox, sites, token):
    sandbox = make_sandbox(network={"secrets": ["TOKEN"], "allow": ["www.site.test"]})
    attempts = [
        "http://api.site.test/plain",
        "https://www.site.test/other",
        "https://impostor.test/unverified",
        "-H Host:www.site.test https://api.site.test/fronted",
        "--connect-to ::api.site.test:443 https://www.site.test/misnamed",
        "https://api.site.test/proper",
    ]
    sandbox.exec("curl -s " + " --next -s ".join(attempts))
    sent = {each["path"]: token in json.dumps(each) for each in sites.requests}
    assert sent == {"/plain": False, "/other": False, "/proper": True}
    assert connections(sandbox, host="impostor.test", verdict="failed", secret=None)


def test_a_secret_rotates_and_is_removed_while_in_use(daemon, hutch, sites):
    def used():
        result = hutch("exec", name, "--", "curl", "-sS", "https://api.site.test/", status=None)
        return sites.requests.pop()["authorization"] if sites.requests else result.stderr

    hutch("secret", "set", "TOKEN", "--host", "api.site.test=Authorization:token", input="one\n")
    name = hutch("create", "--secret", "TOKEN").stdout.strip()
    assert used() == "token one"

    daemon.restart()
    hutch("secret", "set", "TOKEN", input="\ufefftwo\r\n")
    assert used() == "token two"
    assert hutch("secret", "ls").stdout.split()[-1] == "api.site.test=Authorization:token"

    hutch("secret", "rm", "TOKEN")
    assert "denied api.site.test" in used()


def test_git_clones_a_private_repository_and_cannot_push(make_sandbox, sites, token):
    script = (
        "git init -qb main work && cd work && echo private >file && git add file && "
        "git -c user.name=test -c user.email=test@example.com commit -qm first && "
        "git clone -q --bare . ../private.git"
    )
    subprocess.run(script, shell=True, cwd=sites.folder, check=True)
    sites.git_credentials = basic("git", token)
    no_push = {"host": "git.site.test", "paths": ["/private.git/git-receive-pack"]}
    sandbox = make_sandbox(network={"secrets": ["TOKEN"], "deny": [no_push]})

    clone = "git clone -q https://git.site.test/private.git && cat private/file"
    assert sandbox.run(clone) == "private"
    push = sandbox.exec("git -C private push origin main:other")
    assert push["exit_code"] != 0 and "403" in push["stderr"]
    assert push["denied"] == ["git.site.test"]
    assert not (sites.folder / "private.git/refs/heads/other").exists()
    assert sandbox.get("diff", path="/etc")["changes"] == []


def test_python_streams_events_uploads_and_websockets(make_sandbox, sites, token):
    output = make_sandbox(network={"secrets": ["TOKEN"]}).run(["python3", "-c", STREAMS])
    assert output.splitlines() == ["data: first", "data: second", "True", "101 ping"]
    assert {each["authorization"] for each in sites.requests} == {f"Bearer {token}"}
    assert len({each["peer"] for each in sites.requests}) == 2


def wheel(name):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        info = f"{name}-1.0.dist-info"
        archive.writestr(f"{name}.py", "print('from pip')")
        archive.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
        archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        archive.writestr(f"{info}/RECORD", "")
    return content.getvalue()


def npm_package(manifest):
    content = io.BytesIO()
    files = {"package.json": json.dumps(manifest), "index.js": "console.log('from npm')"}
    with tarfile.open(fileobj=content, mode="w:gz") as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(f"package/{name}")
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    return content.getvalue()


@pytest.mark.long
def test_pip_installs_only_the_listed_package(make_sandbox, sites):
    for name in "listed", "other":
        file = f"{name}-1.0-py3-none-any.whl"
        sites.files[f"/simple/{name}/"] = f'<!DOCTYPE html><a href="/{file}">{file}</a>'.encode()
        sites.files[f"/{file}"] = wheel(name)
    sandbox = make_sandbox(network={"allow": ["GET index.site.test:443 /simple/listed/ /listed-*"]})
    pip = "pip install -q --disable-pip-version-check -i https://index.site.test/simple"

    assert sandbox.run(f"{pip} listed && python3 -m listed") == "from pip"
    refused = sandbox.exec(f"{pip} other")
    assert refused["exit_code"] != 0
    assert refused["would_allow"] == ["GET index.site.test:443 /simple/other/"]


@pytest.mark.long
def test_npm_node_and_apt_need_no_settings(make_sandbox, sites, token):
    site = "https://api.site.test"
    manifest = {"name": "tiny", "version": "1.0.0", "dist": {"tarball": f"{site}/tiny.tgz"}}
    index = {"name": "tiny", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": manifest}}
    sites.files["/tiny"] = json.dumps(index).encode()
    sites.files["/tiny.tgz"] = npm_package(manifest)
    sites.files["/apt/./Packages"] = b"Package: tiny\nVersion: 1.0\nArchitecture: all\n\n"
    sandbox = make_sandbox(network={"secrets": ["TOKEN"]})

    sandbox.run(f"npm install --no-audit --no-fund --no-update-notifier --registry {site} tiny")
    script = f"require('tiny'); fetch('{site}/hello').then((r) => r.text()).then(console.log)"
    assert sandbox.run(["node", "-e", script]) == "from npm\nhello"

    sandbox.write("/etc/apt/sources.list", f"deb [trusted=yes] {site}/apt ./\n")
    assert "Version: 1.0" in sandbox.run("apt-get update -qq && apt-cache show tiny")
    assert {each["authorization"] for each in sites.requests} == {f"Bearer {token}"}


@pytest.mark.long
def test_a_secret_given_to_a_paused_sandbox_works_and_changes_no_file(api, sandbox, sites, token):
    sandbox.post("pause")
    api.put(f"{sandbox.url}/network", {"secrets": ["TOKEN"]})
    assert sandbox.state == "paused"
    assert sandbox.run("curl -sS https://api.site.test/hello") == "hello"
    assert sites.requests[0]["authorization"] == f"Bearer {token}"
    assert sandbox.get("diff", trusted=True)["changes"] == []
