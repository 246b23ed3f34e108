"""Prediction from the k nearest rows."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils import Tags

from mercer._data.classes import encode
from mercer._data.patterns import Patterns
from mercer._data.validation import check_labels, check_numbers, check_weights
from mercer._estimators.local.search import Stored
from mercer._estimators.local.voting import Voting
from mercer._records.record import record, require, stored
from mercer._runtime.sklearn_private import fit_context
from mercer._runtime.threads import within_n_jobs


class KNeighborsRegressor(RegressorMixin, Voting[Stored]):
    """The mean target of the k nearest rows.

    A prediction takes total weight k, and rows tied at the boundary share what is left. So neither
    the order of the rows nor the search matters. Sample weights that all lie below 1, as
    boosting's do, are first scaled to a mean of 1.

    Parameters
    ----------
    n_neighbors : int or "loo"
        "loo" takes the k with the least leave-one-out error, up to between 30 and 100.
    weights : "uniform", "distance" or callable
        "distance" weighs by 1 / distance. A callable maps an array of distances to weights.
    algorithm : "auto", "brute", "kd_tree" or "ball_tree"
        The last two both ask for a k-d tree, where the metric allows one.
    p, metric_params
        The power of "minkowski", and keywords for other metrics.
    metric : str, Kernel or callable
        A name from SciPy, "precomputed", a kernel for its induced distance, or a function of two
        patterns. Euclidean, Manhattan and cosine are tuned.
    n_jobs : int
        The most threads. None is all.
    leaf_size : int
        Accepted from scikit-learn. A leaf is as wide as the CPU's registers suit.

    Attributes
    ----------
    n_neighbors_ : int
    loo_errors_ : array
        With "loo", the mean squared error for k = 1, 2, ...
    effective_metric_, effective_metric_params_, n_samples_fit_

    Examples
    --------
    >>> KNeighborsRegressor(1).fit([[0], [2], [5]], [10, 20, 30]).predict([[1], [4]])
    array([15., 30.])

    References
    ----------
    Cover and Hart, Nearest neighbor pattern classification, IEEE Trans. Inf. Theory 13 (1967).
    """

    _record_type = Stored

    @fit_context(prefer_skip_nested_validation=True)
    @within_n_jobs
    def fit(self, X: Patterns, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Store the rows. A weight counts as copies of its row; weights all below 1 are shares."""
        X = self._patterns(X)
        y, weights = check_numbers(self, y, X.shape[0]), check_weights(sample_weight, X.shape[0])
        self._finish(Stored(**self._stored(X, y, weights)))
        return self

    def predict(self, X: Patterns) -> np.ndarray:
        """The means. For None, each training row's with one copy of it left out."""
        return self._predict(X).reshape(-1, *self._learnt.y.shape[1:])

    def _targets(self) -> np.ndarray:
        return self._learnt.Y

    def _decide(self, means: np.ndarray) -> np.ndarray:
        return means

    def _errors(self, predicted: np.ndarray, truth: np.ndarray) -> np.ndarray:
        return ((predicted - truth) ** 2).mean(axis=1)

    def _terms(self, means: np.ndarray, cols: np.ndarray) -> np.ndarray:
        return self._learnt.Y[cols, 0]


@record
class Labelled(Stored):
    """`y` has a column for each output, which numbers that output's `classes`."""

    y: np.ndarray = stored("index[distinct, _]")
    classes_: np.ndarray | list[np.ndarray] = stored("any")
    outputs_2d_: bool = stored("bool")

    @property
    def classes(self) -> list[np.ndarray]:
        return list(self.classes_) if self.outputs_2d_ else [np.asarray(self.classes_)]

    def _check(self) -> None:
        super()._check()
        require(
            all(np.ndim(labels) == 1 for labels in self.classes), "classes_ is not a list of labels"
        )
        counts = [len(labels) for labels in self.classes]
        inside = len(counts) == self.y.shape[1] and ((self.y >= 0) & (self.y < counts)).all()
        require(inside, "a class number is out of range")


class KNeighborsClassifier(ClassifierMixin, Voting[Labelled]):
    """The commonest label of the k nearest rows. A tied vote goes to the first of `classes_`.

    The parameters and attributes are those of `KNeighborsRegressor`, with `classes_` and
    `outputs_2d_`. `loo_errors_` holds error rates.

    Examples
    --------
    >>> from mercer.kernels import Spectrum
    >>> model = KNeighborsClassifier(1, metric=Spectrum(2)).fit(["banana", "cherry"], [0, 1])
    >>> model.predict(["berry"])
    array([1])
    """

    _record_type = Labelled

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    @fit_context(prefer_skip_nested_validation=True)
    @within_n_jobs
    def fit(self, X: Patterns, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Store the rows. A weight counts as copies of its row; weights all below 1 are shares."""
        X = self._patterns(X)
        count = X.shape[0]
        several = np.asarray(y).ndim == 2 and np.asarray(y).shape[1] > 1
        labels = check_labels(self, y, count, several=several).reshape(count, -1)
        weights = check_weights(sample_weight, count)
        outputs = [encode(column, weights, least=1) for column in labels.T]
        fields = self._stored(X, np.column_stack([output.codes for output in outputs]), weights)
        classes = [output.labels for output in outputs]
        self._finish(
            Labelled(**fields, classes_=classes if several else classes[0], outputs_2d_=several)
        )
        return self

    def predict_proba(self, X: Patterns) -> Any:
        """Each class's share of the vote. For None, with each training row left out."""
        shares = self._answers(X, self._levelled, np.empty(self._edges[-1]))
        return np.hsplit(shares, self._edges[1:-1]) if self.outputs_2d_ else shares

    def predict(self, X: Patterns) -> np.ndarray:
        """The winners. For None, each training row's with one copy of it left out."""
        winners = self._predict(X).T
        labels = [classes[best] for classes, best in zip(self._classes, winners, strict=True)]
        return np.column_stack(labels) if self.outputs_2d_ else labels[0]

    @property
    def _classes(self) -> list[np.ndarray]:
        return self._learnt.classes

    @property
    def _edges(self) -> np.ndarray:
        return np.cumsum([0, *map(len, self._classes)])

    def _targets(self) -> Any:
        columns = (self._learnt.y + self._edges[:-1]).ravel()
        starts = np.arange(0, len(columns) + 1, self._learnt.y.shape[1])
        shape = len(self._learnt.y), self._edges[-1]
        return sparse.csr_array((np.ones(len(columns)), columns, starts), shape)

    def _leaders(self, means: Any) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray]:
        """The means in coordinates, and those within rounding of their output's largest.

        Those come as their places among the coordinates, their outputs, and that largest mean.
        """
        means = means.tocoo()
        outputs = np.searchsorted(self._edges, means.col, side="right") - 1
        tops = np.zeros((means.shape[0], len(self._classes)))
        np.maximum.at(tops, (means.row, outputs), means.data)
        tops = tops[means.row, outputs]
        places = np.flatnonzero(means.data > tops - 1e-12)
        return means, places, outputs[places], tops[places]

    def _levelled(self, means: Any) -> np.ndarray:
        """The shares, with ties made exact, so that `predict` is their argmax."""
        means, places, _, tops = self._leaders(means)
        means.data[places] = tops
        return means.toarray()

    def _decide(self, means: Any) -> np.ndarray:
        means, places, outputs, _ = self._leaders(means)
        winners = np.tile(self._edges[1:] - 1, (means.shape[0], 1))
        np.minimum.at(winners, (means.row[places], outputs), means.col[places])
        return winners - self._edges[:-1]

    def _errors(self, predicted: np.ndarray, truth: np.ndarray) -> np.ndarray:
        return (predicted != truth).mean(axis=1)

    def _terms(self, means: Any, cols: np.ndarray) -> np.ndarray:
        labels = self._learnt.y[cols, 0]
        if len(self._classes[0]) == 2:
            return 2.0 * labels - 1
        winner, others = self._decide(means)[:, :1], means.tocoo(copy=True)
        others.data[others.col == winner[others.row, 0]] = -1.0
        return np.where(labels == winner, 1.0, -1.0 * (labels == self._decide(others)[:, :1]))
