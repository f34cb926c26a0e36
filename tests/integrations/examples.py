"""The examples in the README and the docs."""

import re
import types

import pytest
from support import REPOSITORY


def blocks(page, language):
    """For `parametrize`: the page's fenced blocks in one language, named by their headings."""
    found = []
    heading = page
    pattern = r"^#+ ([^\n]+)$|^```(\w*)\n(.*?)^```$"
    for match in re.finditer(pattern, (REPOSITORY / page).read_text(), re.MULTILINE | re.DOTALL):
        if match[1]:
            heading = re.sub(r"\W+", "-", match[1].lower()).strip("-")
        elif match[2] == language:
            found.append(pytest.param(match[3], id=heading))
    assert found, f"{page} has no examples in {language}"
    return found


def load(page, heading):
    """Runs the Python example under a heading, and returns what it defines."""
    (code,) = (block.values[0] for block in blocks(page, "python") if block.id == heading)
    names = {}
    exec(compile(code, page, "exec"), names)
    return types.SimpleNamespace(**names)
