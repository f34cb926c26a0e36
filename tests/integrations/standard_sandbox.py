"""LangChain's suite with no exceptions. test_deepagents.py runs it under an older deepagents."""

import pytest
from langchain_tests.integration_tests.sandboxes import SandboxIntegrationTests

from hutch import Sandbox
from hutch.deepagents import HutchBackend


class Standard(SandboxIntegrationTests):
    @pytest.fixture(scope="class")
    @classmethod
    def sandbox(cls, running_daemon):
        with Sandbox() as box:
            box.files.change(".", owner="nobody")
            yield HutchBackend(box, user="nobody")


class TestAsItIs(Standard):
    @pytest.fixture(scope="class")
    @classmethod
    def running_daemon(cls):
        """It is the caller's."""
