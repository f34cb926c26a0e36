"""The package and its units, under a real systemd. The tests run in order, on one machine."""

import json
import re
import shlex
import tempfile
from pathlib import Path

import pytest
from support import REPOSITORY, wait_until
from support.packaging import make
from support.systemd_host import PACKAGE, SystemdHost

pytestmark = pytest.mark.long

CONFIG = "/etc/hutch/hutch.conf"
SANDBOXES = "/hutch.slice/hutch-sandboxes.service"
VMM = "/usr/libexec/hutch/hutch-vmm"
PATIENCE_S = 600


@pytest.fixture(scope="module")
def installed():
    with tempfile.TemporaryDirectory(prefix="hutch-test-", dir="/var/tmp") as folder:
        make("deb", DEB_DIR=folder, DEB_COMPRESSION="none")
        (package,) = Path(folder).glob("*.deb")
        machine = SystemdHost(Path(folder), package)
        try:
            machine.boot()
            machine.run(f"dpkg --install {PACKAGE}")
            machine.run(f"echo 'an earlier build' >>{VMM}")
            machine.run("useradd -m -G hutch-users member && useradd -m stranger")
            machine.run("useradd -m -G hutch-users,hutch-admin admin")
            yield machine
        finally:
            machine.close()


@pytest.fixture
def machine(installed):
    yield installed
    print(installed.run("journalctl --cursor-file=/run/cursor --output=short-monotonic | tail -60"))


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
        label = f"$(grep -l {self.id} /var/lib/hutch/machines/*/sandbox)"
        return self.machine.run(f'label={label}; cat "${{label%/*}}/{record}"').split()[0]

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


def test_imports_and_the_audit_log_work_inside_the_hardening(machine, box):
    machine.run("tar -C / -c etc/passwd | hutch image import - --name tiny", user="member")
    box.run("echo audited")
    query = "journalctl -t hutch-audit HUTCH_USER=member HUTCH_ACTION=command -o cat"
    wait_until(lambda: "echo audited" in machine.run(query, status=None), "the audit record")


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


def test_a_shutdown_hibernates_sandboxes(machine, box):
    machine.reboot()
    assert box.info()["state"] == "hibernated"
    box.assert_unharmed()


def test_removal_ends_every_process_and_keeps_the_state(machine, box):
    assert box.info()["state"] == "running"
    assert "left in /var/lib/hutch" in machine.run("dpkg --purge hutch")
    log = machine.run("journalctl --sync; journalctl -b -u hutchd -n 20")
    assert "Deactivated successfully" in log.split("sandboxes to hibernate: 1")[1]
    machine.run("test ! -e /sys/fs/cgroup/hutch.slice -a ! -e /run/hutch/hutch.sock")
    machine.run("test ! -e /etc/hutch -a ! -e /usr/share/hutch -a -d /var/lib/hutch")
