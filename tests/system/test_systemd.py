"""The package and its units, under a real systemd. The tests run in order, on one machine."""

import json
import re
import shlex
import tempfile
from pathlib import Path

import pytest
from support import REPOSITORY, wait_until
from support.packaging import make
from support.systemd_host import PACKAGE, SystemdHost, root_for

pytestmark = pytest.mark.long

CONFIG = "/etc/hutch/hutch.conf"
SANDBOXES = "/hutch.slice/hutch-sandboxes.service"
VMM = "/usr/libexec/hutch/hutch-vmm"
PATIENCE_S = 600
# The machine has no curl.
GET_METRICS = """perl -MIO::Socket::UNIX -e '
    $api = IO::Socket::UNIX->new("/run/hutch/hutch.sock") or die;
    print $api "GET /metrics HTTP/1.1\\r\\nHost: hutch\\r\\nConnection: close\\r\\n\\r\\n";
    print grep !/^#|_bucket/, <$api>'"""


@pytest.fixture(scope="module")
def installed():
    with tempfile.TemporaryDirectory(prefix="hutch-test-", dir="/var/tmp") as folder:
        maintainer = {"DEBFULLNAME": "Builds & Tools / Example", "DEBEMAIL": "builds@example.com"}
        make("deb", DEB_DIR=folder, DEB_COMPRESSION="none", **maintainer)
        (package,) = Path(folder).glob("*.deb")
        machine = SystemdHost(Path(folder), root_for(package), {PACKAGE: package})
        try:
            machine.boot()
            machine.run(f"dpkg --install {PACKAGE}")
            machine.run(f"echo 'an earlier build' >>{VMM}")
            machine.run("useradd -m -G hutch-users member && useradd -m stranger")
            machine.run("useradd -m -G hutch-users colleague")
            machine.run("useradd -m -G hutch-users,hutch-admin admin")
            yield machine
        finally:
            machine.close()


@pytest.fixture
def machine(installed):
    yield installed
    installed.run("journalctl --cursor-file=/run/cursor --output=short-monotonic | tail -60")


class Box:
    """A user's sandbox, with a process whose memory tells a restored guest from a rebooted one."""

    def __init__(self, machine):
        self.machine = machine
        self.id = self.hutch("create --name box").split()[-1]
        self.run("mkfifo /tmp/in /tmp/out")
        keeper = "exec 3<>/tmp/in; n=0; while read -r _ <&3; do echo $((n += 1)) >/tmp/out; done"
        self.hutch(f"exec -d box -- sh -c {shlex.quote(keeper)}")
        self.asked = 0

    def hutch(self, arguments, **options):
        return self.machine.run(f"hutch {arguments}", user="member", **options)

    def run(self, script):
        return self.hutch(f"exec box -- bash -c {shlex.quote(script)}").splitlines()[-1:]

    def info(self):
        return json.loads(self.hutch("inspect box"))

    def pid(self, record="process"):
        def the_only_label():
            labels = self.machine.run(f"grep -ls {self.id} /var/lib/hutch/machines/*/sandbox || :")
            return len(labels.split()) == 1 and labels

        label = wait_until(the_only_label, "the folders of its earlier machines to go", PATIENCE_S)
        return self.machine.run(f"cat {Path(label).with_name(record)}").split()[0]

    def assert_unharmed(self):
        self.asked += 1
        assert self.run("echo >/tmp/in; read -r n </tmp/out; echo $n") == [str(self.asked)]


@pytest.fixture(scope="module")
def box(installed):
    installed.run("systemctl enable --now hutchd")
    return Box(installed)


def test_installing_starts_nothing_and_the_units_are_sound(machine):
    machine.run("test ! -e /run/hutch/hutch.sock")
    assert machine.run(f"stat -c %U:%G:%a {CONFIG}") == "root:hutch:640"
    units = "hutchd.service hutchd.socket hutch-sandboxes.service hutch.slice"
    assert machine.run(f"systemd-analyze verify --man=no {units}") == ""
    machine.run(
        "systemd-analyze security --threshold=30 hutchd.service | tail -1; exit $PIPESTATUS"
    )


def test_the_package_names_whoever_built_it(machine):
    maintainer = "Builds & Tools / Example <builds@example.com>"
    assert machine.run("dpkg-query --show --showformat='${Maintainer}' hutch") == maintainer
    assert f" -- {maintainer}  " in machine.run("zcat /usr/share/doc/hutch/changelog.gz")


def test_the_unit_allows_every_system_call_that_the_jails_do(machine):
    sources = [*(REPOSITORY / "src").rglob("*.c")]
    text = "".join(path.read_text() for path in sources if "emulator/init" not in str(path))
    used = set(re.findall(r"\b(?:JAIL_ALLOW\w*\(|SYS_)([a-z]\w+)", text))
    assert {"userfaultfd", "pivot_root"} < used
    assert used - set(machine.show("hutchd", "SystemCallFilter").split()) == set()


def test_a_members_first_command_starts_the_daemon(machine):
    machine.run("systemctl start hutchd.socket")
    assert "you may not use" in machine.run("hutch ls", user="stranger", status=1)
    assert machine.show("hutchd", "ActiveState") == "inactive"

    output = machine.run("hutch run -- python3 -c 'print(6 * 7)'", user="member")
    assert output.splitlines()[-1] == "42"
    assert machine.show("hutchd", "StatusText") == "Serving"

    status = machine.run(f"cat /proc/{machine.show('hutchd', 'MainPID')}/status")
    for line in f"Uid:\t{machine.run('id -u hutch')}\t", "CapBnd:\t0000000000000000", "Seccomp:\t2":
        assert line in status


def test_sandboxes_have_their_limits_in_a_unit_of_their_own(machine, box):
    group = machine.run(f"cat /proc/{box.pid()}/cgroup").removeprefix("0::")
    assert group.startswith(f"{SANDBOXES}/")
    assert machine.run(f"cat /sys/fs/cgroup{group}/memory.max").isdigit()
    assert json.loads(box.hutch("info --json"))["missing_protections"] == []
    assert machine.run("hutch ls -q", user="admin") == box.id


def test_the_doctor_finds_nothing_wrong(machine, box):
    report = machine.run("systemctl status hutchd >&2; hutch doctor")
    assert re.search(r"^ok +sandbox ", report, re.M)
    assert not re.search(r"^(warning|problem) ", report, re.M)


def test_a_user_gets_a_jobs_result_though_the_daemon_cannot_see_their_home(machine, box):
    job = "hutch run --copy words --out sorted -- sort -o sorted words"
    machine.run(f"cd; printf 'b\\na\\n' >words; {job}", user="member")
    assert machine.run("cd /home/member; stat -c %U sorted; cat sorted") == "member\na\nb"


def test_another_user_sees_nothing_of_it(machine, box):
    assert box.id[:8] not in machine.run("hutch ls; hutch stats; hutch events", user="colleague")
    assert "not found" in machine.run(f"hutch exec {box.id} -- id", user="colleague", status=125)
    machine.run("hutch doctor", user="stranger", status=1)
    for path in "/var/lib/hutch", "/var/log/hutch", CONFIG:
        machine.run(f"test ! -r {path}", user="colleague")
    assert "permission_denied" in machine.run(GET_METRICS, user="colleague")


def test_a_quota_applies_from_a_reload_and_its_refusal_is_counted(machine, box):
    machine.run(f"sed -i 's/^#sandboxes = unlimited/sandboxes = 1/' {CONFIG}")
    assert machine.run(f"hutchd --config {CONFIG} --check") == f"{CONFIG} is valid"
    machine.run("systemctl reload hutchd")
    log = "journalctl -u hutchd -t hutchd -n 1"
    wait_until(lambda: "the config was reloaded" in machine.run(log), "the reload", PATIENCE_S)
    assert "quota" in box.hutch("run -- true", status=125)

    metrics = machine.run(GET_METRICS, user="admin")
    assert 'hutch_request_errors_total{code="no_capacity"} 1\n' in metrics
    assert box.id in machine.run("hutch stats", user="admin")
    assert "user:member" in machine.run("hutch usage", user="admin")
    assert box.id in machine.run("hutch df", user="admin")


def test_a_limit_on_the_unit_is_the_capacity_that_the_daemon_goes_by(machine, box):
    machine.run("systemctl set-property hutch-sandboxes MemoryMax=3G")
    try:
        assert json.loads(box.hutch("info --json"))["capacity"]["memory_mib"] == 3072
    finally:
        machine.run("systemctl set-property hutch-sandboxes MemoryMax=infinity")
        machine.run("systemctl revert hutch-sandboxes")


def test_imports_and_the_audit_log_work_inside_the_hardening(machine, box):
    machine.run("tar -C / -c etc/passwd | hutch image import - --name tiny", user="member")
    box.run("echo audited")
    query = "journalctl -u hutchd -t hutch-audit HUTCH_USER=member HUTCH_ACTION=command -o cat"
    wait_until(lambda: "echo audited" in machine.run(query, status=None), "the audit record")


def test_the_audit_query_leaves_out_what_others_log_under_its_name(machine, box):
    machine.run("systemd-cat -t hutch-audit echo not ours", user="stranger")
    by_name = "journalctl -t hutch-audit -o cat -n 3"
    wait_until(lambda: "not ours" in machine.run(by_name), "the entry", PATIENCE_S)
    trusted = machine.run(f"{by_name} -u hutchd")
    assert '"action"' in trusted and "not ours" not in trusted


def test_a_reload_applies_a_change_and_refuses_a_mistake(machine, box):
    daemon = machine.show("hutchd", "MainPID")
    machine.run(
        "systemd-socket-activate --listen=127.0.0.1:7000 --accept --inetd echo hello &>/dev/null &"
    )
    box.hutch("network box --allow host.hutch.internal:7000", status=1)

    consent = "[network]\nhost_port = 7000\n[registry]\nprivate = 127.0.0.1:5000"
    machine.run(f"echo '{consent}' >>{CONFIG}; systemctl reload hutchd")
    wait_until(lambda: json.loads(box.hutch("info --json"))["network"]["host_ports"], "the reload")
    box.hutch("network box --allow host.hutch.internal:7000")
    assert box.run("cat </dev/tcp/host.hutch.internal/7000") == ["hello"]

    machine.run(f"echo 'colour = red' >>{CONFIG}")
    line = machine.run(f"wc -l <{CONFIG}")
    assert f"line {line}: " in machine.run(f"hutchd --config {CONFIG} --check", status=1)
    machine.run("systemctl reload hutchd", status=1)
    machine.run(f"sed -i '$d' {CONFIG}")
    assert 'unknown key "colour"' in machine.run("journalctl --sync; journalctl -u hutchd -n 20")
    assert machine.show("hutchd", "MainPID") == daemon


def test_skopeo_reaches_a_registry_from_inside_the_hardening(machine):
    answer = r"read -r line; echo $line >>/run/asked; printf 'HTTP/1.0 404 No\r\n\r\n'"
    listen = "systemd-socket-activate --listen=127.0.0.1:5000 --accept --inetd"
    machine.run(f"{listen} timeout 1 sh -c {shlex.quote(answer)} &>/dev/null &")
    output = machine.run("hutch image pull 127.0.0.1:5000/absent", status=1)
    assert machine.run("test -s /run/asked && echo asked", status=None) == "asked", output


def test_a_restart_leaves_sandboxes_running_and_clients_waiting(machine, box):
    daemon, vmm, gateway = machine.show("hutchd", "MainPID"), box.pid(), box.pid("gateway-process")
    listing = machine.run(
        "systemctl restart --no-block hutchd\n"
        f"while [ -e /proc/{daemon} ]; do sleep 0.1; done; hutch ls -q"
    )
    assert listing == box.id
    assert machine.show("hutchd", "MainPID") != daemon
    assert box.run("cat </dev/tcp/host.hutch.internal/7000") == ["hello"]
    assert (box.pid(), box.pid("gateway-process")) == (vmm, gateway)
    box.assert_unharmed()


def test_the_watchdog_replaces_a_daemon_that_hangs_and_no_other(machine, box):
    vmm = box.pid()
    folder = "/run/systemd/system/hutchd.service.d"
    machine.run(
        f"mkdir {folder}; printf '[Service]\\nWatchdogSec=15\\n' >{folder}/quick.conf\n"
        "systemctl daemon-reload; systemctl restart hutchd"
    )
    first_ping = machine.show("hutchd", "WatchdogTimestampMonotonic")
    wait_until(lambda: machine.show("hutchd", "WatchdogTimestampMonotonic") != first_ping, "a ping")
    assert machine.show("hutchd", "NRestarts") == "0"

    machine.run(f"kill -STOP {machine.show('hutchd', 'MainPID')}; rm -r {folder}; sleep 15")
    wait_until(lambda: machine.show("hutchd", "NRestarts") == "1", "a new daemon", PATIENCE_S)
    machine.run("systemctl daemon-reload; systemctl restart hutchd")
    box.assert_unharmed()
    assert box.pid() == vmm


def test_while_the_daemon_cannot_start_users_are_told_and_sandboxes_run_on(machine, box):
    vmm = box.pid()
    machine.run(f"echo 'colour = red' >>{CONFIG}; systemctl restart hutchd", status=1)
    try:
        state = "systemctl is-active hutchd.socket || :"
        wait_until(lambda: machine.run(state) == "failed", "systemd to give up", PATIENCE_S)
        assert "is not running" in box.hutch("ls", status=1)
        assert 'unknown key "colour"' in machine.run("journalctl -u hutchd -p err -n 5")
    finally:
        machine.run(f"sed -i '$d' {CONFIG}; systemctl reset-failed hutchd; systemctl start hutchd")
    box.assert_unharmed()
    assert box.pid() == vmm


def test_what_would_kill_sandboxes_or_signal_systemd_is_refused(machine, box):
    machine.run("systemctl restart hutch-sandboxes", status=4)
    assert "operator's" in machine.run("HUTCH_SOCKET=/run/hutch/hutch.sock hutch down", status=1)
    assert box.info()["state"] == "running"


def test_a_new_package_keeps_sandboxes_running_until_they_are_moved(machine, box):
    vmm = box.pid()
    machine.run(f"cp {VMM} {VMM}.new; echo >>{VMM}.new; mv {VMM}.new {VMM}")
    assert "restart the daemon first" in machine.run("hutch upgrade", status=1)

    assert "hutch upgrade" in machine.run(f"dpkg --install {PACKAGE}")
    assert box.info()["outdated"] and box.pid() == vmm
    assert machine.run("hutch upgrade", user="admin").splitlines()[-1] == box.id
    machine.run(f"cmp /proc/{box.pid()}/exe {VMM}")
    box.assert_unharmed()


def test_an_upgrade_restarts_nothing_that_the_hosts_policy_forbids(machine, box):
    daemon = machine.show("hutchd", "MainPID")
    policy = "/usr/sbin/policy-rc.d"
    machine.run(f"printf '#!/bin/sh\\nexit 101\\n' >{policy}; chmod +x {policy}")
    script = "DPKG_MAINTSCRIPT_PACKAGE=hutch /var/lib/dpkg/info/hutch.postinst configure 0"
    machine.run(f"{script}; status=$?; rm {policy}; exit $status")
    assert machine.show("hutchd", "MainPID") == daemon


def test_a_daemon_in_a_delegated_scope_finds_its_cgroup(machine):
    own = "HUTCH_HOME=/root/own"
    machine.run(f"{own} systemd-run --scope --unit=own -p Delegate=yes hutch up")
    try:
        assert json.loads(machine.run(f"{own} hutch info --json"))["missing_protections"] == []
        limits = machine.run("cat /sys/fs/cgroup/system.slice/own.scope/*/pids.max")
        assert any(limit.isdigit() for limit in limits.split())
    finally:
        machine.run(f"{own} hutch down")


def test_a_shutdown_hibernates_sandboxes_and_a_boot_waits_for_kvm(machine, box):
    """With no aliases, udev does not load the modules: they come early only if asked for."""
    machine.run(
        "folder=/lib/modules/$(uname -r); mkdir -p $folder; cp /test/*.ko $folder\n"
        "depmod 2>/dev/null; rm $folder/modules.alias*"
    )
    machine.reboot()
    assert box.info()["state"] == "hibernated"
    assert "Failed" not in machine.run("journalctl -b -u hutchd")
    box.assert_unharmed()


def test_removal_ends_every_process_and_installing_again_brings_all_back(machine, box):
    assert box.info()["state"] == "running"
    machine.run("dpkg --remove hutch")
    log = machine.run("journalctl --sync; journalctl -b -u hutchd -n 20")
    assert "Deactivated successfully" in log.split("sandboxes to hibernate: 1")[1]
    machine.run("test ! -e /sys/fs/cgroup/hutch.slice -a ! -e /run/hutch -a ! -e /usr/share/hutch")

    machine.run(f"dpkg --install {PACKAGE}")
    assert machine.show("hutchd", "ActiveState") == "active"
    box.assert_unharmed()


def test_turning_the_service_off_gives_users_their_own_daemons_back(machine, box):
    machine.run("systemctl stop hutchd.socket; test ! -e /run/hutch/hutch.sock")
    assert machine.show("hutchd", "ActiveState") == "inactive"
    assert "none is running" in machine.run("hutch doctor", user="stranger", status=None)


def test_a_purge_leaves_only_the_state(machine, box):
    assert "left in /var/lib/hutch" in machine.run("dpkg --purge hutch")
    left = machine.run("find /etc /run /usr /var -xdev -name '*hutch*' -prune")
    assert left.split() == ["/var/lib/hutch"]
    assert machine.run("dpkg-statoverride --list", status=None) == ""

    machine.run("rm -rf /var/lib/hutch /var/log/hutch /etc/hutch")
    machine.run("userdel hutch && groupdel hutch-users && groupdel hutch-admin")
    machine.run("grep hutch /etc/passwd /etc/group", status=1)
