"""Build one library. The package's build hook runs this for each kind of CPU."""

import argparse
from pathlib import Path

from mercer._runtime.build.driver import build
from mercer._runtime.build.platforms import PLATFORMS
from mercer._runtime.cpus import CPUS

if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m mercer._runtime.build", description=__doc__)
    parser.add_argument("platform", choices=PLATFORMS)
    parser.add_argument("cpu", choices=CPUS)
    parser.add_argument("folder", type=Path, help="where the library is put")
    parser.add_argument("cache", type=Path, help="where object files are kept")
    given = parser.parse_args()
    build(PLATFORMS[given.platform], CPUS[given.cpu], given.folder, given.cache.absolute())
