"""`hutch batch` on real guests. test_batch_runner.py has what needs none."""

import collections
import json
import random
import re
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest
from support import REPOSITORY, wait_until

# Each job checks that it sees the set-up and no other job, and then leaves a mark of its own.
ALONE = "test -e /prepared && test ! -e /mark && : >/mark || exit 99; "
OWN_CGROUP = "/sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup)"
KINDS = {
    "pass": ("passed", {"command": ALONE + "echo fine"}),
    "fail": ("failed", {"command": ALONE + "echo wrong >&2; exit 3"}),
    "loop": ("timed_out", {"command": ALONE + "while :; do :; done", "timeout_s": 0.5}),
    "bomb": ("timed_out", {"command": "b() { while :; do b & done; }; b", "timeout_s": 3}),
    "hog": ("oom_killed", {"argv": ["tail", "/dev/zero"]}),
    "small hog": ("oom_killed", {"command": f"echo 4M >{OWN_CGROUP}/memory.max; tail /dev/zero"}),
    "rm": ("failed", {"command": "rm -rf --no-preserve-root / 2>&-; ls", "timeout_s": 900}),
    "small rm": ("failed", {"command": "rm -r /prepared /usr/bin/ls; ls"}),
    "panic": ("crashed", {"command": "echo last words; sleep 0.3; echo c >/proc/sysrq-trigger"}),
}
SMALL_MIX = {"pass": 2, "fail": 1, "loop": 1, "small hog": 1, "small rm": 1, "panic": 1}
FULL_MIX = {"pass": 140, "fail": 40, "loop": 8, "bomb": 3, "hog": 3, "rm": 1, "panic": 5}


def batch(hutch, jobs, *arguments, status, **options):
    """Takes and returns dictionaries by id."""
    text = "".join(json.dumps({"id": id, **job}) + "\n" for id, job in jobs.items())
    done = hutch("batch", "-", *arguments, input=text, status=status, **options)
    results = [json.loads(line) for line in done.stdout.splitlines()]
    assert sorted(result["id"] for result in results) == sorted(jobs), done.stderr
    return {result["id"]: result for result in results}


@pytest.mark.parametrize(
    "mix, sizes",
    [
        pytest.param(SMALL_MIX, [], id="small"),
        pytest.param(FULL_MIX, ["--memory", 192], id="full", marks=pytest.mark.long),
    ],
)
def test_each_job_of_a_mix_gets_its_own_status(api, hutch, tmp_path, mix, sizes):
    names = [f"{kind}/{number}" for kind, count in mix.items() for number in range(count)]
    random.Random(1).shuffle(names)
    kinds = {name: KINDS[name.partition("/")[0]] for name in names}
    jobs = {name: job for name, (_, job) in kinds.items()}
    options = ["--setup", ": >/prepared", "--junit", tmp_path / "report.xml", *sizes]
    results = batch(hutch, jobs, *options, status=1)

    assert [r for name, r in results.items() if r["status"] != kinds[name][0]] == []
    codes = {"pass": 0, "fail": 3, "rm": 127, "small rm": 127, "panic": None}
    for name, result in results.items():
        assert result["exit_code"] == codes.get(name.partition("/")[0], 137), result
    assert (results["pass/0"]["stdout"], results["fail/0"]["stderr"]) == ("fine\n", "wrong\n")
    assert results["panic/0"]["stdout"] == "last words\n"
    assert "panicked" in results["panic/0"]["error"]

    reported = ElementTree.parse(tmp_path / "report.xml").iter("failure")
    expected = [status for status, _ in kinds.values() if status != "passed"]
    assert collections.Counter(f.get("type") for f in reported) == collections.Counter(expected)
    assert api.list("sandboxes") == api.list("checkpoints") == []


def test_jobs_get_their_input_and_leave_their_output(hutch, tmp_path):
    (tmp_path / "data").write_text("copied")
    awkward = "é\U0001f600 '\"\\ \0\u2028\r\n"
    given = {"stdin": awkward, "env": {"OWN": "own"}, "cwd": "sub", "files": {"in/f": awkward}}
    show = """
import os, sys
warmed.append(1)
print(warmed, os.environ["ALL"], os.environ["OWN"], os.getcwd())
assert sys.stdin.buffer.read() == open("in/f", "rb").read()
"""
    jobs = {
        "../shell": {
            "command": "cmp - in/f && cat ../data && echo $ALL $OWN && ln -s / in/up",
            "collect": ["in", "absent"],
            **given,
        },
        "python": {"code": show, **given},
        "raises": {"code": "assert warmed == []\nopen('/kept', 'w').write('evidence')\n1 / 0"},
        "exits": {"code": "raise SystemExit(7)"},
        "spins": {"code": "while True: pass", "timeout_s": 0.3},
        "dies": {"code": "import os; os.kill(os.getpid(), 11)"},
    }
    options = ["--copy", "data", "-w", "top", "-e", "ALL=all", "--setup-code", "warmed = [0]"]
    options += ["--warm-up", "warmed.pop()"]
    results = batch(hutch, jobs, *options, "-j", 1, "--keep-failed", 1, status=1, cwd=tmp_path)

    assert results["../shell"]["stdout"] == "copiedall own\n", results
    assert results["../shell"]["collected"] == {"in": "collected/%2E.%2Fshell/in", "absent": None}
    assert (tmp_path / "collected/%2E.%2Fshell/in/f").read_bytes() == awkward.encode()
    assert results["python"]["stdout"] == "[1] all own /workspace/top/sub\n", results
    assert [(r["status"], r["exit_code"], r["signal"]) for r in results.values()] == [
        ("passed", 0, None),
        ("passed", 0, None),
        ("failed", 1, None),
        ("failed", 7, None),
        ("timed_out", 1, None),
        ("failed", 139, 11),
    ], results
    assert re.search(r"line 3, in <module>\n +1 / 0\n.*Zero", results["raises"]["stderr"], re.S)

    (kept,) = [result["checkpoint"] for result in results.values() if result["checkpoint"]]
    assert hutch("run", "--from", kept, "--", "cat", "/kept").stdout == "evidence"


def test_jobs_have_neither_the_network_nor_the_secrets_of_the_set_up(api, hutch, sites):
    for name in "TOKEN", "OWN":
        api.put(f"/v1/secrets/{name}", {"value": "s3cret", "hosts": [f"{name.lower()}.site.test"]})
    connect = "import socket; socket.create_connection(('token.site.test', 443)).recv(1)"
    jobs = {
        "shell": {"command": "echo $TOKEN, $OWN"},
        "python": {"code": f"import os; print(os.getenv('TOKEN'), os.getenv('OWN'))\n{connect}"},
    }
    options = ["--secret", "TOKEN", "--job-secret", "OWN", "--setup", 'test "$TOKEN"']
    results = batch(hutch, jobs, *options, status=None)

    assert results["shell"]["stdout"] == ", hutch-placeholder-OWN\n"
    assert results["python"]["stdout"] == "None hutch-placeholder-OWN\n"
    assert results["python"]["denied"] == ["token.site.test"], results
    assert sites.lookups == []


def test_a_set_up_that_fails_runs_no_job(api, hutch):
    job = '{"id": 1, "command": "true"}'
    done = hutch("batch", "-", "--setup", "echo broken; exit 4", input=job, status=125)
    assert done.stdout == ""
    assert "broken\n" in done.stderr and "the set-up's command failed: exit code 4" in done.stderr
    assert api.list("sandboxes") == []


def test_a_batch_that_is_killed_leaves_nothing(api, hutch, tmp_path):
    (tmp_path / "jobs").write_text('{"id": "stuck", "argv": ["sleep", "600"]}')
    with hutch.start("batch", tmp_path / "jobs") as process:
        wait_until(lambda: api.list("sandboxes", label="hutch.job=stuck"), "the job's fork")
        process.kill()
    wait_until(lambda: api.list("sandboxes") == [], "the lease to end")
    assert api.list("checkpoints") == []


@pytest.mark.long
def test_a_batch_outlasts_a_restart_of_the_daemon(api, daemon, hutch, tmp_path):
    (tmp_path / "jobs").write_text(
        '{"id": "cut", "argv": ["sleep", "600"]}\n{"id": "later", "argv": ["true"]}'
    )
    with hutch.start("batch", tmp_path / "jobs", "-j", 1) as process:
        wait_until(lambda: api.list("sandboxes", label="hutch.job=cut", state="running"))
        daemon.restart()
        results = [json.loads(line)["status"] for line in process.stdout]
    assert (results, process.returncode) == (["error", "passed"], 1)
    assert api.list("sandboxes") == []


@pytest.mark.long
def test_a_crashed_job_is_kept_as_its_disk(hutch):
    jobs = {"panic": {"command": "echo evidence >/kept; sync; echo c >/proc/sysrq-trigger"}}
    kept = batch(hutch, jobs, "--keep-failed", 1, status=1)["panic"]["checkpoint"]
    assert hutch("run", "--from", kept, "--", "cat", "/kept").stdout == "evidence\n"


@pytest.mark.long
def test_the_manuals_pytest_example(daemon, tmp_path):
    page = Path(REPOSITORY, "docs/ci.md").read_text()
    script = re.search(r"## pytest with warm imports.*?```sh\n(.*?)```", page, re.S)[1]
    (tmp_path / "tests").mkdir()
    (tmp_path / "tests/test_good.py").write_text("def test_it(): assert 1")
    (tmp_path / "tests/test_bad one.py").write_text("def test_it(): assert 1 + 1 == 3")
    env = {**daemon.environment, "PATH": f"{daemon.prefix}/bin:/usr/bin:/bin"}
    done = subprocess.run(["sh", "-c", script], cwd=tmp_path, env=env, capture_output=True)

    results = {r["id"]: r for r in map(json.loads, done.stdout.splitlines())}
    statuses = {name: result["status"] for name, result in results.items()}
    assert statuses == {"tests/test_good.py": "passed", "tests/test_bad one.py": "failed"}, done
    assert "assert (1 + 1) == 3" in results["tests/test_bad one.py"]["stdout"]
