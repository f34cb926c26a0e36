"""What a sandbox can reach, and what it cannot. All of it is on loopback: see support/sites.py."""

import json
import signal

import pytest
from support import wait_until
from support.sites import BANNER, PATIENCE_S, connections

pytestmark = pytest.mark.usefixtures("sites")

NO_NETWORK = {"allow": [], "deny": [], "secrets": []}
SSH = "ssh.site.test:22"


def greeting(sandbox, place=SSH):
    """The result of reading a first line from a server, which is cheaper than starting curl."""
    device = "/dev/tcp/" + place.replace(":", "/")
    return sandbox.exec(["bash", "-c", f"read -r line <{device} && echo $line"])


def reaches(sandbox, place=SSH):
    return greeting(sandbox, place)["stdout"].strip() == BANNER


def heard(sandbox):
    return sandbox.read("/tmp/heard").decode().split()


def hold_connection(sandbox, sites):
    """Returns the server's end of a connection whose bytes the guest copies to /tmp/heard."""
    script = "exec >/tmp/heard; cat </dev/tcp/ssh.site.test/22; echo closed"
    sandbox.post("processes", argv=["bash", "-c", script])
    server = sites.greeted.get(timeout=PATIENCE_S)
    wait_until(lambda: heard(sandbox) == [BANNER], "the banner")
    return server


def gateway_pid(host, sandbox):
    [machine] = host.machines(sandbox)
    return host.exec(f"cut -d' ' -f1 {machine}/gateway-process 2>/dev/null").stdout.decode().strip()


def test_nothing_is_reached_or_looked_up_without_a_rule(sandbox, sites, host):
    assert sandbox.created["network"] == NO_NETWORK
    assert sandbox.exec("true")["denied"] == [] and not gateway_pid(host, sandbox)

    unmapped = f"unmapped.test:{sites.http_port}"
    result = sandbox.exec(f"curl -sS http://www.site.test/hello http://{unmapped}/hello")
    assert result["exit_code"] != 0 and result["stdout"] == ""
    assert result["denied"] == ["www.site.test", "unmapped.test"]
    assert result["would_allow"] == ["www.site.test:80", unmapped]
    assert connections(sandbox, host="www.site.test", port=80, verdict="denied", rule=None)
    assert sandbox.exec("true")["denied"] == []

    code = "import socket\nsocket.create_connection(('ssh.site.test', 22)).recv(1)"
    assert sandbox.post("code", code=code)["denied"] == ["ssh.site.test"]
    assert sites.lookups == [] and sites.requests == []


def test_rules_match_names_wildcards_ports_and_groups_and_deny_wins(make_sandbox, sites):
    policy = {"allow": ["@web", "*.site.test:22"], "deny": ["bad.site.test"]}
    sandbox = make_sandbox(network=policy)
    assert sandbox.get("network") == NO_NETWORK | policy

    # The second shows that the guest trusts the operator's extra CA.
    both = sandbox.run("curl -sS http://www.site.test/hello https://www.site.test/hello")
    assert both == "hellohello"
    [event] = connections(sandbox, host="www.site.test", port=80, verdict="allowed")
    assert event["rule"] == "www.site.test:80"
    assert event["sent_bytes"] > len("GET /hello") and event["received_bytes"] > len("hello")

    assert reaches(sandbox)
    assert greeting(sandbox, "ssh.site.test:80")["would_allow"] == ["ssh.site.test:80"]
    for name in "bad.site.test", "forbidden.site.test":
        result = greeting(sandbox, f"{name}:22")
        assert (result["stdout"], result["denied"], result["would_allow"]) == ("", [name], [])
    assert connections(sandbox, host="bad.site.test", verdict="denied", rule="bad.site.test")
    assert "ceiling" in connections(sandbox, host="forbidden.site.test")[0]["reason"]
    assert sites.lookups == []


def test_the_host_is_reached_only_by_a_rule_that_names_it(api, make_sandbox, sites):
    by_name, by_alias = (
        f"{name}:{sites.greeter_port}" for name in ("a.test", "host.hutch.internal")
    )
    sandbox = make_sandbox(network={"allow": ["*"]})
    assert greeting(sandbox, by_name)["denied"] == ["a.test"]
    assert "internal address" in connections(sandbox, host="a.test")[0]["reason"]
    assert greeting(sandbox, by_alias)["denied"] == ["host.hutch.internal"]
    assert sites.greeted.empty()

    api.put(f"{sandbox.url}/network", {"allow": ["a.test", "127.0.0.0/8", by_alias]})
    assert reaches(sandbox, by_name) and reaches(sandbox, by_alias)
    assert set(sites.lookups) == {"a.test"}


def test_http_rules_limit_method_and_path(make_sandbox, sites):
    rule = {"host": "www.site.test", "methods": ["GET"], "paths": ["/hello"]}
    sandbox = make_sandbox(network={"allow": [rule]})
    each = "-sS -o /dev/null -w %{http_code}, https://www.site.test"
    result = sandbox.exec(f"curl {each}/hello --next {each}/echo --next -d x {each}/hello")
    assert result["stdout"] == "200,403,403,", result
    assert result["would_allow"] == ["GET www.site.test:443 /echo", "POST www.site.test:443 /hello"]
    assert [(each["method"], each["path"]) for each in sites.requests] == [("GET", "/hello")]
    assert connections(sandbox, verdict="denied", method="POST", path="/hello")


def test_a_connection_survives_a_fork_and_ends_with_its_rule(api, make_sandbox, sites):
    parent = make_sandbox(network={"allow": [SSH]})
    server = hold_connection(parent, sites)
    [child] = parent.fork()
    server.request.sendall(b"later\n")
    wait_until(lambda: heard(parent) == [BANNER, "later"], "the parent's connection to go on")
    wait_until(lambda: heard(child) == [BANNER, "closed"], "the child's copy to end")

    assert api.put(f"{parent.url}/network", {}) == NO_NETWORK
    assert server.closed.wait(PATIENCE_S)
    wait_until(lambda: heard(parent)[-1] == "closed", "the guest to notice")
    assert connections(parent, host="ssh.site.test", verdict="revoked")
    assert not reaches(parent) and reaches(child)


def test_a_checkpoint_or_a_rollback_grants_nothing(api, make_sandbox):
    sandbox = make_sandbox(network={"allow": [SSH]})
    assert reaches(sandbox)
    checkpoint = sandbox.checkpoint()
    assert greeting(make_sandbox(checkpoint=checkpoint["id"]))["denied"] == ["ssh.site.test"]

    api.put(f"{sandbox.url}/network", {"allow": ["other.site.test:22"]})
    sandbox.rollback(checkpoint)
    assert not reaches(sandbox) and reaches(sandbox, "other.site.test:22")

    sandbox.post("hibernate")
    api.put(f"{sandbox.url}/network", {"allow": [SSH]})
    assert sandbox.state == "hibernated"
    assert reaches(sandbox)


def test_a_gateway_is_jailed_adopted_replaced_and_ended(daemon, host, make_sandbox):
    used, unused = (make_sandbox(network={"allow": [SSH]}) for _ in range(2))
    assert reaches(used)
    pid = gateway_pid(host, used)
    status = host.run(f"cat /proc/{pid}/status").split()
    assert status[status.index("Seccomp:") + 1] == "2"
    assert int(status[status.index("CapEff:") + 1], 16) == 0
    assert host.run(f"sed -n '3,$s/:.*//p' /proc/{pid}/net/dev") == "lo"

    daemon.restart(signal.SIGKILL)
    assert reaches(used) and reaches(unused)
    assert gateway_pid(host, used) == pid

    host.run(f"kill -9 {pid}")
    wait_until(lambda: reaches(used), "another gateway")
    assert "gateway_failed" in [event["type"] for event in used.get("events")]

    pid = gateway_pid(host, used)
    used.remove()
    wait_until(lambda: host.exec(f"test -e /proc/{pid}").returncode, "the gateway to end")


def test_the_operators_proxy_and_limit_apply(daemon, make_sandbox, sites):
    daemon.configure(f"{sites.config}proxy = 127.0.0.1:{sites.proxy_port}\nmax_connections = 1")
    daemon.restart()
    port = sites.greeter_port
    sandbox = make_sandbox(network={"allow": [SSH, "a.test", "127.0.0.1"]})
    assert greeting(sandbox, f"a.test:{port}")["stdout"] == f"CONNECT 127.0.0.1:{port} HTTP/1.1\n"
    assert connections(sandbox, host="a.test", verdict="allowed")

    hold_connection(sandbox, sites)
    assert not reaches(sandbox)
    assert connections(sandbox, verdict="failed") and sites.greeted.empty()


@pytest.mark.parametrize(
    ("policy", "code", "words"),
    [
        ({"allow": ["a..test"]}, "invalid_request", '"allow"'),
        ({"allow": "a.test"}, "invalid_request", "an array"),
        ({"alow": []}, "invalid_request", "alow"),
        ({"deny": ["@nothing"]}, "not_found", "@nothing"),
        ({"secrets": ["MISSING"]}, "not_found", "hutch secret ls"),
        ({"allow": ["forbidden.site.test"]}, "permission_denied", "ceiling"),
    ],
)
def test_a_bad_policy_is_refused(api, policy, code, words):
    error = api.fails("POST", "/v1/sandboxes", {"network": policy})
    assert error.code == code and words in error.message
    assert api.list("sandboxes") == []


def test_the_command_line_says_what_to_allow_and_changes_a_policy(hutch):
    read = ["bash", "-c", "head -1 </dev/tcp/ssh.site.test/22"]
    denied = hutch("run", "--", *read, status=None)
    assert denied.stderr.splitlines()[-1] == f"hutch: to permit that, add: --allow {SSH}"
    assert hutch("run", "--allow", SSH, "--", *read).stdout.strip() == BANNER

    limited = "GET www.site.test:443 /hello"
    name = hutch("create", "--allow", limited, "--deny", "bad.site.test").stdout.strip()
    assert hutch("network", name).stdout == f"allow  {limited}\ndeny   bad.site.test\n"
    changed = hutch("network", name, "--remove", limited, "--allow", "@web", "--json")
    assert json.loads(changed.stdout) == {
        "allow": ["@web"],
        "deny": ["bad.site.test"],
        "secrets": [],
    }
    assert "no network" in hutch("network", name, "--clear").stderr
