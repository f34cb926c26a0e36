"""One daemon with several users: owners, admins, quotas, the policy program and the audit log."""

import concurrent.futures
import contextlib
import grp
import http.client
import io
import json
import os
import pwd
import re
import resource
import select
import signal
import subprocess
import time

import pytest
from support import REPOSITORY, ApiError, wait_until
from support.contract import document
from support.oci import Image, busybox, entry, tar
from support.registry import StandIn
from support.sites import Sites, connections
from support.users import User

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="only root can be other users")

# Names that every Debian and Ubuntu has, which an emulated host must ask the real one about.
ADA = pwd.getpwnam("daemon").pw_uid
TEAM, ADMINS = grp.getgrnam("staff").gr_gid, grp.getgrnam("adm").gr_gid
BOB, THRIFTY, HOARDER, ADMIN, STRANGER, MEMBERS = range(61002, 61008)

JUDGE = """#!/bin/sh
case $(tee -a "${0%/*}/questions") in
*contraband*) echo "deny: that is contraband" ;;
*stumble*) echo allow; echo "the analyser stumbled" >&2; exit 1 ;;
*) echo allow ;;
esac
"""


def config_for(folder):
    return f"""
        [users]
        allow = group:{MEMBERS}
        admin_group = adm
        [quota]
        ceiling_deny = api.site.test
        [quota user:daemon]
        ceiling_deny = www.site.test
        [quota group:staff]
        [quota user:{THRIFTY}]
        sandboxes = 2
        memory_mib = 512
        checkpoints = 1
        pooled = 1
        images = 1
        [quota user:{HOARDER}]
        storage_mib = 1
        [policy]
        program = {folder}/judge
        timeout_s = 100
        [audit]
        file = {folder}/audit.log
    """


@pytest.fixture(scope="module")
def site(shared_daemon, tmp_path_factory):
    """Web servers, and a daemon that is set up for sharing, with its files in their folder."""
    with contextlib.closing(Sites(tmp_path_factory.mktemp("users"))) as sites:
        (sites.folder / "judge").write_text(JUDGE)
        (sites.folder / "judge").chmod(0o755)
        shared_daemon.configure(sites.config + config_for(sites.folder))
        shared_daemon.stop(signal.SIGUSR1)
        yield sites
        shared_daemon.stop(signal.SIGUSR1)
        shared_daemon.configure("")


@pytest.fixture
def user(site, daemon):
    for name in "questions", "audit.log":
        (site.folder / name).unlink(missing_ok=True)
    yield lambda uid, *groups: User(daemon, uid, [MEMBERS, *groups])
    for secret in daemon.api.get("/v1/secrets")["secrets"]:
        daemon.api.delete(f"/v1/secrets/{secret['name']}", headers={"Hutch-Owner": secret["owner"]})


@pytest.fixture
def ada(user):
    return user(ADA, TEAM)


@pytest.fixture
def bob(user):
    return user(BOB)


@pytest.fixture
def admin(user, daemon):
    return User(daemon, ADMIN, [ADMINS])


def json_lines(path):
    return [json.loads(line) for line in path.read_text().split("\n")[:-1]]


def audited(site, **wanted):
    """Waits for the first such record."""

    def found():
        records = json_lines(site.folder / "audit.log")
        return next((record for record in records if wanted.items() <= record.items()), None)

    return wait_until(found, f"an audit record with {wanted}")


def routes_under(prefix, name):
    for template, item in document()["paths"].items():
        if template.startswith(prefix + "/{"):
            path = re.sub(r"\{\w+\}", "1", re.sub(r"\{\w+\}", name, template, count=1))
            yield from ((method.upper(), path) for method in item if method != "parameters")


def refusal(action, *arguments, **options):
    with pytest.raises(ApiError) as raised:
        action(*arguments, **options)
    return raised.value


def test_what_one_user_has_does_not_exist_for_another(ada, bob, admin, daemon):
    hers = ada.create(name="work")
    saved = hers.checkpoint(name="saved")
    ada.put("/v1/secrets/TOKEN", {"value": "hers", "hosts": ["other.site.test"]})
    ada.put("/v1/pools/warm", {"checkpoint": "saved", "size": 0})
    assert hers.created["owner"] == saved["owner"] == ada.owner

    assert [bob.names(kind) for kind in ("sandboxes", "checkpoints", "secrets")] == [[], [], []]
    assert bob.names("pools") == ["default"]
    assert all(event.get("sandbox") != hers.id for event in bob.get("/v1/events"))
    assert [each["owner"] for each in bob.get("/v1/usage")["owners"]] == [bob.owner]
    tries = [*routes_under("/v1/sandboxes", hers.id), *routes_under("/v1/checkpoints", saved["id"])]
    assert len(tries) > 40
    for method, path in [*tries, ("GET", "/v1/pools/warm"), ("DELETE", "/v1/secrets/TOKEN")]:
        body = {"reference": "127.0.0.1:9/none"} if path.endswith("/push") else None
        expected = "permission_denied" if path.endswith("publish") else "not_found"
        assert bob.fails(method, path, body).code == expected, f"{method} {path}"
    assert refusal(bob.create, checkpoint=saved["id"]).code == "not_found"
    assert refusal(bob.create, network={"secrets": ["TOKEN"]}).code == "not_found"
    assert bob.acting_for(ada.owner).fails("GET", "/v1/sandboxes").code == "permission_denied"
    assert "may not use" in User(daemon, STRANGER).fails("GET", "/v1/info").message

    his = bob.create(name="work")
    assert refusal(his.rollback, saved).code == "not_found"
    assert bob.get("/v1/sandboxes/work")["id"] == his.id

    assert {each["id"] for each in admin.list("sandboxes")} == {hers.id, his.id}
    assert admin.names("secrets") == ["TOKEN"] and "warm" in admin.names("pools")
    assert "another owner has" in admin.fails("GET", "/v1/sandboxes/work").message
    assert admin.acting_for("user:daemon").get("/v1/sandboxes/work")["id"] == hers.id
    assert re.search(rf"{hers.id} .* user:daemon\n", admin.hutch("ls").stdout)
    assert "OWNER" not in ada.hutch("ls").stdout
    admin.delete(hers.url)
    assert ada.names("sandboxes") == []


def test_a_group_owns_what_its_members_make_for_it(ada, bob, user, site):
    id_ = ada.hutch("--owner", "group:staff", "create", "--name", "shared").stdout.strip()
    assert ada.names("sandboxes") == []

    colleague = user(BOB, TEAM)
    environment = {"HUTCH_OWNER": f"group:{TEAM}"}
    assert colleague.hutch("exec", "shared", "--", "echo", "hi", env=environment).stdout == "hi\n"
    record = audited(site, action="command", sandbox=id_)
    assert (record["uid"], record["owner"]) == (BOB, f"group:{TEAM}")
    assert "not in that group" in bob.hutch("--owner=group:staff", "ls", status=1).stderr
    assert "has quotas" in bob.acting_for(f"group:{BOB}").fails("GET", "/v1/sandboxes").message


def test_an_admin_publishes_a_checkpoint_and_its_pool_and_takes_them_back(ada, bob, admin):
    source = admin.create()
    source.write("/tmp/note", "for all")
    saved = source.checkpoint(name="base")
    admin.put("/v1/pools/warm", {"checkpoint": "base", "size": 1})
    assert "publish the checkpoint" in admin.fails("POST", "/v1/pools/warm/publish").message

    admin.hutch("checkpoints", "publish", "base")
    wait_until(lambda: admin.get("/v1/pools/warm")["ready"], "the pool to fill")
    assert ada.create(checkpoint="base").read("/tmp/note") == b"for all"
    assert admin.get("/v1/pools/warm")["hits"] == 0
    admin.hutch("pool", "publish", "warm")
    his = bob.create(checkpoint="base")
    assert (his.created["owner"], bob.get("/v1/pools/warm")["hits"]) == (bob.owner, 1)
    assert bob.get("/v1/checkpoints/base")["owner"] == "everyone"
    for path in "checkpoints/base", "pools/warm", "pools/default":
        assert "is published" in bob.fails("DELETE", f"/v1/{path}").message

    bob.put("/v1/pools/his", {"checkpoint": "base", "size": 0})
    admin.hutch("pool", "unpublish", "warm")
    assert admin.post("/v1/checkpoints/base/unpublish")["owner"] == admin.owner
    assert admin.names("pools") == ["default", "warm"]
    assert refusal(bob.create, checkpoint=saved["id"]).code == "not_found"
    assert his.read("/tmp/note") == b"for all"


def test_images_are_private_until_published_and_count_against_their_owner(user, bob, admin):
    thrifty = user(THRIFTY)
    archive = tar(entry("data", os.urandom(1 << 20)))
    for _ in "added", "replaced":
        thrifty.post("/v1/images/import", archive, name="tool")
    error = thrifty.fails("POST", "/v1/images/import", archive, name="b")
    assert "quota of images" in error.message
    assert thrifty.usage()["current"]["storage_mib"] >= 1
    assert bob.names("images") == ["default"] and "tool:latest" in admin.names("images")
    assert refusal(bob.create, image="tool", pull="never").code == "not_found"
    assert thrifty.fails("POST", "/v1/images/tool/publish").code == "permission_denied"

    admin.hutch("--owner", thrifty.owner, "image", "publish", "tool")
    assert bob.get("/v1/images/tool")["owner"] == "everyone"
    assert "is published" in thrifty.fails("DELETE", "/v1/images/tool").message
    assert {"images": 0, "storage_mib": 0}.items() <= thrifty.usage()["current"].items()
    admin.hutch("image", "unpublish", "tool")
    assert bob.names("images") == ["default"]


def test_booting_an_owners_image_counts_against_them_even_for_an_empty_pool(user):
    thrifty = user(THRIFTY)
    image = Image([entry("data")])
    thrifty.post("/v1/images/import", image.archive(), name="server")
    thrifty.put("/v1/pools/empty", {"image": "server", "size": 0, "memory_mib": 1024})
    error = wait_until(lambda: thrifty.get("/v1/pools/empty")["error"], "the pool to fail")
    assert "quota of memory_mib" in str(error)


def test_a_quota_holds_one_owner_back_and_nobody_else(user, bob):
    def assert_at_quota(item, action, *arguments, **options):
        error = refusal(action, *arguments, **options)
        assert (error.status, error.code) == (429, "no_capacity")
        assert f"quota of {item}" in error.message

    thrifty = user(THRIFTY)
    with concurrent.futures.ThreadPoolExecutor() as threads:
        attempts = [threads.submit(thrifty.create) for _ in range(4)]
    (first,) = [attempt.result() for attempt in attempts if not attempt.exception()]
    assert_at_quota("memory_mib", first.fork)
    first.checkpoint(name="only")
    assert_at_quota("checkpoints", first.checkpoint)
    assert_at_quota("pooled", thrifty.put, "/v1/pools/warm", {"size": 2})

    first.post("hibernate")
    second = thrifty.create()
    assert_at_quota("sandboxes", thrifty.create)
    assert_at_quota("memory_mib", first.exec, "true")
    assert first.state == "hibernated"
    assert re.search(r" 2 / 2 +1 +512 MiB / 512 MiB ", thrifty.hutch("usage").stdout)
    assert bob.usage()["quota"]["sandboxes"] is None
    second.remove()
    assert first.run("echo awake") == "awake"


def test_storage_counts_layers_for_as_long_as_anything_needs_them(user):
    hoarder = user(HOARDER)
    sandbox = hoarder.create()
    assert hoarder.usage()["current"]["storage_mib"] == 0
    sandbox.write("/workspace/data", os.urandom(2 << 20))
    with concurrent.futures.ThreadPoolExecutor() as threads:
        attempts = [threads.submit(sandbox.checkpoint) for _ in range(3)]
    (saved,) = [attempt.result() for attempt in attempts if not attempt.exception()]
    assert "quota of storage_mib" in refusal(sandbox.checkpoint).message

    hoarder.delete(f"/v1/checkpoints/{saved['id']}")
    assert hoarder.usage()["current"]["storage_mib"] >= 2
    sandbox.remove()
    wait_until(lambda: hoarder.usage()["current"]["storage_mib"] == 0, "the layers to go")


def test_a_pull_or_an_import_is_cut_off_at_what_is_left_of_the_storage(user):
    hoarder = user(HOARDER)
    image = Image([entry("data", os.urandom(2 << 20))])
    with StandIn(image) as registry:
        pulled = refusal(hoarder.create, image=f"{registry.host}/large")
    imported = hoarder.fails("POST", "/v1/images/import", image.archive(), name="large")
    for error in pulled, imported:
        assert error.code == "no_capacity" and "1 MiB that are left" in error.message
    assert hoarder.names("images") == ["default"]


def test_an_import_that_outgrows_the_storage_is_stopped_before_its_end(user):
    archive = tar(entry("data", os.urandom(1 << 20) * 8))
    head = f"POST /v1/images/import?name=large HTTP/1.1\r\nContent-Length: {len(archive)}\r\n\r\n"
    unsent = io.BytesIO(archive)

    def is_answered_after_another_block():
        client.sendall(unsent.read(512))
        return select.select([client], [], [], 0)[0]

    with user(HOARDER).connect() as client:
        client.sendall(head.encode() + unsent.read(6 << 20))
        wait_until(is_answered_after_another_block, "the refusal")
        assert unsent.read(1), "all of it was taken"
        reply = http.client.HTTPResponse(client)
        reply.begin()
        assert reply.status == 429 and b"1 MiB that are left" in reply.read()


def test_an_image_that_fits_the_storage_may_take_more_while_it_is_unpacked(user):
    hoarder = user(HOARDER)
    archive = Image([entry("data", os.urandom(1300 << 10))], [entry(".wh.data")]).archive()

    def slowly():
        yield archive[: 1200 << 10]
        time.sleep(0.5)  # for the daemon to measure the unfinished file
        yield archive[1200 << 10 :]

    hoarder.post("/v1/images/import", slowly(), name="small")
    assert hoarder.usage()["current"]["storage_mib"] == 1


def test_the_operators_program_judges_a_pull_before_the_registry_hears_of_it(bob, site):
    with StandIn(Image([entry("data")])) as registry:
        reference = f"{registry.host}/contraband:1"
        for error in (
            refusal(bob.create, image=reference),
            bob.fails("PUT", "/v1/pools/warm", {"image": reference, "size": 0}),
            bob.fails("POST", "/v1/images/pull", {"reference": reference}),
            bob.fails("POST", "/v1/checkpoints/pull", {"reference": reference}),
        ):
            assert "that is contraband" in error.message
        assert registry.connections == 0

    asked = [(each["action"], each["request"]) for each in json_lines(site.folder / "questions")]
    assert asked == [
        *[("pull", {"kind": "image", "reference": reference, "name": reference})] * 3,
        ("pull", {"kind": "checkpoint", "reference": reference, "name": None}),
    ]
    audited(site, action="pull", verdict="denied", uid=BOB)


def test_a_flood_of_requests_is_refused_and_holds_nobody_else_back(ada, bob, daemon, site):
    usual = site.config + config_for(site.folder)
    daemon.configure(f"{usual}[limits]\nrequests_per_s = 1")
    daemon.reload()

    statuses = []
    while 429 not in statuses and len(statuses) < 1000:
        reply = bob.request("GET", "/v1/sandboxes")
        statuses.append(reply.status)
    assert statuses[:10] == [200] * 10 and reply.headers["Retry-After"] == "1"
    assert reply.value["error"]["code"] == "no_capacity"
    assert "requests_per_s" in reply.value["error"]["message"]
    limits = ada.get("/v1/info")["limits"]
    assert (limits["max_requests_per_s"], limits["max_request_burst"]) == (1, 10)

    daemon.configure(usual)
    daemon.reload()
    wait_until(lambda: bob.request("GET", "/v1/sandboxes").status == 200, "the next turn")


def test_each_owner_has_a_ceiling_and_the_hosts_reached_are_logged_and_counted(ada, bob, site):
    assert "ceiling" in refusal(ada.create, network={"allow": ["www.site.test"]}).message
    assert "ceiling" in refusal(bob.create, network={"allow": ["api.site.test"]}).message
    before = ada.usage()["totals"]

    sandbox = ada.create(network={"allow": ["*.site.test"]})
    urls = [f"http://{name}.site.test/hello" for name in ("api", "www", "forbidden")]
    result = sandbox.exec(["curl", "-sf", *urls])
    assert result["stdout"] == "hello"
    assert (result["denied"], result["would_allow"]) == (
        ["www.site.test", "forbidden.site.test"],
        [],
    )

    reached = audited(site, action="connect", verdict="allowed", sandbox=sandbox.id)
    assert (reached["host"], reached["port"], reached["owner"]) == ("api.site.test", 80, ada.owner)
    audited(site, action="connect", verdict="denied", host="www.site.test")
    ran = audited(site, action="command", sandbox=sandbox.id, user="daemon", uid=ADA)
    assert ran["request"]["argv"] == ["curl", "-sf", *urls]
    assert audited(site, action="api", sandbox=sandbox.id)["request"]["route"] == "/v1/sandboxes"

    (logged,) = connections(sandbox, verdict="allowed")
    sandbox.remove()
    used = {key: value - before[key] for key, value in ada.usage()["totals"].items()}
    assert (used["sandboxes"], used["commands"], used["connections"]) == (1, 1, 1)
    assert used["received_bytes"] >= logged["received_bytes"] > 0 and used["sent_bytes"] > 0
    assert used["cpu_ms"] > 0 and used["running_ms"] >= result["duration_ms"]
    assert used["memory_mib_ms"] == 512 * used["running_ms"]


def test_the_operators_program_judges_creates_and_commands(bob, site, daemon):
    error = refusal(bob.create, labels={"job": "contraband"})
    assert (error.status, error.message) == (
        403,
        "the operator's policy denies this: that is contraband",
    )
    assert bob.names("sandboxes") == []

    sandbox = bob.create(env={"TOKEN": "hush"})
    for attempt in (
        lambda: sandbox.exec("touch /tmp/ran contraband"),
        lambda: sandbox.post("code", code="open('/tmp/ran', 'w') # contraband"),
        lambda: sandbox.fork(env={"A": "contraband"}),
        lambda: bob.put(f"{sandbox.url}/network", {"allow": ["contraband.site.test"]}),
        lambda: bob.put("/v1/pools/contraband", {"size": 0}),
    ):
        assert "that is contraband" in refusal(attempt).message
    failed = bob.hutch("exec", sandbox.id, "--", "touch", "/tmp/ran", "stumble", status=125)
    assert "policy program failed" in failed.stderr and "the analyser stumbled" in daemon.log()
    assert sandbox.run("ls /tmp") == ""

    questions = json_lines(site.folder / "questions")
    actions = ["create", "create", "command", "code", "fork", "update", "pool", *["command"] * 2]
    assert [question["action"] for question in questions] == actions
    last = questions[-1]
    assert (last["uid"], last["owner"], last["request"]["command"]) == (BOB, bob.owner, "ls /tmp")
    assert (last["sandbox"]["id"], last["sandbox"]["env"]) == (sandbox.id, {"TOKEN": "hush"})
    assert "contraband" in audited(site, action="code", verdict="denied", uid=BOB)["reason"]
    assert "hush" not in (site.folder / "audit.log").read_text()

    manual = (REPOSITORY / "docs/users.md").read_text()
    example = re.search(r"```python\n(.*?)```", manual, re.DOTALL)[1]
    cell = {**questions[3], "request": {**questions[3]["request"], "code": "import ctypes"}}
    for question, answer in (questions[1], "allow"), (questions[3], "allow"), (cell, "deny"):
        command = ["/usr/bin/python3", "-c", example]
        output = subprocess.check_output(command, input=json.dumps(question), text=True)
        assert output.startswith(answer)


@pytest.mark.parametrize(
    ("config", "complaint"),
    [
        ("[policy]\nisolation = hardware", "requires hardware isolation"),
        ("[policy]\nprogram = missing", "missing cannot be run"),
        ("[audit]\nfile = missing/audit.log", "the audit log cannot be written"),
    ],
)
def test_a_daemon_that_cannot_keep_the_policy_does_not_start(
    config, complaint, shared_daemon, tmp_path
):
    (tmp_path / "hutch.conf").write_text(config)
    command = [shared_daemon.prefix / "bin/hutchd", "--state", tmp_path, "--accel", "emulate"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert result.returncode == 1 and complaint in result.stderr
    assert not (tmp_path / "hutch.sock").exists()


@pytest.mark.long
def test_a_reload_narrows_running_sandboxes_and_closes_the_socket_again(bob, daemon, site):
    sandbox = bob.create(network={"allow": ["www.site.test"]})
    saved = sandbox.checkpoint()
    assert sandbox.run("curl -sf http://www.site.test/hello") == "hello"

    tight = f"[quota {bob.owner}]\nsandboxes = 0\ncpus = 0\nceiling_deny = www.site.test"
    daemon.configure(site.config + config_for(site.folder) + tight)
    assert "not reloaded" not in daemon.reload()
    assert sandbox.exec("curl -sf http://www.site.test/hello")["denied"] == ["www.site.test"]
    assert "quota of sandboxes" in refusal(bob.create).message
    assert sandbox.rollback(saved)["state"] == "running"
    audited(site, action="configure")

    daemon.configure("")
    assert "not reloaded" not in daemon.reload()
    with pytest.raises(PermissionError):
        bob.get("/v1/info")


@pytest.mark.long
def test_what_an_image_leaves_in_its_template_is_its_owners_storage(ada, bob, admin, daemon, site):
    def stored(owner):
        return owner.usage()["current"]["storage_mib"]

    quota = f"[quota {bob.owner}]\nstorage_mib = 16"
    daemon.configure(site.config + config_for(site.folder) + quota)
    daemon.reload()
    fill = b"#!/bin/sh\ndd if=/dev/urandom of=/left bs=1M count=16"
    image = Image([*busybox("dd", "test"), entry("bin/python3", fill, mode=0o755)])
    for owner in ada, bob:
        owner.post("/v1/images/import", image.archive(), name="server")
    of_the_image = stored(bob)

    bob.create(image="server", memory_mib=128).remove()
    assert stored(bob) >= of_the_image + 16 and stored(ada) == of_the_image
    assert "quota of storage_mib" in refusal(bob.create, image="server", memory_mib=256).message

    admin.acting_for(bob.owner).post("/v1/images/server/publish")
    assert stored(bob) == 0
    admin.acting_for(bob.owner).post("/v1/images/server/unpublish")
    assert stored(bob) >= of_the_image + 16

    kept = len(daemon.host.run(f"ls {daemon.host.state}/data").split())
    bob.delete("/v1/images/server")
    assert stored(bob) == 0
    wait_until(
        lambda: len(daemon.host.run(f"ls {daemon.host.state}/data").split()) < kept,
        "the template to go, although another has the same image",
    )


@pytest.mark.long
def test_a_flood_of_connections_leaves_as_many_for_others(ada, bob):
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    share = ada.get("/v1/info")["limits"]["max_connections"] // 2

    with contextlib.ExitStack() as stack:
        for _ in range(share):
            connection = stack.enter_context(bob.connect())
            connection.sendall(b"GET /v1/secrets HTTP/1.1\r\n\r\n")
            assert connection.recv(4096).startswith((b"HTTP/1.1 200", b"HTTP/1.1 429"))
        assert "keeps as many for other users" in bob.fails("GET", "/v1/info").message
        assert ada.names("sandboxes") == []
    wait_until(lambda: bob.request("GET", "/v1/info").status == 200, "the share to be returned")


@pytest.mark.long
def test_owners_and_totals_outlast_the_daemon(ada, bob, admin, daemon):
    team = ada.acting_for("group:staff")
    sandbox = team.create(name="shared")
    sandbox.checkpoint(name="private")
    sandbox.checkpoint(name="public")
    team.put("/v1/secrets/TOKEN", {"value": "ours", "hosts": ["other.site.test"]})
    team.put("/v1/pools/warm", {"checkpoint": "public", "size": 0})
    admin.acting_for("group:staff").post("/v1/checkpoints/public/publish")
    admin.acting_for("group:staff").post("/v1/pools/warm/publish")
    sandbox.run("true")
    before = team.usage()["totals"]

    daemon.restart()
    kinds = "sandboxes", "checkpoints", "secrets"
    assert [team.names(kind) for kind in kinds] == [["shared"], ["private", "public"], ["TOKEN"]]
    assert [bob.names(kind) for kind in kinds] == [[], ["public"], []]
    assert [pool["owner"] for pool in admin.list("pools")] == ["everyone"] * 2
    after = team.usage()["totals"]
    assert after["commands"] == before["commands"] > 0 and after["cpu_ms"] >= before["cpu_ms"] > 0


@pytest.mark.long
def test_with_sharing_off_no_two_owners_map_the_same_file(ada, bob, admin, daemon, site):
    def mapped_by(sandbox):
        maps = daemon.host.run(f"cat /proc/{daemon.host.vmm_pid(sandbox)}/maps")
        return set(re.findall(r"\S+\.(?:memory|image)$|/dev/vd\w$", maps, re.MULTILINE))

    assert mapped_by(ada.create()) & mapped_by(bob.create())
    daemon.sweep()

    daemon.configure(site.config + config_for(site.folder) + "[users]\nshare_memory = false")
    daemon.restart()
    assert ada.get("/v1/info")["users"]["share_memory"] is False
    hers, her_other, root = ada.create(), ada.create(), daemon.create()
    assert hers.run("echo private >/workspace/note; cat /workspace/note") == "private"
    assert mapped_by(hers) & mapped_by(her_other)
    assert mapped_by(root) and not mapped_by(hers) & mapped_by(root)

    admin.post(f"/v1/checkpoints/{hers.checkpoint(name='base')['id']}/publish")
    assert "disk_only" in refusal(bob.create, checkpoint="base").message
    assert "disk_only" in refusal(root.rollback, "base").message
    his = bob.create(checkpoint="base", disk_only=True)
    assert his.read("/workspace/note") == b"private\n" and not mapped_by(his) & mapped_by(hers)
