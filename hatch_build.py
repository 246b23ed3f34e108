"""The build hook, which compiles mercer's machine code. Run this file to build every wheel."""

import compileall
import math
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import joblib
from hatchling.builders.hooks.plugin.interface import BuildHookInterface

ROOT = Path(__file__).parent
sys.path.insert(0, str(ROOT / "src"))

from mercer._runtime import cpus  # noqa: E402
from mercer._runtime.build.platforms import PLATFORMS, this_platform  # noqa: E402

MACHINE_CODE = Path("mercer", "_runtime", "machine_code")


class MachineCode(BuildHookInterface):
    """A wheel gets a library for each kind of CPU. A clone gets only the one that it will use."""

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        name = os.environ.get("MERCER_PLATFORM") or this_platform()
        self._folder = tempfile.TemporaryDirectory()
        if version == "editable":
            cpu = os.environ.get("MERCER_CPU") or cpus.runnable()[0].name
            compile_for(name, [cpu], ROOT / "src" / MACHINE_CODE)
            # An installer does this only for a wheel.
            compileall.compile_dir(ROOT / "src", quiet=1)
            return
        platform = PLATFORMS[name]
        kinds = [cpu.name for cpu in cpus.CPUS.values() if cpu.machine == platform.machine]
        compile_for(name, kinds, Path(self._folder.name))
        build_data["force_include"][self._folder.name] = MACHINE_CODE.as_posix()
        build_data |= {"pure_python": False, "tag": f"py3-none-{platform.tag}"}

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._folder.cleanup()


def compile_for(platform: str, kinds: list[str], folder: Path) -> None:
    """Build the library of each kind of CPU in a process of its own. They share the cores."""
    paths = os.pathsep.join(filter(None, [str(ROOT / "src"), os.environ.get("PYTHONPATH")]))
    cores = math.ceil(joblib.cpu_count() / len(kinds))
    environment = os.environ | {"PYTHONPATH": paths, "MERCER_CPU": ""}
    environment["LOKY_MAX_CPU_COUNT"] = str(cores)  # The build asks joblib how many it may use.

    def build(cpu: str) -> None:
        arguments = platform, cpu, folder, ROOT / ".cache" / "objects"
        command = [sys.executable, "-m", "mercer._runtime.build", *map(str, arguments)]
        subprocess.run(command, env=environment, check=True)

    with ThreadPoolExecutor(len(kinds)) as pool:
        list(pool.map(build, kinds))


if __name__ == "__main__":
    from hatchling.build import build_wheel

    os.chdir(ROOT)
    for each in sys.argv[1:] or PLATFORMS:
        os.environ["MERCER_PLATFORM"] = each
        print(Path("dist", build_wheel("dist")))
