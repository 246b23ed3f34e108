"""Prediction from the rows within a radius."""

import warnings
from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from mercer._data.patterns import Patterns, take
from mercer._estimators.base import parameters, positional
from mercer._estimators.local.nearest import Tally
from mercer._estimators.local.search import S, Stored
from mercer._estimators.local.tasks import Averaging, Electing, Labelled
from mercer._estimators.local.voting import Voting
from mercer._estimators.local.within import RADIUS, InRadius
from mercer._operators.cpu.shortlists import Within
from mercer._spatial.found import Found


@parameters
class RadiusVoting(Voting[S], InRadius[S]):
    """The voters are the rows within the radius, with all their weight."""

    radius: float = positional(1.0)

    _parameter_constraints = Voting._parameter_constraints | {"radius": [RADIUS]}

    def _poll(self, X: Patterns | None, tally: Tally, least: int = 0) -> None:
        cases = self._learnt.left_out if X is None else None
        Z: Patterns = X if cases is None else take(self._learnt.X, cases.rows)
        queries, counts = np.arange(Z.shape[0]), np.zeros(Z.shape[0], int)

        def vote(found: Found) -> None:
            weights = self._weights_of(found, cases)
            if not (kept := weights > 0).all():
                found, weights = found.only(kept), weights[kept]
            counts[found.queries] = np.diff(found.starts)
            if not (enough := counts[found.queries] >= least).all():
                kept = enough[found.owners]
                found, weights = found.only(kept), weights[kept]
            if len(weights):
                tally(found, weights)

        def vote_among_more(found: Found) -> None:
            ends = found.starts[:-1] + counts[found.queries]
            inside = np.arange(len(found.cols)) < ends[found.owners]
            tally(found, self._weights_of(found, cases) * inside)

        self._visit(Z, queries, Within(float(self.radius)), vote)
        if least and not counts.all():
            raise ValueError(
                _no_neighbours(counts == 0) + ", so there is no prediction to explain."
            )
        if len(short := queries[counts < least]):
            self._visit(Z, short, least, vote_among_more)


def _no_neighbours(flags: np.ndarray) -> str:
    rows = np.flatnonzero(flags)
    more = f" and {len(rows) - 5:,} more" if len(rows) > 5 else ""
    return f"No neighbors found within the radius for the queries {rows[:5].tolist()}{more}"


@parameters
class RadiusNeighborsRegressor(Averaging, RadiusVoting[Stored]):
    """The mean target of the rows within a radius, its edge included.

    A query that has none gets NaN, and a warning.

    Parameters
    ----------
    radius : float
        How far a neighbour may lie. The edge is included.
    weights, algorithm, leaf_size, p, metric, metric_params, n_jobs
        As for `KNeighborsRegressor`.

    Attributes
    ----------
    effective_metric_, effective_metric_params_, n_samples_fit_
        As in scikit-learn.

    Examples
    --------
    >>> RadiusNeighborsRegressor(1.5).fit([[0], [2], [5]], [10, 20, 30]).predict([[1], [4]])
    array([15., 30.])
    """

    __metadata_request__fit = {"sample_weight": False}

    def predict(self, X: Patterns) -> np.ndarray:
        """The means. For None, each training row's with that row left out."""
        means = super().predict(X)
        if np.isnan(means).any():
            message = (
                "One or more samples have no neighbors within specified radius; predicting NaN."
            )
            warnings.warn(message, stacklevel=2)
        return means


@parameters
class RadiusNeighborsClassifier(Electing, RadiusVoting[Labelled]):
    """The commonest label of the rows within a radius. A tie goes to the first of `classes_`.

    The other parameters and attributes are those of `RadiusNeighborsRegressor`.

    Parameters
    ----------
    outlier_label : None, "most_frequent", a label, or one for each output
        What a query with no neighbours gets. With None it is an error.

    Attributes
    ----------
    classes_, outputs_2d_
        As in scikit-learn.
    outlier_label_ : None, or a list with a label for each output
        What a query with no neighbours gets.

    Examples
    --------
    >>> from mercer.kernels import Spectrum
    >>> model = RadiusNeighborsClassifier(2, metric=Spectrum(2), outlier_label=-1)
    >>> model.fit(["banana", "cherry"], [0, 1]).predict(["berry", "watermelon"])
    array([ 1, -1])
    """

    outlier_label: Any = None

    _parameter_constraints = RadiusVoting._parameter_constraints | {
        "outlier_label": [Integral, str, "array-like", None]
    }

    def fit(self, X: Patterns, y: ArrayLike) -> Self:
        """Store the rows. It takes no weights, of which a 0 could leave a query without voters."""
        return super().fit(X, y)

    def _conclude(self, stored: Labelled) -> None:
        with self._finishing(stored):
            _ = self.outlier_label_  # So that a bad one fails now.

    @property
    def outlier_label_(self) -> list | None:
        fit, given = self._learnt, self.outlier_label
        if given is None:
            return None
        if isinstance(given, str) and given == "most_frequent":
            outputs = zip(fit.classes, fit.y.T, strict=True)
            return [labels[np.bincount(codes, fit.weights).argmax()] for labels, codes in outputs]
        several = not isinstance(given, str) and np.iterable(given)
        labels = list(given) if several else [given] * len(fit.classes)
        if len(labels) != len(fit.classes):
            raise ValueError(
                f"The length of outlier_label: {given} is inconsistent with the output length: "
                f"{len(fit.classes)}."
            )
        for classes, label in zip(fit.classes, labels, strict=True):
            if np.ndim(label):
                raise TypeError(f"An outlier_label is supposed to be a scalar, got {label}.")
            if isinstance(label, str) != isinstance(classes[0], str):
                raise TypeError(f"The dtype of outlier_label {label!r} is inconsistent with y's.")
        return labels

    def _substitutes(self, outliers: np.ndarray) -> list:
        if (labels := self.outlier_label_) is None:
            advice = "Use a larger radius, or give an outlier_label."
            raise ValueError(f"{_no_neighbours(outliers)}. {advice}")
        return labels

    def _labels(self, winners: np.ndarray) -> list[np.ndarray]:
        labels, outliers = super()._labels(winners), winners[0] < 0
        if not outliers.any():
            return labels
        pairs = zip(labels, self._substitutes(outliers), strict=True)
        return [np.where(outliers, np.asarray(label), own) for own, label in pairs]

    def _shares(self, X: Patterns) -> list[np.ndarray]:
        tables = super()._shares(X)
        if (outliers := tables[0].sum(axis=1) == 0).any():
            labels = self._substitutes(outliers)
            for table, classes, label in zip(tables, self._classes, labels, strict=True):
                table[outliers] = classes == label
                if label not in classes:
                    warnings.warn(
                        f"Outlier label {label} is not in training classes. All class "
                        "probabilities of outliers will be assigned with 0.",
                        stacklevel=3,
                    )
        return tables
