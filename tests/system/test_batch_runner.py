"""What `hutch batch` does around its jobs, with a pretend daemon. test_batch.py has guests."""

import contextlib
import io
import json
import re
import signal
import tarfile
import threading
from pathlib import Path
from xml.etree import ElementTree

import pytest
from support import count, wait_until
from support.pretend import EXIT, PretendDaemon, Refusal


@pytest.fixture
def pretend(tmp_path):
    with contextlib.closing(PretendDaemon(tmp_path)) as daemon:
        yield daemon


def lines(ids, **fields):
    return "".join(json.dumps({"id": id, "command": str(id), **fields}) + "\n" for id in ids)


def batch(pretend, jobs, *arguments, status=0):
    """Returns the results, and what was said on standard error."""
    process = pretend.start("batch", "-", *arguments)
    output, notes = process.communicate(jobs)
    assert process.returncode == status, notes
    assert pretend.alive == set()
    return [json.loads(line) for line in output.splitlines()], notes


def ids(results):
    return sorted(result["id"] for result in results)


def record_requests(pretend):
    seen = []
    pretend.on_exec = lambda request: seen.append(request) or [EXIT]
    return seen


def test_a_bad_line_is_reported_before_anything_runs(pretend):
    _, notes = batch(pretend, lines("ab") + "\r\n" + '{"id": "c"}\n' + lines("a"), status=125)
    assert "stdin: line 4: a job needs exactly one of" in notes
    assert 'stdin: line 5: line 1 already has the id "a"' in notes
    assert next(pretend.numbers) == 0


@pytest.mark.parametrize(
    "arguments",
    [
        ["--shard", "0/2"],
        ["--shard", "3/2"],
        ["--shard", "2"],
        ["--timeout-scale", "0"],
        ["--timeout-scale", "2x"],
        ["--jobs", "0"],
        ["--allow", "example.com"],
    ],
    ids=" ".join,
)
def test_a_bad_option_is_named(pretend, arguments):
    _, notes = batch(pretend, lines("a"), *arguments, status=125)
    assert arguments[0] in notes


def test_the_report_cannot_overwrite_the_jobs(pretend, tmp_path):
    (tmp_path / "jobs").write_text(lines("a"))
    for option in "--junit", "--resume":
        process = pretend.start("batch", "jobs", option, "./jobs")
        process.communicate()
        assert (process.returncode, (tmp_path / "jobs").read_text()) == (125, lines("a"))


def test_shards_share_the_jobs_out(pretend):
    shards = [ids(batch(pretend, lines(range(7)), "--shard", f"{i}/3")[0]) for i in (1, 2, 3)]
    assert shards == [[0, 3, 6], [1, 4], [2, 5]]
    assert batch(pretend, lines("a"), "--shard", "2/2")[0] == []


def test_every_timeout_is_scaled(pretend):
    seen = record_requests(pretend)
    jobs = lines("a", timeout_s=0.5) + lines("b") + lines("c", timeout_s=0)
    options = ["--timeout", "1m", "--setup", "s", "--setup-timeout", 2, "--timeout-scale", 2.5]
    batch(pretend, jobs, *options)
    assert {r["command"]: r["timeout_s"] for r in seen} == {"s": 5, "a": 1.25, "b": 150, "c": 0}


def test_as_many_run_at_once_as_the_daemon_has_room_for(pretend):
    def all_at_once(width):
        together = threading.Barrier(width, timeout=30)

        def meet(request):
            together.wait()
            assert len(pretend.alive) <= width + 1
            return [EXIT]

        pretend.on_exec = meet

    all_at_once(4)
    assert len(batch(pretend, lines(range(8)))[0]) == 8
    assert pretend.refusals == 0

    pretend.room = 1
    pretend.on_exec = lambda request: wait_until(lambda: pretend.refusals >= 2) and [EXIT]
    assert ids(batch(pretend, lines(range(6)), "-j", 3)[0]) == list(range(6))


def test_junit_stays_valid_whatever_is_printed(pretend, tmp_path):
    text = "".join(map(chr, range(0x100))) + "\ufffe\uffff]]></system-out>\U0001f600"
    name = 'a "b" <c>&\n\x1b'
    outcomes = {
        name: [{"type": "stdout", "data": text}, {**EXIT, "exit_code": 3}],
        "slow": [{**EXIT, "exit_code": 137, "timed_out": True}],
        "panic": [{"type": "error", "error": {"code": "sandbox_crashed", "message": "\x07"}}],
        "unlucky": [{"type": "error", "error": {"code": "internal", "message": "no luck"}}],
        "fine": [EXIT],
    }
    pretend.on_exec = lambda request: outcomes[request["command"]]
    results, notes = batch(pretend, lines(outcomes), "-j", 1, "--junit", "a/r.xml", status=1)

    assert [r["status"] for r in results] == ["failed", "timed_out", "crashed", "error", "passed"]
    assert results[0]["stdout"] == text
    assert "5 jobs: 1 passed, 1 failed, 1 timed out, 1 crashed, 1 could not be run" in notes
    assert not re.search("[\x07\x1b]", notes)

    suite = ElementTree.parse(tmp_path / "a/r.xml").find("testsuite")
    assert [suite.get(key) for key in ("tests", "failures", "errors")] == ["5", "3", "1"]
    assert suite[0].get("name") == 'a "b" <c>&\n\\x1b'
    assert suite[0].find("failure").get("message") == "exit code 3"
    assert suite[0].findtext("system-out").endswith("\\uffff]]></system-out>\U0001f600")
    assert suite[3].find("error").get("message") == "no luck"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_run_goes_on_where_it_stopped(pretend, tmp_path, number):
    reached, released = threading.Event(), threading.Event()

    def hang_at_c(request):
        if request["command"] == "c":
            reached.set()
            released.wait()
        return [{**EXIT, "exit_code": int(request["command"] == "a")}]

    pretend.on_exec = hang_at_c
    (tmp_path / "jobs").write_text(lines("abcd"))
    options = ["-j", 1, "--resume", "results", "--junit", "report.xml"]
    first = pretend.start("batch", "jobs", *options)
    assert reached.wait(30)
    rival = pretend.start("batch", "jobs", "--resume", "results")
    assert "another batch is using results" in rival.communicate()[1]
    first.send_signal(number)
    first.communicate()
    released.set()
    if number == signal.SIGKILL:
        pretend.alive.clear()  # as the lease does
    else:
        assert (first.returncode, pretend.alive) == (128 + number, set())
        problem = ElementTree.parse(tmp_path / "report.xml").find(".//error")
        assert problem.get("message") == "2 of the jobs were not run: it was interrupted"

    changed = lines("a") + lines("b", stdin="new") + lines("cd")
    results, notes = batch(pretend, changed, *options, status=1)
    assert ids(results) == ["b", "c", "d"]
    assert "4 jobs: 3 passed, 1 failed; 1 from earlier runs" in notes
    assert len(ElementTree.parse(tmp_path / "report.xml").findall(".//testcase")) == 4
    assert batch(pretend, changed, *options, status=1)[0] == []


def test_results_that_the_shell_appends_are_not_written_twice(pretend, tmp_path):
    with open(tmp_path / "results", "a") as file:
        pretend.start("batch", "-", "--resume", "results", stdout=file).communicate(lines("ab"))
    assert len((tmp_path / "results").read_text().splitlines()) == 2


def test_a_daemon_that_keeps_failing_ends_the_run(pretend):
    def fail(request):
        raise Refusal(500, "internal")

    pretend.on_exec = fail
    results, notes = batch(pretend, lines(range(100)), "-j", 1, status=125)
    assert [result["status"] for result in results] == ["error"] * 10
    assert "90 left to run" in notes and "10 jobs in a row could not be run" in notes


def test_one_mishap_to_many_jobs_at_once_does_not_end_the_run(pretend):
    together = threading.Barrier(16, timeout=30)

    def drop_the_first(request):
        if int(request["command"]) < 16:
            together.wait()
            raise ConnectionError
        return [EXIT]

    pretend.on_exec = drop_the_first
    _, notes = batch(pretend, lines(range(40)), "-j", 16, status=1)
    assert "40 jobs: 24 passed, 16 could not be run" in notes


def test_files_that_fill_a_jobs_own_disk_are_its_own_fault(pretend):
    def refuse():
        raise Refusal(507, "disk_full")

    pretend.on_path = refuse
    (result,), _ = batch(pretend, lines("a", files={"large": "x"}), status=1)
    assert (result["status"], result["disk_full"]) == ("failed", True)


def test_what_is_collected_replaces_an_earlier_runs_and_has_a_limit(pretend, tmp_path):
    def collect(names, *options, size=0, status=0):
        with tarfile.open(fileobj=(content := io.BytesIO()), mode="w") as archive:
            for name in names:
                entry = tarfile.TarInfo(name)
                entry.size = size
                archive.addfile(entry, io.BytesIO(bytes(size)))
        pretend.on_path = content.getvalue
        return batch(pretend, lines("a", collect=["out"]), *options, status=status)[0][0]

    out = tmp_path / "collected/a/out"
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/precious").touch()
    collect(["out/deep/old"])
    (out / "link").symlink_to(tmp_path / "mine")
    collect(["out/new"])
    assert [path.name for path in out.iterdir()] == ["new"]
    collect(["out"])
    assert out.is_file() and (tmp_path / "mine/precious").exists()

    large = collect(["out"], "--max-collect", 1, size=2 << 20, status=1)
    assert large["status"] == "failed" and "--max-collect" in large["error"], large


def test_a_reader_that_leaves_ends_the_run(pretend):
    process = pretend.start("batch", "-")
    process.stdout.close()
    process.stdin.write(lines(range(1000)))
    process.stdin.close()
    assert (process.wait(), pretend.alive) == (125, set())
    assert next(pretend.numbers) < 100


def peak_kib(pretend, tmp_path, total):
    """The most memory that a batch has used by its last job, and again when that is resumed."""
    peaks = []

    def measure(request):
        if request["command"] == str(total - 1):
            status = Path(f"/proc/{process.pid}/status").read_text()
            peaks.append(int(re.search(r"VmHWM:\s*(\d+)", status)[1]))
        return [{"type": "stdout", "data": "x" * 500}, EXIT]

    pretend.on_exec = measure
    for again in "", "again":
        (tmp_path / "jobs").write_text(lines(range(total - 1)) + lines([total - 1], stdin=again))
        with open("/dev/null", "w") as nowhere:
            options = ["--junit", "report.xml", "--resume", f"results-{total}"]
            process = pretend.start("batch", "jobs", *options, stdout=nowhere)
            assert f"{total} jobs: {total} passed" in process.communicate()[1]
    print(f"{total} jobs: {peaks} KiB")
    return max(peaks)


@pytest.mark.parametrize("total", count(5000, 100_000))
def test_memory_does_not_grow_with_the_number_of_jobs(pretend, tmp_path, total):
    assert peak_kib(pretend, tmp_path, total) < peak_kib(pretend, tmp_path, 1000) + 400
