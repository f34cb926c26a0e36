"""The provider for Inspect AI: its own self-check, and evaluations with a scripted model."""

import asyncio
import importlib.metadata

import examples
import inspect_ai
import pytest
from inspect_ai.log import read_eval_log
from inspect_ai.model import ModelOutput, ModelUsage, get_model
from inspect_ai.util import (
    OutputLimitExceededError,
    SandboxEnvironmentLimits,
    SandboxUnavailableError,
    SandboxUserUnsupportedError,
)
from inspect_ai.util._sandbox import self_check
from offline import offline  # noqa: F401

from hutch import AsyncSandbox, Sandbox
from hutch.inspect_ai import HutchConfig, HutchSandboxEnvironment

# Some checks first make an account, in at most 10 s. Debian's adduser, in Perl, cannot be
# relied on for that under emulation.
QUICK_ADDUSER = '#!/bin/sh\nfor name; do :; done\nexec useradd --create-home "$name"\n'


class TestSelfCheck:
    @pytest.fixture(scope="class")
    @classmethod
    def box(cls, shared_daemon):
        if not shared_daemon.pid:
            shared_daemon.start()
        with Sandbox() as box:
            box.files.change(".", owner="nobody")
            box.files.write("/usr/local/sbin/adduser", QUICK_ADDUSER, mode=0o755)
            yield box

    @pytest.mark.parametrize("check", self_check.__all__)
    async def test(self, check, box):
        environment = HutchSandboxEnvironment(await AsyncSandbox.get(box.id), user="nobody")
        await getattr(self_check, check)(environment)


async def test_failures_are_those_that_inspect_knows(daemon, monkeypatch):
    async with AsyncSandbox() as box:
        environment = HutchSandboxEnvironment(box)
        result = await environment.exec(["true"], cwd="/missing")
        assert not result.success and "/missing" in result.stderr
        assert (await environment.exec(["sh", "-c", "/etc/passwd"])).returncode == 126
        with pytest.raises(SandboxUserUnsupportedError):
            await environment.read_file("/etc/passwd", user="stranger")
        with pytest.raises(FileNotFoundError, match="Not a directory"):
            await environment.read_file("/etc/passwd/below")
        monkeypatch.setattr(SandboxEnvironmentLimits, "MAX_EXEC_OUTPUT_SIZE", 3)
        with pytest.raises(OutputLimitExceededError):
            await environment.exec(["echo", "four"])
    for request in environment.exec(["true"]), environment.read_file("/etc/passwd"):
        with pytest.raises(SandboxUnavailableError):
            await request


async def test_a_compose_file_is_refused_by_name(tmp_path):
    (tmp_path / "compose.yaml").touch()
    with pytest.raises(ValueError, match="compose.yaml.*hutch image build"):
        await HutchSandboxEnvironment.task_init("task", str(tmp_path / "compose.yaml"))


def read_the_word(messages, *_):
    """The model: it runs a command, and then answers with what that printed."""
    if messages[-1].role == "tool":
        output = ModelOutput.from_content("mockllm/model", messages[-1].text)
    else:
        output = ModelOutput.for_tool_call("mockllm/model", "bash", {"command": "cat word.txt"})
    output.usage = ModelUsage()  # or Inspect downloads a tokenizer to count with
    return output


@pytest.mark.parametrize("cleanup", [True, False], ids=["removed", "kept"])
def test_the_example_is_evaluated(cleanup, api, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    (log,) = inspect_ai.eval(
        examples.load("docs/frameworks.md", "inspect-ai").find_the_word(),
        model=get_model("mockllm/model", custom_outputs=read_the_word),
        log_dir=str(tmp_path),
        display="none",
        sandbox_cleanup=cleanup,
    )
    assert log.status == "success", log.error
    assert log.results.scores[0].metrics["accuracy"].value == 1
    assert read_eval_log(log.location).eval.sandbox.config == HutchConfig(env={"CI": "true"})
    assert [kept["lease"] for kept in api.list("sandboxes")] == ([] if cleanup else [None])

    asyncio.run(HutchSandboxEnvironment.cli_cleanup(None))
    assert not api.list("sandboxes")


def test_inspect_can_find_it_by_name():
    (entry,) = importlib.metadata.entry_points(group="inspect_ai", name="hutch")
    assert entry.load().HutchSandboxEnvironment is HutchSandboxEnvironment
