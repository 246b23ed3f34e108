"""A user's own classes and functions. Golden pickles name them, so they must not move."""

import numpy as np

import mercer


class Profiled(mercer.kernels.Kernel):
    width: float = 1.0
    quantity = "squared_distance"

    def profile(self, r2):
        return 1 / (1 + r2 / self.width)


class Called(mercer.kernels.Kernel):
    width: float = 1.0

    def __call__(self, X, Y=None):
        X, Y = np.asarray(X), np.asarray(X if Y is None else Y)
        return 1 / (1 + ((X[:, None] - Y[None]) ** 2).sum(axis=2) / self.width)


class Counting(mercer.SVC):
    def fit(self, X, y, sample_weight=None):
        self.rows_seen_ = len(X)
        return super().fit(X, y, sample_weight)

    def decision_function(self, X):
        return super().decision_function(X) / self.rows_seen_


def quadratic(X, Y):
    return (X @ Y.T + 1) ** 2


def bump(r):
    return np.exp(-r * r)


def squared(y, f):
    return (y - f) ** 2


class Shifted(mercer.KernelRidge):
    def fit(self, X, y):
        super().fit(X, y - y.mean())
        self.intercept_, self._fitted = y.mean(), True
        return self

    def predict(self, X):
        return super().predict(X) + self.intercept_


class GivesItsDictionary(mercer.SVC):
    def __getstate__(self):
        return self.__dict__.copy()


class TakesADictionary(mercer.SVR):
    def __setstate__(self, state):
        self.__dict__.update(state)


class Slim(mercer.SVC):
    def __getstate__(self):
        state = dict(super().__getstate__())
        state.pop("slack_", None)
        return state
