"""The explorer's points, which keep their own names and units."""

import warnings
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from mercer._data.frames import as_frame
from mercer._data.patterns import dense

# More points than this would make the sliders lag. A class keeps at least so many of them.
_MOST_POINTS, _FEWEST_OF_A_CLASS = 1000, 20
#: The rarest of any more classes are drawn as one.
MOST_CLASSES = 6


class Points(NamedTuple):
    """Places in the plane. For a curve there are no `classes`, and the height is the target.

    Models see them less the `centre` and over the `unit`, which new points do not change.
    """

    places: np.ndarray
    codes: np.ndarray
    classes: list[str]
    names: list[str]
    centre: np.ndarray
    unit: np.ndarray

    def standard(self, places: np.ndarray) -> np.ndarray:
        return (places - self.centre) / self.unit

    def added(self, place: np.ndarray, code: int) -> "Points":
        places, codes = np.vstack([self.places, place]), np.append(self.codes, code)
        return self._replace(places=places, codes=codes)

    def moved(self, number: int, place: np.ndarray) -> "Points":
        places = self.places.copy()
        places[number] = place
        return self._replace(places=places)

    def only(self, kept: np.ndarray) -> "Points":
        return self._replace(places=self.places[kept], codes=self.codes[kept])

    def as_curve(self) -> "Points":
        return self._replace(codes=0 * self.codes, classes=[])


def examples() -> tuple[Points, Points]:
    """Two half moons, and a noisy wave."""
    random, codes = np.random.default_rng(3), np.arange(60) % 2
    angles, signs = random.uniform(0, np.pi, 60), 1 - 2 * codes[:, None]
    moons = signs * np.c_[np.cos(angles) - 0.5, np.sin(angles) - 0.25] * [1.2, 2]
    x = np.linspace(-2.5, 2.5, 40)
    wave = np.c_[x, 1.4 * np.sin(1.5 * x) + random.normal(0, 0.25, 40)]
    moons, scale = moons + random.normal(0, 0.3, (60, 2)), (np.zeros(2), np.ones(2))
    classes = Points(moons, codes, ["blue", "orange"], ["x1", "x2"], *scale)
    return classes, Points(wave, np.zeros(40, int), [], ["x", "y"], *scale)


def points_of(X: Any, y: ArrayLike | None) -> Points:
    """Two features and their classes, or one feature and its targets."""
    if X is None or y is None:
        raise ValueError("explore needs both X and y, or neither.")
    X = X.to_frame() if hasattr(X, "to_frame") else X
    names = [*map(str, getattr(X := as_frame(X), "columns", ()))]
    if np.asarray(X := dense(X)).dtype.kind in "mM":
        raise ValueError("X holds dates. Give them as numbers, such as days.")
    X, labels = np.asarray(X, np.float64), np.asarray(y).ravel()
    X = X[:, None] if X.ndim == 1 else X
    if X.ndim != 2 or X.shape[1] not in (1, 2) or not 0 < len(X) == len(labels):
        raise ValueError(
            "explore needs rows of two features and their classes, or of one and their targets. "
            f"X has the shape {X.shape}, and y {np.shape(y)}."
        )
    if X.shape[1] == 2:
        places, names, (codes, classes) = X, names or ["x1", "x2"], _classes(labels)
    else:
        try:
            heights = labels.astype(np.float64)
        except ValueError:
            raise ValueError("With one feature, y must be numbers. Classes need two.") from None
        places, codes, classes = np.c_[X, heights], np.zeros(len(X), int), []
        names = [*(names or ["x"]), str(getattr(y, "name", None) or "y")]
    if not np.isfinite(places).all():
        raise ValueError("The points have NaN or infinity. Drop those rows.")
    unit = np.where(np.ptp(places, axis=0) > 0, places.std(axis=0), 1.0)
    return Points(places, codes, classes, names, places.mean(axis=0), unit).only(_sample(codes))


def _classes(labels: np.ndarray) -> tuple[np.ndarray, list[str]]:
    import pandas as pd

    if pd.isna(labels).any():
        raise ValueError("y has missing labels. Drop those rows.")
    if labels.dtype.kind == "f" and (labels % 1).any():
        raise ValueError("y holds quantities, not classes. To fit a curve, give X one feature.")
    codes, classes = pd.factorize(labels, sort=True)
    if len(classes) <= MOST_CLASSES:
        names = [*map(str, classes)]
        return codes, [*names, "other"] if len(names) == 1 else names
    common = np.sort(np.argsort(-np.bincount(codes), kind="stable")[: MOST_CLASSES - 1])
    codes = np.where(np.isin(codes, common), common.searchsorted(codes), len(common))
    return codes, [*map(str, classes[common]), f"{len(classes) - len(common)} others"]


def _sample(codes: np.ndarray) -> np.ndarray:
    if len(codes) <= _MOST_POINTS:
        return np.arange(len(codes))
    order, share = np.random.default_rng(0).permutation(len(codes)), _MOST_POINTS / len(codes)
    members = (order[codes[order] == code] for code in np.unique(codes))
    kept = np.concatenate([m[: max(round(share * len(m)), _FEWEST_OF_A_CLASS)] for m in members])
    warnings.warn(f"A sample of {len(kept):,} of the {len(codes):,} rows is shown.", stacklevel=4)
    return kept
