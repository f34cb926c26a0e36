"""The backend for deepagents: LangChain's own suite, and an agent with a scripted model."""

import asyncio
import os
import subprocess
import sys
from pathlib import Path

import examples
import pytest
import standard_sandbox
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from offline import offline  # noqa: F401
from support import count, wait_until

from hutch import NotFoundError, Sandbox
from hutch.deepagents import HutchBackend

# These expect what deepagents 0.7 has ruled out, so no correct backend passes them there. See
# https://github.com/langchain-ai/langchain/pull/40283, and the test of the present contract below.
RELATIVE = "glob must give absolute paths, or the agent's deny rules would not match them"
OUTDATED = {
    "test_glob": RELATIVE,
    "test_glob_basic_pattern": RELATIVE,
    "test_glob_hidden_files_explicitly": RELATIVE,
    "test_glob_with_character_class": RELATIVE,
    "test_glob_with_question_mark": RELATIVE,
    "test_glob_with_directories": "glob must give only regular files",
    "test_write_existing_file_fails": "write must replace a file",
}


class TestStandard(standard_sandbox.Standard):
    @pytest.fixture(autouse=True)
    def expect_the_outdated_to_fail(self, request):
        if reason := OUTDATED.get(request.node.name):
            request.applymarker(
                pytest.mark.xfail(reason=reason, raises=AssertionError, strict=True)
            )

    @pytest.fixture(scope="class")
    @classmethod
    def running_daemon(cls, shared_daemon):
        if not shared_daemon.pid:
            shared_daemon.start()


@pytest.mark.parametrize("chosen", count(list(OUTDATED), []))
def test_the_suite_passes_with_the_deepagents_that_it_was_written_for(daemon, chosen):
    here = Path(__file__).parent
    older = subprocess.check_output([here / "env/path.sh", "older-deepagents"], text=True).strip()
    suite = f"{here}/standard_sandbox.py::TestAsItIs"
    run = subprocess.run(
        [sys.executable, "-m", "pytest", "--noconftest", "-q"]
        + ([f"{suite}::{name}" for name in chosen] or [suite]),
        env={**os.environ, "PYTHONPATH": os.pathsep.join([older, os.environ["PYTHONPATH"]])},
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0 and f"\n{len(chosen) or 86} passed" in run.stdout, run.stdout


def test_glob_and_write_follow_the_present_contract(daemon):
    with Sandbox() as box:
        backend = HutchBackend(box)
        for name in "a1.txt", "a2.txt", "a10.txt", ".hidden", "folder/b.py":
            backend.write(f"/tmp/g/{name}", "first")
        assert backend.write("/tmp/g/a1.txt", "second").error is None
        assert box.files.read_text("/tmp/g/a1.txt") == "second"
        for pattern, names in {
            "*": ["a1.txt", "a10.txt", "a2.txt", "folder/b.py"],
            ".*": [".hidden"],
            "?[13].txt": ["a1.txt"],
        }.items():
            found = sorted(match["path"] for match in backend.glob(pattern, "/tmp/g").matches)
            assert found == [f"/tmp/g/{name}" for name in names]


class Scripted(GenericFakeChatModel):
    def bind_tools(self, tools, **options):
        return self


def test_the_example_edits_and_runs_in_the_sandbox(api):
    calls = [
        ("write_file", {"file_path": "/workspace/a.txt", "content": "hare\n"}),
        ("execute", {"command": "tr a-z A-Z <a.txt >b.txt"}),
    ]
    turns = [AIMessage("", tool_calls=[{"name": n, "args": a, "id": n}]) for n, a in calls]
    model = Scripted(messages=iter([*turns, AIMessage("done")]))
    patch = examples.load("docs/frameworks.md", "deepagents").solve(model, "Shout.")
    assert "+hare" in patch and "+HARE" in patch
    assert not api.list("sandboxes")


async def test_the_model_hears_why_things_failed_and_a_cancelled_command_ends(daemon):
    with Sandbox() as box:
        backend = HutchBackend(box, max_download_bytes=3)
        assert backend.execute("echo a; echo b >&2; echo c").output == "a\nb\nc\n"
        late = backend.execute("sleep 100", timeout=1)
        assert (late.exit_code, late.output) == (124, "\n[The command timed out.]")
        errors = [r.error for r in backend.download_files(["/etc", "/etc/passwd/a", "/etc/passwd"])]
        assert errors == ["is_directory", "invalid_path", "over 3 bytes long"]

        task = asyncio.create_task(backend.aexecute("touch began; sleep 1000"))
        await asyncio.to_thread(wait_until, lambda: box.files.exists("began"))
        task.cancel()
        await asyncio.to_thread(
            wait_until, lambda: not any(p.info.running for p in box.processes())
        )
    with pytest.raises(NotFoundError):
        backend.download_files(["/etc/passwd"])
