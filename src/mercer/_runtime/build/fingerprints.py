"""All that a compiled function's machine code depends on, so that an edit rebuilds only that."""

import hashlib
import sys
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mercer._runtime.compiler import Compiled, Step
from mercer._runtime.library import PACKAGE


class Fingerprint:
    """A `digest` of a function with its steps and constants, and the `files` that hold those."""

    def __init__(self, function: Compiled) -> None:
        self.files: set[str] = set()
        self._seen: set[int] = set()
        parts = [*self._of_function(function.source), *self._of(function, "")]
        self.digest = hashlib.sha256(repr(parts).encode()).hexdigest()

    def _note(self, module: types.ModuleType) -> None:
        self.files.add(Path(str(module.__file__)).relative_to(PACKAGE).as_posix())

    def _of(self, value: Any, name: str) -> Iterator[object]:
        if isinstance(value, Compiled):  # It is called and not copied, so only its types matter.
            self._note(sys.modules[value.source.__module__])
            signatures = [(value.parameters(real), value.arguments(real)) for real in value.reals]
            for annotation in value.source.__annotations__.values():
                yield from self._of(annotation, "")
            yield value.symbol, value.result, signatures
        elif isinstance(value, Step):  # `make` refers to its source, and to any signature.
            yield from self._of_function(value.make)
        elif callable(value) and hasattr(value, "__wrapped__"):
            yield from self._of(value.__wrapped__, name)
        elif isinstance(value, types.FunctionType) and _is_ours(value.__module__):
            yield from self._of_function(value)
        elif isinstance(value, type) and _is_ours(value.__module__):
            self._note(sys.modules[value.__module__])
            yield value.__qualname__, [*value.__annotations__]
            for annotation in value.__annotations__.values():
                yield from self._of(annotation, "")
        elif isinstance(value, int | float | str | tuple) or type(value).__module__ == "numpy":
            for path, module in list(sys.modules.items()):  # One of these defines the constant.
                if _is_ours(path) and name and vars(module).get(name) is value:
                    self._note(module)
            yield value

    def _of_function(self, function: Any) -> Iterator[object]:
        if id(function) in self._seen:
            return
        self._seen.add(id(function))
        self._note(sys.modules[function.__module__])
        for cell in function.__closure__ or ():
            yield from self._of(cell.cell_contents, "")
        for code in _nested(function.__code__):
            constants = [part for part in code.co_consts if not isinstance(part, types.CodeType)]
            yield code.co_code, code.co_names, [c for c in constants if c != function.__doc__]
            spaces = [function.__globals__]
            for value in map(function.__globals__.get, code.co_names):
                if isinstance(value, types.ModuleType) and _is_ours(value.__name__):
                    spaces.append(vars(value))  # Any name may be an attribute of this module.
            for name in code.co_names:
                for space in spaces:
                    yield from self._of(space.get(name), name)


def _nested(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for part in code.co_consts:
        if isinstance(part, types.CodeType):
            yield from _nested(part)


def _is_ours(module: str) -> bool:
    return module.startswith("mercer.")
