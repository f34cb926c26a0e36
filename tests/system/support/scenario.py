"""Small tools for writing a scenario."""

import time

import pytest


def wait_until(condition, what=None, timeout=60):
    """Calls `condition` until it returns something true, and returns that."""
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    pause = 0.02
    while not (result := condition()):
        if time.monotonic() > deadline:
            pytest.fail(f"waited {timeout} s for {what or 'a condition'}; it is still {result!r}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.5)
    return result


def count(small, full):
    """Values for `parametrize`: `make test` runs the small one, and `make test-long` the full."""
    return [pytest.param(small, id="small"), pytest.param(full, id="full", marks=pytest.mark.long)]
