"""The leading score of `fit_table` and its intervals, beside what fresh rows then give.

Each table has one trap: copies, subjects, a trend, a random walk or wild targets. Fresh rows come
from the same law. They are of new subjects or later days, where the table has those.
"""

import argparse
import warnings
from collections.abc import Callable

import numpy as np
import pandas as pd

from mercer import fit_table

_ROWS, _LEVEL = 320, 0.9
#: From a generator of random numbers to the training rows and the fresh ones.
Maker = Callable[[np.random.Generator], tuple[pd.DataFrame, pd.DataFrame]]


def _plain(random: np.random.Generator, count: int) -> pd.DataFrame:
    X = pd.DataFrame(random.uniform(0, 4, (count, 3)), columns=["a", "b", "c"])
    return X.assign(y=2 * X.a + 2 * np.sin(2 * X.b) + random.normal(size=count))


def copies(random: np.random.Generator) -> tuple[pd.DataFrame, pd.DataFrame]:
    return pd.concat([_plain(random, _ROWS // 2)] * 2), _plain(random, 1000)


def subjects(random: np.random.Generator) -> tuple[pd.DataFrame, pd.DataFrame]:
    def visits(first: int, count: int) -> pd.DataFrame:
        who = np.arange(count).repeat(8)
        frame = _plain(random, len(who)).assign(c=random.uniform(0, 4, count)[who])
        own = 3 * random.normal(size=count)[who]
        return frame.assign(who=[f"w{first + n}" for n in who], y=frame.y + own)

    return visits(0, _ROWS // 8), visits(1000, 300)


def _dated(random: np.random.Generator, level: np.ndarray) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A row for each day, and then ten for each later one, so that their own noise averages out."""
    days = np.append(np.arange(_ROWS), np.arange(_ROWS, len(level)).repeat(10))
    frame = _plain(random, len(days)).assign(date=pd.to_datetime(19_358 + days, unit="D"))
    frame["y"] += level[days]
    return frame[:_ROWS], frame[_ROWS:]


def trend(random: np.random.Generator) -> tuple[pd.DataFrame, pd.DataFrame]:
    days = np.arange(_ROWS + 90)
    return _dated(random, random.uniform(0.02, 0.2) * days + 2.0 * (days % 7 < 2))


def walk(random: np.random.Generator) -> tuple[pd.DataFrame, pd.DataFrame]:
    return _dated(random, random.normal(size=_ROWS + 64).cumsum())


def wild(random: np.random.Generator) -> tuple[pd.DataFrame, pd.DataFrame]:
    frame = _plain(random, _ROWS)
    frame.loc[: random.integers(3), "y"] = random.choice([99999, -999, 12345.6])
    return frame, _plain(random, 1000)


MAKERS: list[Maker] = [copies, subjects, trend, walk, wild]


def measure(maker: Maker, seed: int) -> dict[str, float]:
    train, fresh = maker(random := np.random.default_rng(seed))
    model = fit_table(train, "y")
    score = model.summary_["score"]
    error = np.sqrt(np.mean((model.predict(fresh) - fresh.y) ** 2))
    # The same rows, with b moved to the fifth of its range that lies beyond the training values.
    b = random.uniform(4, 4.8, len(fresh))
    beyond = fresh.assign(b=b, y=fresh.y + 2 * (np.sin(2 * b) - np.sin(2 * fresh.b)))
    covered = [F.y.between(*model.predict_interval(F, _LEVEL)).mean() for F in (fresh, beyond)]
    return {
        "score": score["value"],
        "fresh": error,
        "within 3 errors": abs(score["value"] - error) <= 3 * score["error"],
        "covered": covered[0],
        "covered beyond": covered[1],
    }


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.honesty", description=__doc__)
    parser.add_argument("--seeds", type=int, default=5, help="tables of each kind")
    seeds = range(parser.parse_args().seeds)
    warnings.simplefilter("ignore")
    found = pd.DataFrame({(m.__name__, seed): measure(m, seed) for m in MAKERS for seed in seeds})
    found = found.T.astype(float)
    print(found.round(2), found.groupby(level=0).mean().round(2), found.mean().round(2), sep="\n")


if __name__ == "__main__":
    main()
