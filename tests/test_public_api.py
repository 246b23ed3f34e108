"""Every public name, signature and flag, pinned in public_api.txt.

A program that follows the manual keeps working. So a line there changes only where users gain, and
then CHANGELOG.md gives the upgrade step.
`python tests/test_public_api.py` adds the lines for whatever is new.
"""

import doctest
import importlib
import inspect
import re
from pathlib import Path

import pytest
import typer
from sklearn.base import TransformerMixin
from support import run_python

import mercer
from mercer._cli import app, libsvm
from mercer._records import names
from mercer._records.record import attribute_names

PINNED = Path(__file__).with_name("public_api.txt")


def parameters(name, function):
    yield name
    for place, parameter in enumerate(inspect.signature(function).parameters.values()):
        position = f"{place}:" if parameter.kind is parameter.POSITIONAL_OR_KEYWORD else ""
        default = "" if parameter.default is parameter.empty else f"={parameter.default!r}"
        if parameter.name != "self":
            yield f"{name}({position}{parameter.name}{default})"


def members(name, kind):
    """What mercer's own classes define. A base class that is public answers for its own."""
    for base in kind.__mro__:
        inherited = base is mercer.kernels.Kernel and base is not kind
        for key, member in vars(base).items() if base.__module__.startswith("mercer") else ():
            if (
                inherited
                or key.startswith(("_", "set_"))
                or key in getattr(kind, "__match_args__", ())
                or (key == "explain" and issubclass(kind, TransformerMixin))  # They have no scores.
            ):
                continue
            if callable(method := getattr(member, "fn", member)):
                yield from parameters(f"{name}.{key}", method)
            elif hasattr(member, "__get__"):
                yield f"{name}.{key}"
    if record := getattr(kind, "_record_type", None):
        yield from (f"{name}.{key}" for key in attribute_names(record))


def surface():
    for module in mercer, mercer.kernels, mercer.plot, mercer.dask, mercer.libsvm, mercer.onnx:
        for key in module.__all__:
            name, value = f"{module.__name__}.{key}", getattr(module, key)
            made_by_users = key not in ("TableModel", "NotSeparableError")
            yield from parameters(name, value) if made_by_users else [name]
            yield from members(name, value) if isinstance(value, type) else ()
    for name, command in typer.main.get_command(app).commands.items():
        yield f"mercer {name}"
        for place, parameter in enumerate(command.params):
            for flag in *parameter.opts, *parameter.secondary_opts:
                yield f"mercer {name} {flag if flag.startswith('-') else f'{place}:{flag}'}"
    yield from (f"mercer svm-train -{flag} {default}" for flag, default in libsvm._TRAIN.items())


def test_nothing_pinned_has_gone_or_changed():
    held = set(surface())
    held |= {re.sub(r"=.*\)$", ")", line) for line in held}  # A parameter may gain a default.
    assert sorted(set(PINNED.read_text().splitlines()) - held) == []


def test_nothing_is_public_by_accident():
    assert sorted(set(surface()) - set(PINNED.read_text().splitlines())) == []


@pytest.mark.slow
def test_help_needs_no_extra():
    printed = run_python("""
        import pydoc, sys
        sys.modules.update(dict.fromkeys(["dask", "onnx", "matplotlib"]))
        import mercer
        print("SVC" in pydoc.render_doc(mercer), hasattr(mercer, "dask"), hasattr(mercer, "onnx"))
    """)
    assert printed == "True False False"


def with_examples():
    """pytest finds no class that gives a public module as its own, and not the one it lives in."""
    kinds = {names.class_named(name) for name in (*names.HOMES, *mercer.kernels.__all__)} - {None}
    moved = (kind for kind in kinds if "._" not in kind.__module__)
    return sorted(moved, key=lambda kind: kind.__name__)


@pytest.mark.parametrize("kind", with_examples(), ids=lambda kind: kind.__name__)
def test_the_examples_in_a_classs_docstrings(kind):
    home = importlib.import_module(f"mercer.{names.HOMES.get(kind.__name__, 'kernels')}")
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS)
    for found in doctest.DocTestFinder().find(kind, module=False, globs=vars(home)):
        runner.run(found)
    assert runner.failures == 0


if __name__ == "__main__":
    known = PINNED.read_text().splitlines() if PINNED.exists() else []
    PINNED.write_text("".join(f"{line}\n" for line in sorted({*known, *surface()})))
