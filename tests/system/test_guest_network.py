"""The guest's side of the network, in a sandbox that is allowed nothing."""

PROBE = """
import socket

def outcome(host, kind):
    flags = socket.AI_ADDRCONFIG
    family, _, _, _, address = socket.getaddrinfo(host, 443, type=kind, flags=flags)[0]
    try:
        with socket.socket(family, kind) as client:
            client.connect(address)
            client.recv(1)
    except OSError as error:
        return f"{address[0]} {error.strerror}"

for host in ("example.com", "192.0.2.1", "2001:db8::1", "127.0.0.1"):
    print(outcome(host, socket.SOCK_STREAM))
print(outcome("192.0.2.1", socket.SOCK_DGRAM))
"""


def test_names_resolve_inside_the_guest_and_connections_fail_at_once(sandbox):
    assert sandbox.run(["python3", "-c", PROBE]).splitlines() == [
        "198.18.0.1 Connection reset by peer",
        "192.0.2.1 Connection reset by peer",
        "2001:db8::1 Connection reset by peer",
        "127.0.0.1 Connection refused",
        "192.0.2.1 Network is unreachable",
    ]
    assert sandbox.get("diff")["changes"] == []
