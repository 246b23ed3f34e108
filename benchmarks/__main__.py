"""Run workloads beside the peers, and print a Markdown table."""

import argparse
import json
import math
import os
import pickle
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from benchmarks.datasets import SOURCES
from benchmarks.workloads import GROUPS, WORKLOADS

HEADER = (
    "Workload",
    "Contestant",
    "Seconds",
    "Ratio",
    "Predict",
    "Ratio",
    "Quality",
    "Peak MB",
    "Runs",
)
# A peer this many times slower than an earlier one cannot be the best, so one run of it will do.
HOPELESS = 1.5


def measure(name: str, who: str, path: Path, repeats: int, enough: float) -> dict[str, Any] | None:
    environment = {
        k: v for k, v in os.environ.items() if not k.startswith(("OPENBLAS_CORE", "OPENBLAS_L2"))
    }
    command = [
        sys.executable,
        "-m",
        "benchmarks.contestant",
        name,
        who,
        path,
        str(repeats),
        str(enough),
    ]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    if done.returncode == 0:
        return json.loads(done.stdout.splitlines()[-1])
    cause = (done.stderr.strip().splitlines() or [f"exit status {done.returncode}"])[-1]
    print(f"{name}: {who} did not finish: {cause}", file=sys.stderr)
    return None


def run(name: str, options: argparse.Namespace) -> float | None:
    """Print a workload's rows, and return the best peer's time as a multiple of mercer's."""
    workload, results, best = WORKLOADS[name], {}, math.inf
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "data")
        try:
            path.write_bytes(pickle.dumps(workload.load(options.data)))
        except FileNotFoundError as error:
            print(f"{name}: skipped, for lack of {error.filename}", file=sys.stderr)
            return None
        for who in [who for who in workload.contestants if who not in options.without]:
            if result := measure(name, who, path, options.repeats, HOPELESS * best):
                results[who] = result
                best = best if who == "mercer" else min(best, result[workload.timed])
    ours = results.get("mercer")
    for who, result in results.items():
        cells = [name, who]
        for phase in workload.timed, "predict":
            cells += [f"{result[phase]:.3g}", f"{result[phase] / ours[phase]:.1f}" if ours else ""]
        cells += [result["quality"], f"{result['peak'] or math.nan:.0f}", str(result["runs"])]
        print("|", " | ".join(cells), "|", flush=True)
    return best / ours[workload.timed] if ours and best < math.inf else None


def main() -> None:
    listing = "\n".join(f"  {group}: {', '.join(names)}" for group, names in GROUPS.items())
    sources = "\n".join(f"  {name}: {source}" for name, source in SOURCES.items())
    parser = argparse.ArgumentParser(
        "python -m benchmarks",
        description=__doc__,
        epilog=f"groups and workloads:\n{listing}\n\ndata files and their sources:\n{sources}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help="groups or workloads; default all")
    parser.add_argument("--data", type=Path, default=Path(), help="the folder of data files")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--without", action="append", default=[], metavar="PEER")
    options = parser.parse_args()
    if unknown := set(options.names) - {*GROUPS, *WORKLOADS}:
        parser.error(f"no such group or workload: {', '.join(sorted(unknown))}")
    print("|", " | ".join(HEADER), "|\n" + "|---" * len(HEADER) + "|")
    means = []
    for choice in options.names or GROUPS:
        ratios = [ratio for name in GROUPS.get(choice, [choice]) if (ratio := run(name, options))]
        if len(ratios) > 1:
            mean = statistics.geometric_mean(ratios)
            means.append(
                f"{choice}: {mean:.1f}x the best peer, in geometric mean of {len(ratios)}."
            )
    print("", *means, sep="\n")


main()
