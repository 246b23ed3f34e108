"""The build compiles what an edit touched, for every platform, and can check bounds."""

import shutil
import subprocess
import sys

import pytest
from support import run_python, start_python

from mercer._runtime import library, target
from mercer._runtime.build.platforms import PLATFORMS, this_platform

pytestmark = pytest.mark.slow
pytest.importorskip("numba", reason="it needs the group `wheels`")

FUNCTIONS = """
import math
from mercer._runtime.compiler import compiled, inlined
from mercer._runtime.signatures import In1
from mercer._runtime.intrinsics.simd import peek
STEP = 1.0

@inlined
def stepped(x):
    return x + STEP

@compiled
def first(x: In1[float], at: int) -> float:
    return stepped(peek(x, at))

@compiled
def second(x: In1[float]) -> float:
    return math.log1p(x[0])

@compiled
def third(x: In1[float]) -> float:
    return 2 * first(x, 0)
"""
CALL = "import numpy; from mercer.own import *; x = numpy.ones(2); print({})"


@pytest.fixture
def package(tmp_path):
    """One with mercer's runtime, and three functions of its own."""
    ignored = shutil.ignore_patterns("machine_code", "__pycache__")
    shutil.copytree(library.PACKAGE / "_runtime", tmp_path / "mercer" / "_runtime", ignore=ignored)
    (tmp_path / "mercer" / "__init__.py").touch()
    (tmp_path / "mercer" / "own.py").write_text(FUNCTIONS)
    return tmp_path


def compiled(package, platform=None, cpu=target.CPU.name):
    """Build it, and return the names of its own functions that were compiled."""
    words = platform or this_platform(), cpu, "mercer/_runtime/machine_code", "cache"
    command = sys.executable, "-B", "-m", "mercer._runtime.build", *words
    done = subprocess.run(command, cwd=package, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return {line.rpartition("_")[2] for line in done.stderr.splitlines() if "mercer_own" in line}


def test_an_edit_rebuilds_only_what_it_touched(package):
    assert compiled(package) == {"first", "second", "third"}
    assert run_python(CALL.format("third(x)"), PYTHONPATH=package) == "4.0"
    (package / "mercer" / "own.py").write_text("# A comment.\n" + FUNCTIONS)
    assert compiled(package) == set()
    (package / "mercer" / "own.py").write_text(FUNCTIONS.replace("STEP = 1.0", "STEP = 2.50"))
    assert compiled(package) == {"first"}
    assert run_python(CALL.format("third(x)"), PYTHONPATH=package) == "7.0"


def test_bounds_can_be_checked(package, monkeypatch):
    monkeypatch.setenv("MERCER_BOUNDS", "1")
    compiled(package)
    assert run_python(CALL.format("first(x, 1)"), PYTHONPATH=package) == "2.0"
    for call in "first(x, 2)", "second(x[:0])", "third(x[:0])":
        error = start_python(CALL.format(call), PYTHONPATH=package).communicate()[1]
        assert f"IndexError: An index is out of bounds in mercer_own_{call[:5]}" in error


@pytest.mark.parametrize(
    ("platform", "cpu", "start"),
    [
        ("linux-aarch64", "neon", b"\x7fELF"),
        ("darwin-aarch64", "neon", b"\xcf\xfa\xed\xfe\x0c\x00\x00\x01"),
        ("win32-x86_64", "avx512", b"MZ"),
    ],
)
def test_a_library_is_linked_for_another_system(package, platform, cpu, start):
    compiled(package, platform, cpu)
    path = package / "mercer" / "_runtime" / "machine_code" / (cpu + PLATFORMS[platform].suffix)
    assert path.read_bytes().startswith(start) and b"mercer_own_third" in path.read_bytes()
