"""Imports a program's heavy libraries once, before its ranks or its runs are forked."""

from __future__ import annotations

import ast
import atexit
import contextlib
import importlib
import os
import sys
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from functools import partial
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from gpufake.cli.program import Program
from gpufake.machine.ranks import link

#: As they are imported, these start no thread and read nothing that differs between ranks.
_SAFE = frozenset(
    """
    numpy scipy pandas torch torchvision timm einops transformers diffusers accelerate peft
    datasets cupy cupyx
    """.split()  # noqa: SIM905
)
#: These are left to the program, and do not change how the others load.
_HARMLESS = sys.stdlib_module_names | {"PIL", "matplotlib", "sklearn", "tqdm", "yaml"}
#: PyTorch imports this when an optimizer is first made, and the others for a sharded model.
_FOR_OPTIMIZERS = "torch._dynamo"
_FOR_RANKS = (_FOR_OPTIMIZERS, "torch.distributed.fsdp", "torch.distributed.tensor")

#: What a forked run must do, to be as if it had made the imports itself.
_deferred: list[Callable[[], object]] = []


class _Import(NamedTuple):
    name: str
    members: tuple[str, ...] = ()


class _Variable(NamedTuple):
    name: str
    value: str
    is_default: bool = False


_Step = _Import | _Variable


def import_for_ranks(program: Program) -> bool:
    return _import_ahead(program, _steps_of(program), _FOR_RANKS)


def import_for_runs(program: Program) -> bool:
    """The worker of each run then calls `resume`."""
    is_imported = _import_ahead(program, leading_steps(program))
    _deferred.extend((*link.new_rank_listeners, reseed))
    return is_imported


def leading_steps(program: Program) -> list[_Step]:
    """The libraries that `import_for_runs` imports, and the variables that it sets between them."""
    steps = _steps_of(program)
    packages = {each.name.partition(".")[0] for each in steps if isinstance(each, _Import)}
    if "torch" in packages and _surely_configures_no_more(program, steps):
        steps.append(_Import(_FOR_OPTIMIZERS))
    return steps


def resume() -> None:
    while _deferred:
        _deferred.pop(0)()


def reseed() -> None:
    """A new process would have seeds of its own. Python sees to that of `random`."""
    if (generators := sys.modules.get("numpy.random")) is not None:
        generators.seed()
    if (torch := sys.modules.get("torch")) is not None:
        torch.default_generator.seed()


@contextlib.contextmanager
def exit_handlers_deferred() -> Iterator[None]:
    """Until `resume`, so that they run before the worker's own, which sends the report."""
    register, is_deferring = atexit.register, True

    def defer(function: Any, /, *arguments: Any, **options: Any) -> Any:
        call = partial(register, function, *arguments, **options)
        if not is_deferring:  # A module holds this by name.
            return call()
        _deferred.append(call)
        return function

    atexit.register = defer
    try:
        yield
    finally:
        atexit.register, is_deferring = register, False


@contextlib.contextmanager
def variables_restored(names: Iterable[str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in names}
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


def _import_ahead(program: Program, steps: list[_Step], with_torch: Sequence[str] = ()) -> bool:
    """False if one fails. A second try here could crash, so each fork must meet it afresh."""
    sys.meta_path.insert(0, sought := _Sought())
    try:
        with variables_restored(each.name for each in steps if isinstance(each, _Variable)):
            for step in steps:
                if isinstance(step, _Variable):
                    if not (step.is_default and step.name in os.environ):
                        os.environ[step.name] = step.value
                elif find_spec(step.name.partition(".")[0]):
                    __import__(step.name, fromlist=step.members)
            for name in with_torch if "torch" in sys.modules else ():
                importlib.import_module(name)
    except Exception:
        return False
    finally:
        sys.meta_path.remove(sought)
    return not any(_is_shadowed(program, name) for name in sought.names)


class _Sought:
    """A finder that only notes the top-level modules that libraries look for."""

    def __init__(self) -> None:
        self.names: set[str] = set()

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if path is None:
            self.names.add(name)


def _is_shadowed(program: Program, name: str) -> bool:
    """A plain folder, such as `datasets/`, is found only where no such package is installed."""
    spec = _own_spec(program, name)
    return spec is not None and (spec.origin is not None or name not in sys.modules)


def _own_spec(program: Program, name: str) -> ModuleSpec | None:
    root = program.import_root
    return None if root is None else PathFinder.find_spec(name, [root])


def _steps_of(program: Program) -> list[_Step]:
    return list(_steps_in(program, program.source(), set()))


def _steps_in(program: Program, source: bytes, seen: set[str]) -> Generator[_Step, None, bool]:
    """Up to the first statement that might change how later ones load. False if there is one."""
    for statement in _statements(source):
        if (variable := _variable_set_by(statement)) is not None:
            yield variable
            continue
        if not (imports := _imports_of(statement)):
            return False
        for each in imports:
            package = each.name.partition(".")[0]
            own = _own_spec(program, package)
            if own is not None and own.origin is not None:
                if package not in seen:
                    seen.add(package)
                    if not (yield from _steps_in(program, _source_at(own.origin), seen)):
                        return False
                if own.submodule_search_locations is not None:
                    return False
            elif package in _SAFE:
                yield each
            elif package not in _HARMLESS:
                return False
    return True


def _source_at(path: str) -> bytes:
    with contextlib.suppress(OSError):
        if path.endswith(".py"):
            return Path(path).read_bytes()
    return b"unknown"


def _statements(source: bytes) -> list[ast.stmt]:
    try:
        module = ast.parse(source)
    except (SyntaxError, ValueError, RecursionError):  # The fork reports it, with its line.
        return [ast.Pass()]
    return module.body[ast.get_docstring(module) is not None :]


def _imports_of(node: ast.AST) -> list[_Import]:
    if isinstance(node, ast.Import):
        return [_Import(alias.name) for alias in node.names]
    if isinstance(node, ast.ImportFrom) and node.module and not node.level:
        return [_Import(node.module, tuple(alias.name for alias in node.names))]
    return []


def _variable_set_by(statement: ast.stmt) -> _Variable | None:
    match statement:
        case ast.Assign(
            [ast.Subscript(target, ast.Constant(str(name)))], ast.Constant(str(value))
        ) if ast.unparse(target) == "os.environ":
            variable = _Variable(name, value)
        case ast.Expr(
            ast.Call(function, [ast.Constant(str(name)), ast.Constant(str(value))], [])
        ) if ast.unparse(function) == "os.environ.setdefault":
            variable = _Variable(name, value, is_default=True)
        case _:
            return None
    # CuPy reads these into the machine, which a forked run makes anew.
    return None if name.startswith("CUPY_") else variable


def _surely_configures_no_more(program: Program, steps: list[_Step]) -> bool:
    """Whether it makes an optimizer, and sets no later variable that Dynamo's import could read."""
    source = program.source()
    if b"optim" not in source or b"putenv" in source:
        return False
    if source.count(b"environ") > sum(isinstance(each, _Variable) for each in steps):
        return False
    imports = (
        each
        for statement in _statements(source)
        for node in ast.walk(statement)
        for each in _imports_of(node)
    )
    packages = {each.name.partition(".")[0] for each in imports}
    return packages <= _SAFE | _HARMLESS and not any(_own_spec(program, p) for p in packages)
