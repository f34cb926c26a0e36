"""The examples in the README and the docs."""

import re

import pytest
from support import REPOSITORY


def blocks(page, language):
    """Values for `parametrize`: the page's fenced blocks in one language, named by their headings."""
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
