"""The part of the network that stays inside the guest. No connection here reaches the host."""

# The agent resets a connection to a synthetic address that it never gave out, and asks nobody.
PROBE = """
import socket

def outcome(address, kind):
    try:
        with socket.socket(type=kind) as client:
            client.connect((address, 443))
            client.recv(1)
    except OSError as error:
        return error.strerror

print(socket.getaddrinfo("a.site.test", 443, flags=socket.AI_ADDRCONFIG)[0][4][0])
print(outcome("198.18.200.1", socket.SOCK_STREAM))
print(outcome("198.18.200.1", socket.SOCK_DGRAM))
print(outcome("127.0.0.1", socket.SOCK_STREAM))
"""


def test_names_resolve_and_tcp_alone_is_steered_to_the_agent(sandbox):
    assert sandbox.run(["python3", "-c", PROBE]).splitlines() == [
        "198.18.0.1",
        "Connection reset by peer",
        "Network is unreachable",
        "Connection refused",
    ]
    assert sandbox.get("diff")["changes"] == []
