"""The network of a daemon that is not root's. It has its own, so it stands apart from the rest."""

import contextlib
import os

import pytest
from support.sites import Sites


@pytest.mark.long
def test_rules_and_secrets_work_without_root(make_daemon):
    daemon = make_daemon(user="nobody" if os.geteuid() == 0 else None)
    with contextlib.closing(Sites(daemon.scratch)) as sites:
        daemon.configure(sites.config)
        daemon.start()
        daemon.hutch("secret", "set", "TOKEN", "--host", "api.site.test", input="value")
        urls = ["https://api.site.test/hello", "https://www.site.test/hello"]
        result = daemon.hutch("run", "--secret", "TOKEN", "--", "curl", "-s", *urls, status=None)

    assert result.stdout == "hello" and "--allow www.site.test:443" in result.stderr
    assert [each["authorization"] for each in sites.requests] == ["Bearer value"]
