"""`hutch run -it` and `exec -it` under tmux, as a person would use them."""

import os
import re
import signal
import subprocess
from pathlib import Path

import pytest
from support import wait_until

FULL_SCREEN = """
import curses

def main(screen):
    key = 0
    while key != ord("q"):
        screen.clear()
        rows, columns = screen.getmaxyx()
        screen.addstr(rows - 1, 10, f"{columns} by {rows}" + " up" * (key == curses.KEY_UP))
        key = screen.getch()

curses.wrapper(main)
"""


class Terminal:
    """A tmux server of its own, with a local shell in its one window."""

    def __init__(self, daemon, folder):
        self._command = ["tmux", "-f", "/dev/null", "-S", folder / "tmux"]
        self._environment = {
            **daemon.environment,
            "PATH": f"{daemon.hutch.program.parent}:{os.environ['PATH']}",
        }
        self.server = subprocess.Popen(
            [*self._command, "-D"], env=self._environment, stdin=subprocess.DEVNULL
        )
        wait_until((folder / "tmux").exists, "tmux to start")

    def open(self):
        self.tmux("new-session", "-d", "-x", 100, "-y", 30, "env PS1='local> ' sh")
        self.shows("^local>")
        self.first_settings = self.settings()

    def tmux(self, *arguments):
        command = [*self._command, *map(str, arguments)]
        return subprocess.check_output(command, env=self._environment, text=True)

    def query(self, name):
        return self.tmux("display-message", "-p", f"#{{{name}}}").strip()

    def type(self, line):
        self.tmux("send-keys", "-l", line)
        self.press("Enter")

    def press(self, *keys):
        self.tmux("send-keys", *keys)

    def screen(self):
        return self.tmux("capture-pane", "-p")

    def shows(self, pattern):
        try:
            return wait_until(lambda: re.search(pattern, self.screen(), re.M), pattern)
        except BaseException:
            print(self.screen())
            raise

    def settings(self):
        return subprocess.check_output(["stty", "-g", "-F", self.query("pane_tty")])

    def foreground_pid(self):
        fields = Path(f"/proc/{self.query('pane_pid')}/stat").read_text().rpartition(")")[2]
        return int(fields.split()[5])

    def assert_back_with(self, status):
        self.shows(rf"status {status}\n+local>\s*\Z")
        assert self.settings() == self.first_settings


@pytest.fixture
def terminal(daemon, tmp_path):
    terminal = Terminal(daemon, tmp_path)
    with terminal.server:
        try:
            terminal.open()
            yield terminal
        finally:
            terminal.server.terminate()


def test_a_shell_has_ctrl_c_job_control_and_the_windows_size(terminal):
    terminal.type('hutch run -it -e PS1="guest> " -- bash --norc; echo "status $?"')
    terminal.shows("^guest>")
    assert terminal.settings() != terminal.first_settings
    terminal.type('echo "$TERM" $(stty size)')
    terminal.shows(r"^(screen|tmux)\S* 30 100$")

    terminal.type("sh -c 'echo $((1000 + 1)); exec sleep 600'")
    terminal.shows("^1001$")
    terminal.press("C-z")
    terminal.shows("Stopped")
    terminal.type("bg; jobs")
    terminal.shows("Running")
    terminal.type("kill %1; sh -c 'echo $((1000 + 2)); exec sleep 600'")
    terminal.shows("^1002$")
    terminal.press("C-c")
    terminal.shows(r"guest>\s*\Z")
    terminal.type("echo interrupted $?")
    terminal.shows("^interrupted 130$")

    terminal.type("exit 3")
    terminal.assert_back_with(3)


def test_a_full_screen_program_follows_a_resize_and_a_kill_restores_the_terminal(terminal, sandbox):
    sandbox.write("/workspace/full.py", FULL_SCREEN)
    terminal.type(f'hutch exec -it {sandbox.id} python3 full.py; echo "status $?"')
    terminal.shows("^ {10}100 by 30$")
    assert terminal.query("alternate_on") == "1"
    terminal.tmux("resize-window", "-x", 70, "-y", 20)
    terminal.shows("^ {10}70 by 20$")
    terminal.press("Up")
    terminal.shows("70 by 20 up$")

    os.kill(terminal.foreground_pid(), signal.SIGTERM)
    terminal.assert_back_with(128 + signal.SIGTERM)
    assert terminal.query("alternate_on") == "0"
    wait_until(
        lambda: not any(p["running"] for p in sandbox.get("processes")["processes"]),
        "the program to be killed",
    )


def test_a_shell_can_be_left_and_joined_again_until_its_sandbox_goes(terminal, hutch, sandbox):
    number = hutch("exec", "-dit", sandbox.id, "sh").stdout.strip()

    def attach():
        terminal.type(f'clear; hutch attach {sandbox.id} {number}; echo "status $?"')
        wait_until(lambda: terminal.settings() != terminal.first_settings, "raw mode")

    attach()
    terminal.type("kept=$((6 * 7)); echo set $kept")
    terminal.shows("set 42$")
    terminal.press("C-p", "C-q")
    terminal.assert_back_with(0)

    attach()
    terminal.type("echo still $kept")
    terminal.shows("still 42$")
    sandbox.remove()
    terminal.assert_back_with(125)
