"""The manual's example for the OpenAI Agents SDK, with a scripted model."""

import examples
from offline import offline  # noqa: F401


async def test_an_agent_runs_commands_in_one_sandbox(api):
    from agents.testing import ScriptedModel, assistant_message, function_call

    model = ScriptedModel(
        [
            [function_call("shell", {"command": "uname -r >kernel"}, call_id="1")],
            [function_call("shell", {"command": "cat kernel; exit 3"}, call_id="2")],
            [assistant_message("done")],
        ]
    )
    solve = examples.load("docs/frameworks.md", "openai-agents-sdk").solve
    assert await solve(model, "Which kernel is this?") == "done"
    kernel = api.get("/v1/info")["kernel"]
    assert model.last_call.input[-1]["output"] == f"{kernel}\n[The command exited with 3.]"
    assert not api.list("sandboxes")
