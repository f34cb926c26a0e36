"""Runs Python cells in one lasting namespace, as a notebook does.

guest/agent/cells/cells.h describes the conversation with the agent. This runs on whatever Python
an image has, from 3.8 on, and imports little until a cell needs it, since its start is waited for.
"""

from __future__ import annotations

import _ast as ast  # `ast` and `signal` would bring in enum, and double the time to start
import _signal  # type: ignore[import-not-found]
import _thread
import builtins
import io
import os
import sys
import types

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from importlib.machinery import ModuleSpec
    from typing import Any

CONTROL_FD = 3
CO_COROUTINE = 0x80
CELL_PREFIX = "<cell "
BACKEND = "hutch_inline"
LONGEST_ERROR_TEXT = 64 * 1024  # an error that is too long to pass on would look like success
REPR_METHODS = {
    "_repr_html_": "text/html",
    "_repr_markdown_": "text/markdown",
    "_repr_latex_": "text/latex",
    "_repr_svg_": "image/svg+xml",
    "_repr_png_": "image/png",
    "_repr_jpeg_": "image/jpeg",
    "_repr_json_": "application/json",
}
JSON_ESCAPES = {code: f"\\u{code:04x}" for code in range(0x20)}
JSON_ESCAPES.update({ord("\n"): "\\n", ord('"'): '\\"', ord("\\"): "\\\\"})


class Agent:
    """The socket to the agent, and the interrupts that must not tear a line on it."""

    def __init__(self) -> None:
        self.fd = os.dup(CONTROL_FD)  # which subprocesses do not inherit
        os.close(CONTROL_FD)
        self.reader = io.BufferedReader(io.FileIO(self.fd, "r"))
        self.pid = os.getpid()
        self.lock = _thread.allocate_lock()
        self.main_thread = _thread.get_ident()
        self.in_cell = False
        self.interruptible = False
        self.interrupt_is_due = False

    def receive(self) -> tuple[int, str, bool] | None:
        """The next cell's number and code, and whether the machine may have been cloned."""
        header = self.reader.readline().split()
        if not header:
            return None
        number, size, seed = header
        code = self.reader.read(int(size)).decode("utf-8", "replace").lstrip("\ufeff")
        return int(number), code, seed != b"-"

    def on_interrupt(self, _number: int, _frame: object) -> None:
        if self.interruptible:
            raise KeyboardInterrupt
        self.interrupt_is_due = True

    def allow_interrupts(self) -> None:
        self.interruptible = True
        if self.interrupt_is_due:
            self.interrupt_is_due = False
            raise KeyboardInterrupt

    def write(self, line: bytes) -> None:
        rest = memoryview(line + b"\n")
        while rest:
            rest = rest[os.write(self.fd, rest) :]

    def mark(self, in_cell: bool) -> None:
        with self.lock:
            self.in_cell = in_cell
            self.interrupt_is_due = False
            self.write(b"")

    def send(self, line: str) -> None:
        """What threads show between cells, and what forked children show, has nowhere to go."""
        if os.getpid() != self.pid:
            return
        resume = self.interruptible and _thread.get_ident() == self.main_thread
        if resume:
            self.interruptible = False
        with self.lock:
            if self.in_cell:
                self.write(line.encode("utf-8", "replace"))
        if resume:
            self.allow_interrupts()


def to_json(value: object) -> str:
    """Plain results spare the import of `json`, which takes longer than all the rest of a start."""
    if isinstance(value, dict):
        members = (f"{to_json(str(key))}:{to_json(item)}" for key, item in value.items())
        return "{" + ",".join(members) + "}"
    if isinstance(value, (list, tuple)):
        return "[" + ",".join(map(to_json, value)) + "]"
    if isinstance(value, (bytes, bytearray)):
        import binascii

        return '"' + binascii.b2a_base64(value, newline=False).decode() + '"'
    if value is None or isinstance(value, bool):
        return {None: "null", True: "true", False: "false"}[value]
    if isinstance(value, int):
        return int.__repr__(value)
    if isinstance(value, float):
        return float.__repr__(value) if value - value == 0 else "null"
    return '"' + str(value).translate(JSON_ESCAPES) + '"'


class ImportHooks:
    """Adapts a module just after a cell first imports it."""

    def __init__(self) -> None:
        self.hooks: dict[str, tuple[str, Callable[[Any], None]]] = {}
        sys.meta_path.insert(0, self)

    def after(self, name: str, landmark: str, hook: Callable[[Any], None]) -> None:
        """The attribute `landmark` tells the module from a file of the user's that hides it."""
        if name in sys.modules:
            hook(sys.modules[name])
        else:
            self.hooks[name] = landmark, hook

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: types.ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self.hooks:
            return None
        others = (f for f in sys.meta_path if f is not self and hasattr(f, "find_spec"))
        spec = next(filter(None, (f.find_spec(name, path, target) for f in others)), None)
        loader: Any = spec and spec.loader
        if not hasattr(loader, "exec_module"):
            return spec
        execute = loader.exec_module
        landmark, hook = self.hooks[name]

        def execute_and_adapt(module: types.ModuleType) -> None:
            execute(module)
            if module.__name__ == name and hasattr(module, landmark):
                hook(module)

        loader.exec_module = execute_and_adapt
        return spec


class Generators:
    """Knows which random generators the user has not seeded, so that clones can reseed those."""

    FEWEST_TO_PRUNE = 64

    def __init__(self, imports: ImportHooks) -> None:
        self.standard: Any = {}
        self.numpy_seed: Callable[[], None] | None = None
        self.numpy_bits: list[Any] = []
        self.prune_at = self.FEWEST_TO_PRUNE
        imports.after("random", "_inst", self.adapt_random)
        imports.after("numpy.random", "default_rng", self.adapt_numpy)

    def reseed(self) -> None:
        for generator in list(self.standard.values()):
            generator.seed()
        if self.numpy_seed:
            self.numpy_seed()
        for bits in self.numpy_bits:
            bits.state = type(bits)().state

    def adapt_random(self, random: Any) -> None:
        import weakref

        unseeded = self.standard = weakref.WeakValueDictionary({id(random._inst): random._inst})
        plain_seed, plain_setstate = random.Random.seed, random.Random.setstate

        def seed(generator: Any, a: Any = None, version: int = 2) -> None:
            plain_seed(generator, a, version)
            if a is None:
                unseeded[id(generator)] = generator
            else:
                unseeded.pop(id(generator), None)

        def setstate(generator: Any, state: Any) -> None:
            plain_setstate(generator, state)
            unseeded.pop(id(generator), None)

        random.Random.seed = stand_in(seed, plain_seed)
        random.Random.setstate = stand_in(setstate, plain_setstate)
        random.seed, random.setstate = random._inst.seed, random._inst.setstate

    def adapt_numpy(self, random: Any) -> None:
        plain_seed, plain_set_state, plain_rng = random.seed, random.set_state, random.default_rng
        self.numpy_seed = plain_seed

        def seed(seed: Any = None) -> None:
            plain_seed(seed)
            self.numpy_seed = plain_seed if seed is None else None

        def set_state(state: Any) -> None:
            plain_set_state(state)
            self.numpy_seed = None

        def default_rng(seed: Any = None) -> Any:
            generator = plain_rng(seed)
            if seed is None:
                self.remember(generator.bit_generator)
            return generator

        for function in (seed, set_state, default_rng):
            name = function.__name__
            setattr(random, name, stand_in(function, getattr(random, name), random.__name__))

    def remember(self, bits: Any) -> None:
        """NumPy's generators allow no weak references, so those that only we hold are let go."""
        if len(self.numpy_bits) >= self.prune_at:
            self.numpy_bits.append(object())
            counts = [sys.getrefcount(held) for held in self.numpy_bits]
            self.numpy_bits = [
                self.numpy_bits[i] for i, count in enumerate(counts) if count > counts[-1]
            ]
            self.prune_at = 2 * len(self.numpy_bits) + self.FEWEST_TO_PRUNE
        self.numpy_bits.append(bits)


def stand_in(function: Any, plain: Any, module: str = "random") -> Any:
    """Gives `function` the name under which help() and pickle will look for it."""
    function.__doc__, function.__module__ = plain.__doc__, module
    function.__qualname__ = function.__qualname__.rpartition(".")[2]
    return function


class Display:
    """Turns values and matplotlib's figures into results."""

    def __init__(self, agent: Agent, imports: ImportHooks) -> None:
        self.agent = agent
        imports.after("matplotlib", "rcParams", self.adapt_matplotlib)

    def display(self, *values: object) -> None:
        """Adds each value to the cell's results."""
        for value in values:
            self.show(value, main=False)

    def show(self, value: Any, main: bool) -> None:
        data = {"text/plain": repr(value)}
        if not isinstance(value, type):
            data.update(self.rich_forms(value))
        self.agent.send(to_json({"result": {"main": main, "data": data}}))

    def rich_forms(self, value: Any) -> dict[str, Any]:
        if isinstance(value, getattr(sys.modules.get("matplotlib.figure"), "Figure", ())):
            return {"image/png": self.render(value)}
        forms = {mime: call_repr(value, method) for method, mime in REPR_METHODS.items()}
        bundle = call_repr(value, "_repr_mimebundle_", include=None, exclude=None)
        if isinstance(bundle, dict):
            forms.update(bundle)
        return {mime: form for mime, form in forms.items() if form is not None}

    @staticmethod
    def render(figure: Any) -> bytes:
        """Closing it keeps it from being shown again when the cell ends."""
        if "matplotlib.pyplot" in sys.modules:
            sys.modules["matplotlib.pyplot"].close(figure)
        png = io.BytesIO()
        figure.savefig(png, format="png", bbox_inches="tight")
        return png.getvalue()

    def show_figures(self, *_arguments: object, **_options: object) -> None:
        pyplot = sys.modules.get("matplotlib.pyplot")
        if pyplot and hasattr(pyplot, "get_fignums"):
            self.display(*map(pyplot.figure, pyplot.get_fignums()))

    def adapt_matplotlib(self, matplotlib: Any) -> None:
        """The backend is Agg with a show() that works. Subprocesses are left with their own."""
        if "MPLBACKEND" in os.environ:
            return
        from importlib import import_module

        backend = sys.modules[BACKEND] = types.ModuleType(BACKEND)
        canvas = import_module("matplotlib.backends.backend_agg").FigureCanvasAgg
        vars(backend).update(FigureCanvas=canvas, show=self.show_figures)
        matplotlib.rcParams["backend"] = f"module://{BACKEND}"


def call_repr(value: object, method: str, **options: object) -> Any:
    """Looking at the type passes over mocks and proxies, which claim to have every attribute."""
    if not callable(getattr(type(value), method, None)):
        return None
    try:
        form = getattr(value, method)(**options)
    except NotImplementedError:
        return None
    except Exception as error:
        print(f"{type(value).__name__}.{method}() failed: {error!r}", file=sys.stderr)
        return None
    with_metadata = isinstance(form, tuple) and len(form) == 2
    return form[0] if with_metadata else form


class Notebook:
    """The cells' namespace, which is the module __main__, so that pickle finds their classes."""

    def __init__(self) -> None:
        imports = ImportHooks()
        self.agent = Agent()
        self.generators = Generators(imports)
        self.output = Display(self.agent, imports)
        self.sources: dict[str, Any] = {}
        self.loop: Any = None
        self.runner_module = sys.modules["__main__"]  # which would otherwise be collected
        self.module = sys.modules["__main__"] = types.ModuleType("__main__")
        vars(builtins)["display"] = self.output.display
        imports.after("linecache", "cache", self.adapt_linecache)

    def adapt_linecache(self, linecache: Any) -> None:
        """Tracebacks and inspect.getsource() read cells from there."""
        linecache.cache.update(self.sources)
        self.sources = linecache.cache

    def serve(self) -> None:
        while cell := self.agent.receive():
            number, code, cloned = cell
            if cloned:
                self.generators.reseed()
            self.run(code, f"{CELL_PREFIX}{number}>")

    def run(self, code: str, name: str) -> None:
        self.sources[name] = (len(code), None, io.StringIO(code, None).readlines(), name)
        _signal.signal(_signal.SIGINT, self.agent.on_interrupt)
        self.agent.mark(in_cell=True)
        self.attempt(name, lambda: self.evaluate(code, name))
        self.attempt(name, self.output.show_figures)
        flush_output()
        if os.getpid() != self.agent.pid:  # a child that the cell forked ends with the cell
            os._exit(0)
        self.agent.mark(in_cell=False)

    def attempt(self, name: str, step: Callable[[], None]) -> None:
        try:
            try:
                self.agent.allow_interrupts()
                step()
            finally:
                self.agent.interruptible = False
        except BaseException as error:
            if os.getpid() != self.agent.pid:
                raise
            self.agent.send(to_json({"error": describe_error(error, name)}))

    def evaluate(self, code: str, name: str) -> None:
        tree: Any = compile(code, name, "exec", ast.PyCF_ONLY_AST, dont_inherit=True)
        last = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None
        flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        parts = [compile(tree, name, "exec", flags, dont_inherit=True)]
        if isinstance(last, ast.Expr):
            expression = ast.Expression(last.value)
            parts.append(compile(expression, name, "eval", flags, dont_inherit=True))
        for part in parts:
            value = eval(part, vars(self.module))
            if part.co_flags & CO_COROUTINE:
                value = self.wait_for(value)
        if last and value is not None and not ends_with_semicolon(code, last):
            vars(self.module)["_"] = value
            self.output.show(value, main=True)

    def wait_for(self, coroutine: Any) -> Any:
        """One loop serves all cells, so a task or a connection from one works in the next."""
        import asyncio

        if self.loop is None or self.loop.is_closed():
            self.loop = asyncio.new_event_loop()
        asyncio.set_event_loop(self.loop)
        task = self.loop.create_task(coroutine)
        try:
            return self.loop.run_until_complete(task)
        except KeyboardInterrupt:
            if task.cancel():
                self.loop.run_until_complete(asyncio.wait([task]))
            raise


def ends_with_semicolon(code: str, last: ast.stmt) -> bool:
    """Which, in a notebook, hides the value. Columns count bytes."""
    line = code.encode().splitlines()[(last.end_lineno or 1) - 1]
    return line[last.end_col_offset :].lstrip().startswith(b";")


def flush_output() -> None:
    for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
        try:
            if stream:
                stream.flush()
        except (OSError, ValueError, AttributeError):
            continue
    # C code buffers its own. Any that has been loaded is likely to have brought ctypes along.
    if "ctypes" in sys.modules:
        sys.modules["ctypes"].CDLL(None).fflush(None)


def shorten(text: str) -> str:
    half = LONGEST_ERROR_TEXT // 2
    return text if len(text) <= LONGEST_ERROR_TEXT else f"{text[:half]}...{text[-half:]}"


def describe_error(error: BaseException, cell: str) -> dict[str, object]:
    import traceback

    def trim(report: traceback.TracebackException) -> None:
        frames = [frame for frame in report.stack if frame.filename != __file__]
        in_cells = [i for i, frame in enumerate(frames) if frame.filename.startswith(CELL_PREFIX)]
        report.stack[:] = frames[in_cells[0] if in_cells else 0 :]
        members = getattr(report, "exceptions", None) or []
        for linked in filter(None, (report.__cause__, report.__context__, *members)):
            trim(linked)

    report = traceback.TracebackException.from_exception(error)
    trim(report)
    lines = [frame.lineno for frame in report.stack if frame.filename == cell]
    if isinstance(error, SyntaxError) and error.filename == cell:
        lines.append(error.lineno)
    try:
        message = str(error)
    except Exception:
        message = ""
    return {
        "name": type(error).__name__,
        "message": shorten(message),
        "traceback": shorten("".join(report.format())),
        "line": lines[-1] if lines else None,
    }


def main() -> None:
    sys.argv = [""]
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace", line_buffering=True)
    notebook = Notebook()
    sys.path[0] = ""
    notebook.serve()


if __name__ == "__main__":
    main()
