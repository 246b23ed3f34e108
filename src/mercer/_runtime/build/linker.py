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


def link(
    platform: Platform, objects: list[Path], exports: list[str], scratch: Path, name: str
) -> Path:
    """The library, in the `scratch` folder, which holds an object "nothing.o" with no code."""
    linker = {"linux": _for_linux, "darwin": _for_macos, "win32": _for_windows}[platform.system]
    linker(platform, objects, exports, scratch, name)
    return scratch / name


def _zig(scratch: Path, *arguments: object) -> None:
    command = [sys.executable, "-m", "ziglang", *map(str, arguments)]
    done = subprocess.run(command, cwd=scratch, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"The linker failed:\n{done.stdout}{done.stderr}")


def _for_linux(
    _: Platform, objects: list[Path], exports: list[str], scratch: Path, name: str
) -> None:
    (scratch / "exports").write_text(f"{{ global: {'; '.join(exports)}; local: *; }};")
    needed = "libm.so.6", "libc.so.6"
    for library in needed:  # Empty ones, only so that the real ones are asked for by name.
        _zig(scratch, "ld.lld", "-shared", "-soname", library, "-o", library, "nothing.o")
    options = "--version-script=exports", "--strip-debug", "-z", "now", "--hash-style=both"
    _zig(scratch, "ld.lld", "-shared", *options, "-o", name, *objects, *needed)


def _for_macos(
    platform: Platform, objects: list[Path], _: list[str], scratch: Path, name: str
) -> None:
    """Zig's own linker knows the system's library, and signs the result as Arm Macs require."""
    options = "-dynamic", "-target", f"{platform.machine}-macos.11.0", "-fno-compiler-rt", "-fstrip"
    caches = "--cache-dir", "cache", "--global-cache-dir", "cache"
    _zig(
        scratch,
        "build-lib",
        *options,
        *caches,
        "-install_name",
        f"@rpath/{name}",
        f"-femit-bin={name}",
        *objects,
    )


def _for_windows(
    _: Platform, objects: list[Path], exports: list[str], scratch: Path, name: str
) -> None:
    for library, names in _WINDOWS_IMPORTS.items():
        lines = [f"LIBRARY {library}.dll", "EXPORTS", *names.split()]
        (scratch / f"{library}.def").write_text("\n".join(lines))
        _zig(
            scratch, "dlltool", "-m", "i386:x86-64", "-d", f"{library}.def", "-l", f"{library}.lib"
        )
    (scratch / "exports.def").write_text("\n".join(["EXPORTS", *exports]))
    options = "-dll", "-noentry", "-nodefaultlib", "-Brepro", "-def:exports.def", f"-out:{name}"
    _zig(scratch, "lld-link", *options, *objects, *(f"{own}.lib" for own in _WINDOWS_IMPORTS))
