"""
Fixtures for tests against real guests. One daemon serves the whole run, and each test finds it
running and empty.

    HUTCH_BUILD       the build to test (default: build/)
    HUTCH_TEST_HOME   a state folder to keep between runs, so that the template boots only once
"""

import contextlib
import os
import signal
import sys

import pytest

sys.dont_write_bytecode = True
pytest.register_assert_rewrite("support")

from support import ApiError, Daemon  # noqa: E402
from support.sites import sites_for  # noqa: E402

# A shell starts a background job with these ignored, and all that a test runs would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGQUIT, signal.SIG_DFL)

TIME_LIMIT_S = 300
LONG_TIME_LIMIT_S = 4 * 3600
LOG_TAIL_BYTES = 16000

# The daemons that a test uses, each with the size of its log when the test began.
watched_logs = pytest.StashKey[dict]()
the_shared_daemon = pytest.StashKey[Daemon]()


def watch_log(request, daemon):
    request.node.stash.setdefault(watched_logs, {})[daemon] = daemon.log_path.stat().st_size


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_call(item):
    marker = item.get_closest_marker("time_limit")
    default = LONG_TIME_LIMIT_S if item.get_closest_marker("long") else TIME_LIMIT_S
    limit = marker.args[0] if marker else default
    signal.signal(signal.SIGALRM, lambda *_: pytest.fail(f"the test ran for more than {limit} s"))
    signal.alarm(limit)
    yield
    signal.alarm(0)


def consoles_of_the_crashed(daemon):
    for described in daemon.api.list("sandboxes", state="crashed"):
        console = daemon.api.get(f"/v1/sandboxes/{described['id']}/logs")
        yield f"console of {described['id']}", console[-LOG_TAIL_BYTES:].decode(errors="replace")


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item):
    report = (yield).get_result()
    if report.failed:
        for daemon, offset in item.stash.get(watched_logs, {}).items():
            if daemon.log_path.exists():
                report.sections.append(("hutchd's log", daemon.log(offset)[-LOG_TAIL_BYTES:]))
            with contextlib.suppress(OSError, ApiError):
                report.sections += consoles_of_the_crashed(daemon) if daemon.pid else []


@pytest.fixture(scope="session")
def shared_daemon(request):
    """For fixtures of a wider scope than one test. Tests use `daemon`."""
    daemon = Daemon(home=os.environ.get("HUTCH_TEST_HOME"))
    request.config.stash[the_shared_daemon] = daemon
    try:
        daemon.start().sweep()
        yield daemon
    finally:
        daemon.close()


@pytest.fixture
def daemon(request, shared_daemon):
    """The shared daemon. A test may stop it or change its config; both are put right afterwards."""
    config_path = shared_daemon.home / "hutch.conf"
    config = config_path.read_text()
    watch_log(request, shared_daemon)
    if not shared_daemon.pid:
        shared_daemon.start()

    yield shared_daemon

    if config_path.read_text() != config:
        config_path.write_text(config)
        shared_daemon.stop(signal.SIGUSR1)
    if not shared_daemon.pid:
        shared_daemon.start()
    shared_daemon.sweep()


@pytest.fixture
def make_daemon(request):
    """Makes another Daemon, not yet started. Under emulation each is slow: prefer `daemon`."""
    shared = request.config.stash.get(the_shared_daemon, None)
    if shared and "daemon" not in request.fixturenames:
        shared.stop()  # its emulated host would only hold memory meanwhile

    def make(*arguments, **options):
        daemon = Daemon(*arguments, **options)
        request.addfinalizer(daemon.close)
        watch_log(request, daemon)
        return daemon

    return make


@pytest.fixture
def api(daemon):
    return daemon.api


@pytest.fixture
def hutch(daemon):
    return daemon.hutch


@pytest.fixture
def host(daemon):
    return daemon.host


@pytest.fixture
def make_sandbox(daemon):
    """Takes the fields of POST /v1/sandboxes."""
    return daemon.create


@pytest.fixture
def sandbox(make_sandbox):
    return make_sandbox()


@pytest.fixture(scope="module")
def running_sites(shared_daemon, tmp_path_factory):
    with sites_for(shared_daemon, tmp_path_factory.mktemp("sites")) as sites:
        yield sites


@pytest.fixture
def sites(running_sites, api):
    """Servers and a resolver on loopback, which are all that the daemon's sandboxes can reach."""
    running_sites.reset()
    yield running_sites
    for secret in api.get("/v1/secrets")["secrets"]:
        api.delete(f"/v1/secrets/{secret['name']}")
