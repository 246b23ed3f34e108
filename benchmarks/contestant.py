"""Times one contestant, in a process of its own: idle BLAS and OpenMP threads spin."""

import json
import pickle
import re
import statistics
import sys
import time
from pathlib import Path
from typing import Any

from benchmarks.datasets import Split
from benchmarks.jobs import Workload
from benchmarks.workloads import WORKLOADS

# A short job is repeated for this long.
LEAST_SECONDS = 0.5


def attempt(workload: Workload, who: str, data: Split) -> tuple[Any, Any, dict[str, float]]:
    model = workload.contestants[who]()
    fits, queries = (
        workload.calls if workload.timed in (phase, "both") else 1 for phase in ("fit", "predict")
    )
    start = time.perf_counter()
    for _ in range(fits):
        model.fit(data.X, data.y)
    middle = time.perf_counter()
    for _ in range(queries):
        answer = getattr(model, workload.query)(data.X_test)
    fit, predict = (middle - start) / fits, (time.perf_counter() - middle) / queries
    answer = answer[1] if workload.query == "kneighbors" else answer
    return model, answer, {"fit": fit, "predict": predict, "both": fit + predict}


def peak_megabytes() -> float | None:
    """Linux's high-water mark. `getrusage` would include the parent's."""
    status = Path("/proc/self/status")
    found = re.search(r"VmHWM:\s+(\d+)", status.read_text()) if status.exists() else None
    return int(found[1]) / 1000 if found else None


def main(name: str, who: str, path: str, repeats: str, enough: str) -> None:
    workload, data = WORKLOADS[name], pickle.loads(Path(path).read_bytes())
    rows = slice(None, None, -(-data.X.shape[0] // workload.warm_up_rows))
    few = data._replace(X=data.X[rows], y=data.y[rows], X_test=data.X_test[: workload.warm_up_rows])
    attempt(workload, who, data if workload.warms_on_all else few)
    runs: list[dict[str, float]] = []
    started = time.perf_counter()
    while not runs or (
        runs[0][workload.timed] <= float(enough)
        and (len(runs) < int(repeats) or time.perf_counter() < started + LEAST_SECONDS)
    ):
        model = answer = None
        model, answer, seconds = attempt(workload, who, data)
        runs.append(seconds)
    result: dict[str, Any] = {key: statistics.median(run[key] for run in runs) for key in runs[0]}
    result |= {"runs": len(runs), "peak": peak_megabytes()}
    print(json.dumps(result | {"quality": workload.judge(model, data, answer)}))


if __name__ == "__main__":
    main(*sys.argv[1:])
