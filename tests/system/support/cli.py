"""Runs the command line against one daemon."""

import subprocess


class Hutch:
    def __init__(self, daemon):
        self.program = daemon.prefix / "bin/hutch"
        self._daemon = daemon

    def _command(self, arguments, env, options):
        environment = {**self._daemon.environment, **(env or {})}
        return {
            "args": [self.program, *map(str, arguments)],
            "env": {name: str(value) for name, value in environment.items() if value is not None},
            "stdout": subprocess.PIPE,
            "stderr": subprocess.PIPE,
            "text": True,
            **({} if "input" in options else {"stdin": subprocess.DEVNULL}),
            **self._daemon.identity,
            **options,
        }

    def __call__(self, *arguments, status=0, env=None, **options):
        """
        subprocess.run(), in text mode unless told otherwise. The exit status must be `status`, if
        that is not None. `env` adds to the environment, and a None in it removes a variable.
        """
        __tracebackhide__ = True
        result = subprocess.run(**self._command(arguments, env, options))
        assert status in (None, result.returncode), f"expected exit status {status}: {result}"
        return result

    def start(self, *arguments, env=None, **options):
        """subprocess.Popen(), with the same defaults."""
        return subprocess.Popen(**self._command(arguments, env, options))
