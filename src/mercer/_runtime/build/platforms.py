"""The systems that wheels are built for."""

import sys
from typing import NamedTuple

from mercer._runtime.cpus import this_machine


class Platform(NamedTuple):
    """`triple` is LLVM's name for it, and `tag` that of its wheels."""

    system: str
    machine: str
    triple: str
    tag: str

    @property
    def suffix(self) -> str:
        return {"linux": ".so", "darwin": ".dylib", "win32": ".dll"}[self.system]


def _linux(machine: str) -> Platform:
    """The library asks for no version of any function, so it suits both glibc and musl."""
    tag = f"manylinux_2_17_{machine}.musllinux_1_2_{machine}"
    return Platform("linux", machine, f"{machine}-unknown-linux-gnu", tag)


PLATFORMS = {
    "linux-x86_64": _linux("x86_64"),
    "linux-aarch64": _linux("aarch64"),
    "darwin-x86_64": Platform("darwin", "x86_64", "x86_64-apple-macos11", "macosx_11_0_x86_64"),
    "darwin-aarch64": Platform("darwin", "aarch64", "arm64-apple-macos11", "macosx_11_0_arm64"),
    "win32-x86_64": Platform("win32", "x86_64", "x86_64-pc-windows-msvc", "win_amd64"),
}


def this_platform() -> str:
    if (name := f"{sys.platform}-{this_machine()}") not in PLATFORMS:
        raise ValueError(f"mercer can be built for {', '.join(PLATFORMS)}, but not for {name}.")
    return name
