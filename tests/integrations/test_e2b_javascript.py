"""E2B's own JavaScript SDKs, against `hutch e2b` and real guests."""

import shutil
import subprocess
from pathlib import Path

from e2b_bridge import Bridge

SUITE = Path(__file__).with_name("e2b_sdk.test.js")


def test_the_javascript_sdks(daemon, node_project, tmp_path):
    shutil.copy(SUITE, node_project)
    with Bridge(daemon, tmp_path):
        command = ["node", "--test-reporter=tap", SUITE.name]
        run = subprocess.run(command, cwd=node_project, capture_output=True, text=True, check=False)
    passed = f"# pass {SUITE.read_text().count(chr(10) + 'test(')}\n"
    assert run.returncode == 0 and passed in run.stdout, run.stdout + run.stderr
