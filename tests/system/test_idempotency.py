"""A request that is sent again with the same Idempotency-Key has its effect once."""

import uuid
from concurrent.futures import ThreadPoolExecutor


def new_key():
    return {"Idempotency-Key": str(uuid.uuid4())}


def test_create_fork_and_checkpoint_happen_once_even_when_sent_together(api, sandbox):
    def send_thrice(target):
        key = new_key()
        with ThreadPoolExecutor() as threads:
            return list(threads.map(lambda _: api.request("POST", target, headers=key), range(3)))

    for target in ["/v1/sandboxes", f"{sandbox.url}/fork", f"{sandbox.url}/checkpoints"]:
        replies = send_thrice(target)
        assert {(reply.status, reply.body) for reply in replies} == {(201, replies[0].body)}
        assert sum("Idempotent-Replayed" in reply.headers for reply in replies) == 2
    assert len(api.list("sandboxes")) == 3
    assert len(api.list("checkpoints")) == 1


def test_a_key_outlives_its_sandbox_and_the_daemon_and_fits_one_request(daemon, api, sandbox):
    key = new_key()
    target = f"{sandbox.url}/checkpoints"
    first = api.post(target, {"name": "once"}, headers=key)
    sandbox.remove()
    daemon.restart()

    assert api.post(target, {"name": "once"}, headers=key) == first
    assert api.fails("POST", target, {"name": "twice"}, headers=key).code == "conflict"
    assert api.fails("POST", "/v1/sandboxes", {"name": "once"}, headers=key).code == "conflict"


def test_a_login_is_no_part_of_what_is_remembered(api):
    key = new_key()
    first, again = (
        api.post("/v1/sandboxes", {"auth": {"identity_token": token}}, headers=key)
        for token in ("old", "refreshed")
    )
    assert first == again
