"""E2B's network settings. The daemon can reach only the servers that `sites` runs on loopback."""

import json

import pytest
from e2b_bridge import Bridge

import e2b
from e2b import ALL_TRAFFIC, Sandbox


def reaches(box, *names):
    """Of these sites, the ones that answer."""
    attempt = "read -r banner </dev/tcp/$name.site.test/22 && echo $name"
    script = f"for name in {' '.join(names)}; do {attempt}; done; true"
    return box.commands.run(script).stdout.split()


def test_the_network_is_open_within_the_ceiling_until_it_is_closed(daemon, sites, tmp_path):
    def secrets():
        return daemon.api.get("/v1/secrets")["secrets"]

    with Bridge(daemon, tmp_path), Sandbox.create() as box:
        assert reaches(box, "www", "api", "forbidden") == ["www", "api"]
        with pytest.raises(e2b.SandboxException, match="ceiling"):
            box.update_network({"allow_out": ["forbidden.site.test"], "deny_out": [ALL_TRAFFIC]})

        rule = [{"transform": {"headers": {"X-Token": "the real value"}}}]
        rules = {"api.site.test": rule, "www.site.test": rule}
        box.update_network(
            {"allow_out": ["api.site.test"], "deny_out": [ALL_TRAFFIC], "rules": rules}
        )
        assert reaches(box, "www", "api") == ["api"]
        box.commands.run("curl -sSf https://api.site.test/hello")
        assert sites.requests[-1]["x-token"] == "the real value"
        assert box.get_info().network == {"allow_out": ["api.site.test"], "deny_out": [ALL_TRAFFIC]}
        assert "real value" not in json.dumps(daemon.api.list("sandboxes"))

        (fork,) = box.fork()
        box.update_network({"allow_internet_access": False})
        assert reaches(box, "www", "api") == [] and len(secrets()) == 1
        fork.kill()
        assert secrets() == []

        daemon.configure(sites.config + "ceiling_deny = *")
        daemon.reload()
        box.update_network({})
        assert daemon.api.get(f"/v1/sandboxes/{box.sandbox_id}/network")["allow"] == []
        Sandbox.create().kill()
        daemon.configure(sites.config)
        daemon.reload()
