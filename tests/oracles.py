"""Slow and obvious computations that share no code with mercer."""

import clarabel
import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist


def gaussian(X, Y, gamma):
    return np.exp(-gamma * cdist(X, Y, "sqeuclidean"))


def solve_qp(P, q, equalities, totals, lower, upper):
    """Minimise x'Px / 2 + q'x with an interior-point solver. Returns x and the minimum."""
    n = len(q)
    A = sparse.csc_matrix(np.vstack([equalities, -np.eye(n), np.eye(n)]))
    cones = [clarabel.ZeroConeT(len(totals)), clarabel.NonnegativeConeT(2 * n)]
    options = clarabel.DefaultSettings()
    options.verbose = False
    options.tol_gap_abs = options.tol_gap_rel = options.tol_feas = 1e-10
    b = np.concatenate([totals, -lower, upper])
    result = clarabel.DefaultSolver(sparse.csc_matrix(np.triu(P)), q, A, b, cones, options).solve()
    return np.array(result.x), result.obj_val


def coefficients(model, count):
    """The signed coefficient of each training row."""
    a = np.zeros(count)
    a[model.support_] = sparse.csr_array(model.dual_coef_).toarray()[0]
    return a


def svc_certificate(model, K, y, C):
    """The violation, primal and dual of a binary classifier, from the textbook's definitions."""
    signs = np.where(y == model.classes_[1], 1.0, -1.0)
    a = coefficients(model, len(y))
    multipliers, f = a * signs, K @ a
    assert (multipliers >= 0).all() and (multipliers <= C * (1 + 1e-12)).all()
    assert abs(a.sum()) <= 1e-9 * np.abs(a).sum()
    below_C = multipliers < C * (1 - 1e-9)
    may_rise = np.where(signs > 0, below_C, multipliers > 0)
    may_fall = np.where(signs > 0, multipliers > 0, below_C)
    violation = max((signs - f)[may_rise].max() - (signs - f)[may_fall].min(), 0)
    hinge = np.maximum(1 - signs * (f + model.intercept_[0]), 0)
    return violation, a @ f / 2 + (C * hinge).sum(), multipliers.sum() - a @ f / 2
