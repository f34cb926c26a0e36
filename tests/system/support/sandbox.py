"""A sandbox, with short forms of the requests that most tests make."""


class Sandbox:
    def __init__(self, api, described):
        self.api = api
        self.created = described
        self.id = described["id"]
        self.url = f"/v1/sandboxes/{self.id}"

    def __repr__(self):
        return f"Sandbox({self.id})"

    @classmethod
    def create(cls, api, **fields):
        return cls(api, api.post("/v1/sandboxes", fields))

    def info(self):
        return self.api.get(self.url)

    @property
    def state(self):
        return self.info()["state"]

    def get(self, route, /, **options):
        return self.api.get(f"{self.url}/{route}", **options)

    def post(self, route, /, **fields):
        return self.api.post(f"{self.url}/{route}", fields)

    def exec(self, command, **fields):
        """Runs a string in a shell, or a list as it is, and returns the whole result."""
        key = "command" if isinstance(command, str) else "argv"
        return self.post("exec", **{key: command}, **fields)

    def run(self, command, **fields):
        """Like exec() for a command that must succeed. Returns its stdout, stripped."""
        __tracebackhide__ = True
        result = self.exec(command, **fields)
        assert result["exit_code"] == 0, f"{command!r} failed: {result}"
        return result["stdout"].strip()

    def write(self, path, content, **parameters):
        body = content.encode() if isinstance(content, str) else content
        return self.api.put(f"{self.url}/files", body, path=path, **parameters)

    def read(self, path, **parameters):
        return self.get("files", path=path, **parameters)

    def checkpoint(self, **fields):
        return self.post("checkpoints", **fields)

    def fork(self, count=1, **fields):
        children = self.post("fork", count=count, **fields)["sandboxes"]
        return [Sandbox(self.api, child) for child in children]

    def rollback(self, checkpoint):
        """Takes a checkpoint, its id or its name."""
        name = checkpoint["id"] if isinstance(checkpoint, dict) else checkpoint
        return self.post("rollback", checkpoint=name)

    def remove(self):
        self.api.delete(self.url)
