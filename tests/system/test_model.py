"""Random steps against real guests must leave each as a plain model of it says."""

import collections
import hashlib
import http.client
import os
import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import ApiError, Sandbox, count

MAX_SANDBOXES = 5
MAX_CHECKPOINTS = 6
PATHS = [f"{folder}/f{n}" for folder in ("/dev/shm", "/workspace") for n in range(4)]


class Model:
    """A sandbox or a checkpoint is a dict from path to content."""

    def __init__(self, daemon, seed):
        self.daemon = daemon
        self.api = daemon.api
        self.random = random.Random(seed)
        self.sandboxes = {}
        self.checkpoints = {}

    def some_sandbox(self):
        return self.random.choice(list(self.sandboxes))

    def some_checkpoint(self):
        return self.random.choice(list(self.checkpoints))

    def check(self, box):
        files = self.sandboxes[box]
        sums = box.run(
            "sync; echo 1 >/proc/sys/vm/drop_caches; shopt -s nullglob; "
            "md5sum /dev/null /dev/shm/f? /workspace/f?"
        )
        seen = dict(line.split()[::-1] for line in sums.splitlines()[1:])
        assert seen == {path: hashlib.md5(content).hexdigest() for path, content in files.items()}

    def create(self):
        if self.checkpoints and self.random.random() < 0.7:
            checkpoint = self.some_checkpoint()
            box = self.daemon.create(checkpoint=checkpoint)
            self.sandboxes[box] = dict(self.checkpoints[checkpoint])
        else:
            self.sandboxes[self.daemon.create()] = {}

    def write(self):
        box, path = self.some_sandbox(), self.random.choice(PATHS)
        content = self.random.randbytes(self.random.randrange(1, 80_000))
        old = self.sandboxes[box].get(path)
        if old and self.random.random() < 0.5:
            offset = self.random.randrange(len(old))
            box.write(path, content, offset=offset)
            content = old[:offset] + content + old[offset + len(content) :]
        else:
            box.write(path, content)
        self.sandboxes[box][path] = content

    def checkpoint(self):
        box = self.some_sandbox()
        self.checkpoints[box.checkpoint()["id"]] = dict(self.sandboxes[box])

    def fork(self):
        parent = self.some_sandbox()
        self.sandboxes[parent.fork()[0]] = dict(self.sandboxes[parent])

    def rollback(self):
        box, checkpoint = self.some_sandbox(), self.some_checkpoint()
        box.rollback(checkpoint)
        self.sandboxes[box] = dict(self.checkpoints[checkpoint])

    def hibernate(self):
        self.some_sandbox().post("hibernate")

    def verify(self):
        self.check(self.some_sandbox())

    def delete_sandbox(self):
        box = self.some_sandbox()
        self.check(box)
        box.remove()
        del self.sandboxes[box]

    def delete_checkpoint(self):
        checkpoint = self.some_checkpoint()
        self.api.delete(f"/v1/checkpoints/{checkpoint}")
        del self.checkpoints[checkpoint]

    def kill_daemon(self):
        """Kills it at some point of a request, which may or may not then have happened."""
        box = self.some_sandbox()
        route = self.random.choice(["checkpoints", "fork", "hibernate", "pause", "resume"])
        with ThreadPoolExecutor() as pool:
            request = pool.submit(box.post, route)
            time.sleep(self.random.random() ** 2)
            self.daemon.kill()
            lost = (ApiError, OSError, http.client.HTTPException)
            assert request.exception() is None or isinstance(request.exception(), lost)
        self.daemon.start()

        known = {other.id for other in self.sandboxes}
        listed = self.api.list("sandboxes")
        assert known <= {described["id"] for described in listed}
        for described in listed:
            if described["id"] not in known:
                self.sandboxes[Sandbox(self.api, described)] = dict(self.sandboxes[box])
        for described in self.api.list("checkpoints"):
            self.checkpoints.setdefault(described["id"], dict(self.sandboxes[box]))
        self.check(box)

    def possible_steps(self):
        boxes, checkpoints = len(self.sandboxes), len(self.checkpoints)
        return {
            self.create: 2 * (boxes < MAX_SANDBOXES),
            self.write: 12 * (boxes > 0),
            self.checkpoint: 4 * (boxes > 0 and checkpoints < MAX_CHECKPOINTS),
            self.fork: 3 * (0 < boxes < MAX_SANDBOXES),
            self.rollback: 2 * (boxes > 0 and checkpoints > 0),
            self.hibernate: 2 * (boxes > 0),
            self.verify: 2 * (boxes > 0),
            self.delete_sandbox: 2 * (boxes > 1),
            self.delete_checkpoint: 2 * (checkpoints > 1),
            self.kill_daemon: 0.7 * (boxes > 0),
        }


@pytest.mark.parametrize("steps", count(40, 2000))
def test_every_checksum_matches_the_model(daemon, steps):
    seed = int(os.environ.get("HUTCH_SEED", "1"))
    model = Model(daemon, seed)
    done = collections.Counter()
    for number in range(steps):
        choices = model.possible_steps()
        (step,) = model.random.choices(list(choices), list(choices.values()))
        if number == steps // 2 and model.sandboxes:
            step = model.kill_daemon
        print(f"seed {seed}, step {number}: {step.__name__}")
        step()
        done[step.__name__] += 1

    for checkpoint, files in model.checkpoints.items():
        model.sandboxes[daemon.create(checkpoint=checkpoint)] = files
    for box in model.sandboxes:
        model.check(box)
    print(dict(done))
