"""`hutch mcp`, through the official client."""

import asyncio
import base64
import json
import os
import re
import shlex
import signal
import subprocess

import jsonschema
import pytest
import tomllib
from examples import blocks
from support import BUILD, REPOSITORY, wait_until

from mcp import Client, StdioServerParameters, stdio_client

HUTCH = str(BUILD / "bin/hutch")
PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(256))


def connect(*arguments, mode="auto", env=None, log=None, cwd=None):
    env = env or {"HUTCH_SOCKET": os.environ["HUTCH_SOCKET"]}
    server = StdioServerParameters(command=HUTCH, args=["mcp", *arguments], env=env, cwd=cwd)
    return Client(stdio_client(server, errlog=log) if log else server, mode=mode)


async def use(client, tool, /, fails=False, **arguments):
    """Returns the answer's text."""
    __tracebackhide__ = True
    result = await client.call_tool(tool, arguments)
    assert result.is_error == fails, result
    return "".join(item.text for item in result.content if item.type == "text")


@pytest.mark.parametrize("mode, version", [("auto", "2026-07-28"), ("legacy", "2025-11-25")])
async def test_the_tools_are_listed_without_a_daemon(mode, version):
    async with connect(mode=mode, env={"HUTCH_SOCKET": os.devnull}) as client:
        assert (client.protocol_version, client.server_info.name) == (version, "hutch")
        assert "no network" in client.instructions
        tools = (await client.list_tools()).tools
        assert "no daemon" in await use(client, "run_command", fails=True, command="true")

    documented = re.findall(r"^\| `(\w+)` \|", (REPOSITORY / "docs/mcp.md").read_text(), re.M)
    assert [tool.name for tool in tools] == documented
    for tool in tools:
        jsonschema.Draft202012Validator.check_schema(tool.input_schema)
        assert all(entry["description"] for entry in tool.input_schema["properties"].values())
    assert [tool.name for tool in tools if tool.annotations.read_only_hint] == ["read_file"]


async def test_no_emulated_daemon_is_started(daemon, tmp_path):
    own = {"HUTCH_HOME": str(tmp_path)}
    try:
        async with connect(env=own) as client:
            answer = await use(client, "run_command", fails=daemon.emulated, command="echo hi")
    finally:
        subprocess.run([HUTCH, "down"], env=own)
    assert ('run "hutch up"' if daemon.emulated else "hi") in answer
    assert not (tmp_path / "emulator").exists()


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_commands(api, daemon, tmp_path, mode):
    with open(tmp_path / "log", "w") as log:
        async with connect("--max-output", "300", "-e", "WHO=me", mode=mode, log=log) as client:
            assert (
                await use(client, "run_command", command="cat; echo $WHO", stdin="é ") == "é me\n"
            )
            failed = await use(client, "run_command", fails=True, command="printf no >&2; exit 3")
            assert failed == "no\n[exit code 3]"

            long = await use(client, "run_command", command="seq 20000")
            assert re.fullmatch(r"1\n2\n.*108594 bytes left out.*\n20000\n", long, re.S), long
            assert len(long) < 450

            slow = await use(client, "run_command", fails=True, command="sleep 99", timeout_s=0.2)
            assert "stopped after 0.2 s" in slow
            assert len(api.list("sandboxes")) == 1
    assert api.list("sandboxes") == []
    assert (tmp_path / "log").read_text().count("under emulation") == daemon.emulated


async def test_code_keeps_its_variables_and_shows_figures(daemon):
    figure = f"class Figure:\n    def _repr_png_(self): return {PNG!r}\n"
    async with connect() as client:
        assert await use(client, "run_code", code=f"{figure}x = 6; print('set')") == "set\n"
        assert await use(client, "run_code", code="x * 7") == "42\n"
        assert "ZeroDivisionError" in await use(client, "run_code", fails=True, code="x / 0")

        shown = await client.call_tool("run_code", {"code": "display(*[Figure()] * 9)"})
        text, *images = shown.content
        assert "the first 8 of 9 figures" in text.text
        assert [(i.mime_type, base64.b64decode(i.data)) for i in images] == [("image/png", PNG)] * 8

        await use(client, "run_code", code=f"open('a.png', 'wb').write({PNG!r})")
        (image,) = (await client.call_tool("read_file", {"path": "a.png"})).content
        assert base64.b64decode(image.data) == PNG
        assert await use(client, "run_code", code="6 * 7", language="javascript") == "42\n"


async def test_files(daemon, tmp_path):
    (tmp_path / "run.sh").write_bytes(b"\xef\xbb\xbfa\r\nb \xff\r\n")
    (tmp_path / "run.sh").chmod(0o755)
    text = "".join(f"line {number}\n" for number in range(1, 20001))
    options = ["--copy", "run.sh", "-w", "/top", "--max-output", "200"]
    async with connect(*options, cwd=tmp_path) as client:
        await use(client, "write_file", path="a b/c&d", content=text)
        first = await use(client, "read_file", path="/top/a b/c&d")
        assert first == text[:199] + "[lines 1 to 26; start_line 27 goes on]"
        rest = await use(client, "read_file", path="a b/c&d", start_line=19999)
        assert rest == "line 19999\nline 20000\n"
        one = await use(client, "read_file", path="a b/c&d", start_line=7, line_count=1)
        assert one == "line 7\n[lines 7 to 7; start_line 8 goes on]"
        assert "ends before" in await use(client, "read_file", True, path="run.sh", start_line=3)
        assert "neither text" in await use(client, "read_file", True, path="/bin/ls")
        assert "absent" in await use(client, "read_file", True, path="absent")

        twice = await use(client, "edit_file", True, path="run.sh", old_text="\n", new_text="")
        assert "line 1 and again at line 2" in twice
        await use(client, "edit_file", path="run.sh", old_text="a\nb", new_text="x\ny")
        edited = await use(client, "run_command", command="test -x run.sh && base64 run.sh")
        assert base64.b64decode(edited) == b"\xef\xbb\xbfx\r\ny \xff\r\n"


async def test_a_model_tries_two_ways_and_adopts_one(api):
    async with connect("--max-forks", "2") as client:
        await use(client, "run_code", code="steps = ['start']")
        await use(client, "checkpoint", name="before it all")
        assert "fork-1, fork-2" in await use(client, "fork", count=2)
        assert "remove some" in await use(client, "fork", fails=True)

        # The first call ends only by its cancellation, so the second does not wait for it.
        stuck = asyncio.create_task(
            use(client, "run_command", command="sleep 600", sandbox="fork-1")
        )
        await use(client, "run_code", code="steps.append('second')", sandbox="fork-2")
        stuck.cancel()
        gone = await use(client, "run_command", True, command="pgrep sleep", sandbox="fork-1")
        assert gone == "[exit code 1]"

        assert '"checkpoint-2"' in await use(client, "checkpoint", sandbox="fork-2")
        await use(client, "remove_fork", sandbox="fork-2")
        assert "main, fork-1" in await use(client, "run_code", True, code="1", sandbox="fork-2")
        await use(client, "rollback", checkpoint="checkpoint-2")
        assert await use(client, "run_code", code="steps") == "['start', 'second']\n"
        await use(client, "rollback", checkpoint="before it all")
        assert await use(client, "run_code", code="steps") == "['start']\n"
    assert api.list("sandboxes") == api.list("checkpoints") == []


async def test_the_model_cannot_widen_its_network(api, make_sandbox, sites):
    wide = make_sandbox(name="wide", network={"allow": ["*.site.test"]})
    saved = wide.checkpoint(name="wide")
    reach = "curl -s http://other.site.test/"
    async with connect("--allow", "api.site.test:443") as client:
        assert "api.site.test:443" in client.instructions
        assert "denied other.site.test" in await use(client, "run_command", True, command=reach)
        for name in "wide", wide.id, f"main/../{wide.id}":
            assert "no sandbox" in await use(
                client, "run_command", True, command=reach, sandbox=name
            )
        for name in "wide", saved["id"]:
            assert "no checkpoint" in await use(client, "rollback", True, checkpoint=name)
        await use(client, "fork", fails=True, network={"allow": ["*.site.test"]})
        await use(client, "fork")
        others = [box["network"]["allow"] for box in api.list("sandboxes") if box["id"] != wide.id]
        assert others == [["api.site.test:443"]] * 2
    assert sites.lookups == []


async def test_a_sandbox_that_was_there_before_stays(api, hutch, make_sandbox):
    work = make_sandbox(name="work")
    async with connect("--sandbox", "work") as client:
        await use(client, "write_file", path="result", content="done")
        await use(client, "checkpoint")
        await use(client, "fork")
        await use(client, "remove_fork", fails=True)
    assert work.read("result") == b"done"
    assert (len(api.list("sandboxes")), len(api.list("checkpoints"))) == (1, 1)
    assert (
        "--deny is for a new" in hutch("mcp", "--sandbox", "work", "--deny", "*", status=1).stderr
    )


async def test_a_sandbox_that_is_removed_from_outside_is_replaced(api):
    async with connect("--name", "agent") as client:
        await use(client, "write_file", path="note", content="")
        api.delete("/v1/sandboxes/agent")
        assert "removed from outside" in await use(client, "run_command", True, command="ls")
        assert await use(client, "run_command", command="ls") == "[no output]"


@pytest.mark.long
async def test_a_crashed_sandbox_is_started_again(daemon):
    async with connect() as client:
        panic = "echo kept >note; sync; echo c >/proc/sysrq-trigger"
        assert "started again" in await use(client, "run_command", fails=True, command=panic)
        assert await use(client, "read_file", path="note") == "kept\n"


def test_a_server_that_is_stopped_or_killed_leaves_nothing_for_long(api, hutch):
    def start():
        server = hutch.start("mcp", stdin=subprocess.PIPE)
        for name, arguments in ("checkpoint", {}), ("run_command", {"command": "sleep 600"}):
            params = {"name": name, "arguments": arguments}
            request = {"jsonrpc": "2.0", "id": name, "method": "tools/call", "params": params}
            print(json.dumps(request), file=server.stdin, flush=True)
        assert not json.loads(server.stdout.readline())["result"]["isError"]
        return server

    with start() as killed, start() as stopped:
        killed.kill()
        wait_until(lambda: len(api.list("sandboxes")) == 1, "the lease to end")
        assert len(api.list("checkpoints")) == 2
        stopped.send_signal(signal.SIGTERM)
        assert stopped.wait() == 0
    assert api.list("sandboxes") == api.list("checkpoints") == []


def documented_commands():
    for block in blocks("docs/mcp.md", "json"):
        (servers,) = json.loads(block.values[0]).values()
        yield [servers["hutch"]["command"], *servers["hutch"]["args"]]
    for block in blocks("docs/mcp.md", "toml"):
        server = tomllib.loads(block.values[0])["mcp_servers"]["hutch"]
        yield [server["command"], *server["args"]]
    for line in re.findall(r"hutch mcp .*|hutch mcp$", blocks("docs/mcp.md", "sh")[0].values[0]):
        yield shlex.split(line)


@pytest.mark.parametrize("command", list(documented_commands()), ids=" ".join)
async def test_the_manuals_settings_start_a_server(command):
    assert command[:2] == ["hutch", "mcp"]
    async with connect(*command[2:], env={"HUTCH_SOCKET": os.devnull}) as client:
        assert (await client.list_tools()).tools
