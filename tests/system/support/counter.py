"""A process whose state is only in RAM, so that it tells a restored guest from a rebooted one."""

import secrets

# It counts by itself, and answers each line on one pipe with its nonce and count on another.
PROGRAM = r"""
open(my $ask, "+<", "/tmp/ask") && open(my $answer, "+<", "/tmp/answer") or die $!;
vec(my $wanted, fileno($ask), 1) = 1;
for (my $n = 1; ; $n++) {
    next unless select(my $ready = $wanted, undef, undef, 1) > 0;
    sysread($ask, my $byte, 1);
    syswrite($answer, "$ARGV[0] $n\n");
}
"""


class Counter:
    def __init__(self, sandbox):
        self.nonce = secrets.token_hex(8)
        sandbox.run("mkfifo /tmp/ask /tmp/answer")
        self.process = sandbox.post("processes", argv=["perl", "-e", PROGRAM, self.nonce])

    def read(self, sandbox):
        """Its count in this sandbox or any copy of it. Each reading is higher than the last."""
        answer = sandbox.run("echo >/tmp/ask; read -r line </tmp/answer; echo $line", timeout_s=60)
        nonce, number = answer.split()
        assert nonce == self.nonce
        return int(number)
