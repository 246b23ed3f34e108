"""Object files into a shared library, by the linkers that come with Zig's Python package.

A library needs only a few functions of the C runtime, so no system's own files are needed to link.
"""

import subprocess
import sys
from pathlib import Path

from mercer._runtime.build.platforms import Platform

# What compiled code may call on Windows, where each must be named with the library that has it.
_WINDOWS_IMPORTS = {
    "ucrtbase": "memcpy memmove memset exp log log1p log2 log2f pow hypot _hypot floor ceil trunc",
    "ntdll": "__chkstk",
}


def link(platform: Platform, objects: list[Path], exports: list[str], library: Path) -> None:
    """Write a `library`, in a scratch folder. The last object must need none of the others."""
    if platform.system == "linux":
        _for_linux(objects, exports, library)
    elif platform.system == "darwin":
        _for_macos(objects, platform.machine, library)
    else:
        _for_windows(objects, exports, library)


def _zig(scratch: Path, *arguments: object) -> None:
    command = [sys.executable, "-m", "ziglang", *map(str, arguments)]
    done = subprocess.run(command, cwd=scratch, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"The linker failed:\n{done.stdout}{done.stderr}")


def _for_linux(objects: list[Path], exports: list[str], library: Path) -> None:
    scratch, needed = library.parent, ("libm.so.6", "libc.so.6")
    (scratch / "exports").write_text(f"{{ global: {'; '.join(exports)}; local: *; }};")
    (scratch / "nothing").write_text("{ local: *; };")
    for name in needed:  # They export nothing, and only make the real ones be asked for by name.
        empty = "--version-script=nothing", "-soname", name
        _zig(scratch, "ld.lld", "-shared", *empty, "-o", name, objects[-1])
    options = "--version-script=exports", "--strip-debug", "-z", "now", "--hash-style=both"
    _zig(scratch, "ld.lld", "-shared", *options, "-o", library.name, *objects, *needed)


def _for_macos(objects: list[Path], machine: str, library: Path) -> None:
    """Zig's own linker knows the system's library, and signs the result as Arm Macs require."""
    options = "-dynamic", "-target", f"{machine}-macos.11.0", "-fno-compiler-rt", "-fstrip"
    caches = "--cache-dir", "cache", "--global-cache-dir", "cache"
    names = "-install_name", f"@rpath/{library.name}", f"-femit-bin={library.name}"
    _zig(library.parent, "build-lib", *options, *caches, *names, *objects)


def _for_windows(objects: list[Path], exports: list[str], library: Path) -> None:
    scratch, name = library.parent, library.name
    for dll, functions in _WINDOWS_IMPORTS.items():
        lines = [f"LIBRARY {dll}.dll", "EXPORTS", *functions.split()]
        (scratch / f"{dll}.def").write_text("\n".join(lines))
        _zig(scratch, "dlltool", "-m", "i386:x86-64", "-d", f"{dll}.def", "-l", f"{dll}.lib")
    (scratch / "exports.def").write_text("\n".join(["EXPORTS", *exports]))
    options = "-dll", "-noentry", "-nodefaultlib", "-Brepro", "-def:exports.def", f"-out:{name}"
    _zig(scratch, "lld-link", *options, *objects, *(f"{dll}.lib" for dll in _WINDOWS_IMPORTS))
