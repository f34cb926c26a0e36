"""Both ways to install, on Debian 13 with AppArmor. The tests run in order, on one machine.

Only Ubuntu's kernel can refuse user namespaces to all programs without a profile. Here a profile
that matches our programs loosely does that, until a closer one is loaded.
"""

import json
import shlex
import subprocess
import tempfile
from pathlib import Path

import pytest
from support import REPOSITORY
from support.packaging import make
from support.systemd_host import PACKAGE, SystemdHost, root_for

pytestmark = pytest.mark.long

PROFILE = "/etc/apparmor.d/hutch"
STAGED = "/test/staged.tar"
INSTALLER = "/test/install.sh"
RESTRICTION = """
abi <abi/4.0>,
profile restricted /usr/{,local/}b*/hutch* flags=(attach_disconnected) {
  file, capability, network, unix, signal, ptrace, mount, umount, pivot_root,
}
"""


@pytest.fixture(scope="module")
def machine():
    with tempfile.TemporaryDirectory(prefix="hutch-test-", dir="/var/tmp") as name:
        folder = Path(name)
        make("deb", DEB_DIR=folder, DEB_COMPRESSION="none")
        make("install", DESTDIR=folder / "staged")
        subprocess.run(
            ["tar", "-cf", "staged.tar", "--owner=0", "--group=0", "-C", "staged", "usr/local"],
            cwd=folder,
            check=True,
        )
        (package,) = folder.glob("*.deb")
        files = {
            PACKAGE: package,
            STAGED: folder / "staged.tar",
            INSTALLER: REPOSITORY / "scripts/package/install.sh",
        }
        machine = SystemdHost(folder, root_for(package, "trixie", ["apt", "apparmor"]), files)
        try:
            machine.boot()
            machine.run(f"echo {shlex.quote(RESTRICTION)} | apparmor_parser --replace")
            machine.run("useradd -m member")
            yield machine
        finally:
            machine.close()


@pytest.fixture(autouse=True)
def journal(machine):
    yield
    machine.run("journalctl --cursor-file=/run/cursor --output=short-monotonic | tail -60")


def assert_serves_jailed_sandboxes(machine, program):
    output = machine.run("hutch run -- python3 -c 'print(6 * 7)'", user="member")
    assert output.splitlines()[-1] == "42"
    assert json.loads(machine.run("hutch info --json", user="member"))["missing_protections"] == []
    daemon = f"/proc/{machine.show('hutchd', 'MainPID')}"
    assert machine.run(f"readlink {daemon}/exe") == program
    assert machine.run(f"cat {daemon}/attr/apparmor/current") == "hutchd (unconfined)"


def test_apt_installs_the_package_and_loads_its_profile(machine):
    machine.run(f"apt-get install --yes --no-install-recommends {PACKAGE}")
    loaded = machine.run("cat /sys/kernel/security/apparmor/profiles").splitlines()
    assert {"hutch (unconfined)", "hutchd (unconfined)"} < set(loaded)
    units = "hutchd.service hutchd.socket hutch-sandboxes.service hutch.slice"
    assert machine.run(f"systemd-analyze verify --man=no {units}") == ""


def test_without_the_profile_the_daemon_refuses_to_start_and_says_why(machine):
    machine.run(f"apparmor_parser --remove {PROFILE}")
    try:
        machine.run("systemctl start hutchd", status=1)
        log = machine.run("journalctl --sync; journalctl -u hutchd -p err -n 5")
        assert "user namespaces are blocked" in log
    finally:
        machine.run("systemctl stop hutchd.socket hutchd; systemctl reset-failed")
        machine.run(f"apparmor_parser --replace {PROFILE}")


def test_where_ubuntus_switch_is_on_the_remedy_is_a_profile(machine):
    switch = "/proc/sys/kernel/apparmor_restrict_unprivileged_userns"
    script = f"""mount -t tmpfs switches /proc/sys/kernel; echo 1 >{switch}
        aa-exec --profile=restricted -- /tmp/hutchd --state /tmp/state --socket /tmp/socket"""
    machine.run("cp /usr/bin/hutchd /tmp")
    said = machine.run(f"unshare --mount sh -ec {shlex.quote(script)}", status=1)
    assert "give hutchd an AppArmor profile" in said


def test_with_the_profile_the_service_runs_sandboxes(machine):
    machine.run("usermod -aG hutch-users member; systemctl enable --now hutchd")
    assert_serves_jailed_sandboxes(machine, "/usr/bin/hutchd")


def test_the_service_of_make_install_takes_over_what_the_package_left(machine):
    machine.run("hutch create --name box && hutch exec box -- touch /tmp/kept", user="member")
    machine.run(f"apt-get purge --yes hutch && test ! -L {PROFILE}")

    machine.run(f"tar -xf {STAGED} -C / && systemd-sysusers")
    share = "/usr/local/share/hutch"
    machine.run(f"install -D -m 640 -g hutch {share}/hutch.conf /etc/hutch/hutch.conf")
    machine.run(f"ln -s {share}/apparmor-profile {PROFILE}")
    machine.run(f"apparmor_parser --replace {PROFILE}")
    machine.run("systemctl enable --now hutchd")
    assert_serves_jailed_sandboxes(machine, "/usr/local/bin/hutchd")
    machine.run("hutch exec box -- test -e /tmp/kept", user="member")


def test_uninstalling_leaves_no_process_and_no_unit(machine):
    machine.run("systemctl disable --now hutchd.socket hutchd.service")
    machine.run("systemctl stop hutch.slice")
    machine.run(f"bash {INSTALLER} --remove")
    machine.run("test ! -e /sys/fs/cgroup/hutch.slice -a ! -e /run/hutch/hutch.sock")
    assert machine.run("find /etc/systemd /usr/local -name '*hutch*'") == ""
