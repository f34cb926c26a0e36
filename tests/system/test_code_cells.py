"""Code cells in real guests. tests/unit/agent/cells_test.c covers the runners in more detail."""

import base64
import subprocess
from pathlib import Path

import pytest
from support import REPOSITORY

PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"


def cell(sandbox, code, **fields):
    return sandbox.post("code", code=code, **fields)


def value(sandbox, code, **fields):
    reply = cell(sandbox, code, **fields)
    assert reply["error"] is None, reply["error"]["traceback"]
    return next((result["text"] for result in reply["results"] if result["main"]), None)


def test_python_is_a_notebook(sandbox):
    first = cell(sandbox, "import os\nn = 6\nprint('out')\nos.system('echo err >&2')\nn * 7")
    assert (first["stdout"], first["stderr"]) == ("out\n", "err\n")
    assert first["results"] == [{"main": True, "text": "42"}]

    failed = cell(sandbox, "def f():\n    return n / 0\n\nf()")
    assert (failed["error"]["name"], failed["error"]["line"]) == ("ZeroDivisionError", 2)
    assert "line 4, in <module>\n    f()" in failed["error"]["traceback"]
    assert "runner" not in failed["error"]["traceback"]

    stopped = cell(sandbox, "n = 7\nwhile True: pass", timeout_s=1)
    assert stopped["timed_out"] and not stopped["context_lost"]
    assert stopped["error"]["name"] == "KeyboardInterrupt"
    assert value(sandbox, "n") == "7"

    rich = cell(sandbox, "class A:\n    def _repr_html_(self): return '<hr>'\nA()")
    assert rich["results"][0]["html"] == "<hr>"
    assert rich["execution_count"] == 5


def test_contexts_are_apart_and_can_be_lost_or_removed(api, sandbox):
    other = {"context": "other", "user": "nobody", "cwd": "/tmp", "env": {"A": "b"}}
    value(sandbox, "n = 1")
    seen = value(
        sandbox, "import os; 'n' in dir(), os.getuid(), os.getcwd(), os.getenv('A')", **other
    )
    assert seen == "(False, 65534, '/tmp', 'b')"
    assert sandbox.get("processes")["processes"] == []

    lost = cell(sandbox, "os.abort()", **other)
    assert lost["context_lost"] and "signal 6" in lost["error"]["message"]
    api.delete(f"{sandbox.url}/contexts/other")
    assert [context["name"] for context in sandbox.get("contexts")["contexts"]] == ["python"]
    assert value(sandbox, "n") == "1"


def test_a_context_forks_and_only_unseeded_generators_diverge(sandbox):
    value(sandbox, "import random\nseeded = random.Random(1)\nn = 41")
    family = [sandbox, *sandbox.fork(2)]
    assert {value(member, "n += 1; n") for member in family} == {"42"}
    assert len({value(member, "random.random()") for member in family}) == 3
    assert len({value(member, "seeded.random()") for member in family}) == 1

    value(sandbox, "random.seed(1)")
    assert len({value(member, "random.random()") for member in [sandbox, *sandbox.fork(1)]}) == 1


def test_javascript_is_a_notebook_and_forks(sandbox):
    js = {"language": "javascript"}
    value(sandbox, "const os = await import('os'); let n = await 41; Math.random()", **js)
    assert cell(sandbox, "console.log(os.platform())", **js)["stdout"] == "linux\n"
    assert cell(sandbox, "\nnull.x", **js)["error"]["line"] == 2
    assert cell(sandbox, "while (true);", timeout_s=1, **js)["timed_out"]

    family = [sandbox, *sandbox.fork(2)]
    assert {value(member, "++n", **js) for member in family} == {"42"}
    assert len({value(member, "Math.random()", **js) for member in family}) == 3


@pytest.mark.long
def test_a_cell_that_will_not_stop_costs_its_context(sandbox):
    deaf = "signal.signal(signal.SIGINT, signal.SIG_IGN); n = 1; signal.pause()"
    value(sandbox, "import signal")
    reply = cell(sandbox, deaf, timeout_s=1)
    assert reply["timed_out"] and reply["context_lost"]
    assert value(sandbox, "'n' in dir()") == "False"


@pytest.fixture(scope="module")
def science():
    recipe = Path(__file__).parent / "support/science.sh"
    folder = subprocess.check_output([REPOSITORY / "guest/cached.sh", "science", "", recipe])
    return Path(folder.decode().strip(), "science.tar").read_bytes()


@pytest.mark.long
@pytest.mark.time_limit(1200)
def test_numpy_pandas_and_matplotlib(science, api, sandbox):
    api.put(f"{sandbox.url}/archive", science, path="/")
    slow = {"timeout_s": 600}

    value(sandbox, "import numpy as np; rng = np.random.default_rng; a, b = rng(), rng(1)", **slow)
    value(sandbox, "for _ in range(200): rng()", **slow)
    family = [sandbox, *sandbox.fork(2)]
    for draw, distinct in [("np.random.rand()", 3), ("a.random()", 3), ("b.random()", 1)]:
        assert len({value(member, draw) for member in family}) == distinct, draw
    value(sandbox, "np.random.seed(1)")
    assert len({value(member, "np.random.rand()") for member in [sandbox, *sandbox.fork(1)]}) == 1

    (table,) = cell(sandbox, "import pandas; pandas.DataFrame({'a': [7]})", **slow)["results"]
    assert "<td>7</td>" in table["html"]

    plots = "import matplotlib.pyplot as plt\nplt.plot([1, 2]); plt.show()\nplt.bar([1], [2]);"
    shown, left_open = cell(sandbox, plots, **slow)["results"]
    assert shown["png"] != left_open["png"]
    assert base64.b64decode(shown["png"]).startswith(PNG_SIGNATURE)
    (figure,) = cell(sandbox, "figure, _ = plt.subplots(); figure", **slow)["results"]
    assert figure["main"] and base64.b64decode(figure["png"]).startswith(PNG_SIGNATURE)


@pytest.mark.long
def test_a_fork_interrupts_a_running_cell_in_the_child_only(sandbox):
    code = "import os, time\nx = 1\nprint('began')\nwhile not os.path.exists('go'): time.sleep(0.1)"
    body = {"code": code, "stream": True}
    with sandbox.api.stream("POST", f"{sandbox.url}/code", body) as events:
        assert next(events)["data"] == "began\n"
        (child,) = sandbox.fork()
        assert child.post("code", code="x", timeout_s=60)["results"][0]["text"] == "1"
        sandbox.write("go", "")
        (done,) = events
    assert (done["type"], done["error"]) == ("done", None)
