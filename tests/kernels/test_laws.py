"""The laws that every kernel and composite obeys, and each one's values from its definition."""

import itertools
import math
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.gaussian_process import kernels as peer

from mercer import KernelExpansion
from mercer import kernels as k
from mercer._data.patterns import take
from mercer.kernels._process import adopted
from mercer.kernels._radial import ChiSquared, InverseMultiquadric, Wendland
from mercer.kernels._space import Space

RNG = np.random.default_rng(0)
VECTORS = RNG.normal(size=(37, 3))
VECTORS[5] = 0
STRINGS = ["".join(RNG.choice(list("abé😀"), RNG.integers(0, 9))) for _ in range(28)]
STRINGS += ["", "xyzab", "a\0b", "abxyz", "\ud800ab", "zzzz", "ab", "abab", "qq"]
SETS = [set(RNG.choice(7 + (i > 25) * 3, RNG.integers(0, 5)).tolist()) for i in range(37)]
TABLE = pd.DataFrame({"u": VECTORS[:, 0], "v": VECTORS[:, 1], "s": STRINGS[:28] + STRINGS[:9]})
TABLE["set"] = SETS
P = dict(enumerate(RNG.dirichlet(np.ones(10))))
GAMMAS, LENGTHS = np.array([0.5, 0.0, 2.0]), np.array([0.7, 3.0, 1.1])
COUNTS = RNG.poisson(0.8, (37, 3)) * 1.0


class Cauchy(k.Kernel):
    width: float = 1.5
    quantity = "squared_distance"
    is_psd = True

    def profile(self, r2):
        return 1 / (1 + r2 / self.width**2)


class Sinc(k.Kernel):
    """Its profile has a function that the tile interpreter lacks."""

    quantity = "squared_distance"

    def profile(self, r2):
        return np.sin(np.sqrt(r2 + 1e-30)) / np.sqrt(r2 + 1e-30)


class Prefix(k.Kernel):
    def __call__(self, X, Y=None):
        return np.array([[s[:1] == t[:1] for t in (X if Y is None else Y)] for s in X], float)


def r2(x, y):
    return ((x - y) ** 2).sum()


def spectrum(s, t, n):
    a, b = (Counter(w[i : i + n] for i in range(len(w) - n + 1)) for w in (s, t))
    return sum(a[u] * b[u] for u in a)


def weighted_degree(s, t, d):
    places = [(n, i) for n in range(1, d + 1) for i in range(min(len(s), len(t)) - n + 1)]
    return sum(2 * (d - n + 1) / (d * (d + 1)) * (s[i : i + n] == t[i : i + n]) for n, i in places)


def subsequence(s, t, n, decay):
    a, b = Counter(), Counter()
    for word, counts in (s, a), (t, b):
        for at in itertools.combinations(range(len(word)), n):
            counts["".join(word[i] for i in at)] += decay ** (at[-1] - at[0] + 1)
    return sum(a[u] * b[u] for u in a)


def mismatch(s, t, n, most, alphabet):
    def near(word, string):
        substrings = (string[i : i + n] for i in range(len(string) - n + 1))
        return sum(sum(map(str.__ne__, word, u)) <= most for u in substrings)

    return sum(near(word, s) * near(word, t) for word in itertools.product(alphabet, repeat=n))


def like(kernel, theirs, X=VECTORS):
    return kernel, X, lambda x, y: theirs(x[None], y[None])[0, 0]


def jaccard(A, B):
    return len(A & B) / len(A | B) if A | B else 1.0


def chance(A):
    return sum(P[outcome] for outcome in A)


def normalized(f):
    return lambda x, y: f(x, y) / math.sqrt(f(x, x) * f(y, y)) if f(x, x) * f(y, y) else 0.0


def matern(nu):
    return k.Matern(nu, 1.3), VECTORS, lambda x, y: peer.Matern(1.3, nu=nu)([x], [y])[0, 0]


#: Each case is a kernel, its patterns, and a naive formula. These have explicit features.
FINITE = [
    (k.Linear(), VECTORS, np.dot),
    (k.Cosine(), VECTORS, normalized(np.dot)),
    (k.Polynomial(2, 1, 0), VECTORS, lambda x, y: np.outer(x, x).ravel() @ np.outer(y, y).ravel()),
    (k.Polynomial(7, 0.1, 1), VECTORS, lambda x, y: (0.1 * x @ y + 1) ** 7),
    (k.Polynomial(3, GAMMAS, 2), VECTORS, lambda x, y: (x * GAMMAS @ y + 2) ** 3),
    ((k.Linear() + 1) ** 2, VECTORS, lambda x, y: (x @ y + 1) ** 2),
    ((k.Linear() + 1).normalized(), VECTORS, normalized(lambda x, y: x @ y + 1)),
    (k.Linear().on([0, 2]) * k.Linear().on(1), VECTORS, lambda x, y: x[::2] @ y[::2] * x[1] * y[1]),
    (k.FeatureMap(lambda A: chance(A)), SETS, lambda A, B: chance(A) * chance(B)),
    (k.FeatureMap(Counter), STRINGS, lambda s, t: spectrum(s, t, 1)),
    (k.Mismatch(2, 1, "abé"), STRINGS, lambda s, t: mismatch(s, t, 2, 1, "abé")),
    (k.Mismatch(3, 2, "ba"), STRINGS, lambda s, t: mismatch(s, t, 3, 2, "ab")),
    (k.Spectrum(1), STRINGS, lambda s, t: spectrum(s, t, 1)),
    (k.Spectrum(3), STRINGS, lambda s, t: spectrum(s, t, 3)),
    (k.Spectrum(2).normalized(), STRINGS, normalized(lambda s, t: spectrum(s, t, 2))),
    (k.Spectrum(2) * k.Spectrum(1), STRINGS, lambda s, t: spectrum(s, t, 2) * spectrum(s, t, 1)),
    (k.WeightedDegree(3), STRINGS, lambda s, t: weighted_degree(s, t, 3)),
    (k.EventCovariance(P), SETS, lambda A, B: chance(A & B) - chance(A) * chance(B)),
]
CASES = [
    *FINITE,
    (k.Sigmoid(0.3, -0.2), VECTORS, lambda x, y: math.tanh(0.3 * x @ y - 0.2)),
    (k.Gaussian(0.7), VECTORS, lambda x, y: math.exp(-0.7 * r2(x, y))),
    (k.Gaussian(GAMMAS), VECTORS, lambda x, y: math.exp(-GAMMAS @ (x - y) ** 2)),
    (k.Laplacian(GAMMAS), VECTORS, lambda x, y: math.exp(-GAMMAS @ abs(x - y))),
    *map(matern, (0.5, 1.5, 2.5, 0.8, np.inf)),
    *(like(k.Matern(nu, LENGTHS), peer.Matern(LENGTHS, nu=nu)) for nu in (0.5, 0.8, 2.5)),
    like(k.RationalQuadratic(1.2, 0.7), peer.RationalQuadratic(1.2, 0.7)),
    (
        k.RationalQuadratic(LENGTHS, 2),
        VECTORS,
        lambda x, y: (1 + r2(x / LENGTHS, y / LENGTHS) / 4) ** -2,
    ),
    (
        k.Periodic(0.9, 1.4).on(1),
        VECTORS,
        lambda x, y: peer.ExpSineSquared(1.4, 0.9)([x[1:2]], [y[1:2]])[0, 0],
    ),
    (
        k.MinMax(),
        COUNTS,
        lambda x, y: np.minimum(x, y).sum() / np.maximum(x, y).sum() if (x + y).any() else 1,
    ),
    (ChiSquared(0.4), COUNTS + 1, lambda x, y: math.exp(-0.4 * ((x - y) ** 2 / (x + y)).sum())),
    (InverseMultiquadric(GAMMAS), VECTORS, lambda x, y: (1 + GAMMAS @ (x - y) ** 2) ** -0.5),
    (
        Wendland(0.25),
        VECTORS,
        lambda x, y: max(1 - (r := r2(x, y) ** 0.5 / 2), 0) ** 4 * (4 * r + 1),
    ),
    (
        (k.Polynomial(2, LENGTHS, 0.5) + 2 * k.Laplacian(0.3).on([2, 0])).normalized(),
        VECTORS,
        normalized(
            lambda x, y: (x * LENGTHS @ y + 0.5) ** 2 + 2 * math.exp(-0.3 * abs(x - y)[::2].sum())
        ),
    ),
    *(
        like(adopted(theirs), theirs)
        for theirs in (
            2.0 * peer.RBF(LENGTHS) + peer.DotProduct(0.6) ** 2 + peer.WhiteKernel(0.3),
            peer.Matern([1.5], nu=0.5) * peer.PairwiseKernel(0.4, metric="laplacian"),
            peer.RBF(2.0) ** 0.5 + peer.ConstantKernel(3),
        )
    ),
    (Cauchy(), VECTORS, lambda x, y: 1 / (1 + r2(x, y) / 2.25)),
    (Sinc(), VECTORS, lambda x, y: np.sinc(r2(x, y) ** 0.5 / np.pi)),
    (2 * k.Linear() * Cauchy(1) + 1, VECTORS, lambda x, y: 2 * x @ y / (1 + r2(x, y)) + 1),
    (k.Subsequence(1, 0.9), STRINGS, lambda s, t: subsequence(s, t, 1, 0.9)),
    (k.Subsequence(3, 0.6), STRINGS, lambda s, t: subsequence(s, t, 3, 0.6)),
    (
        k.Subsequence(2, 0.8).normalized(),
        STRINGS,
        normalized(lambda s, t: subsequence(s, t, 2, 0.8)),
    ),
    (Prefix() + k.Spectrum(2), STRINGS, lambda s, t: (s[:1] == t[:1]) + spectrum(s, t, 2)),
    (k.Jaccard(), SETS, jaccard),
    (k.Pairwise(jaccard) ** 2, SETS, lambda A, B: jaccard(A, B) ** 2),
    (
        k.Gaussian(1).on(["u", "v"]) * k.Jaccard().on("set") + k.Spectrum(2).on("s"),
        TABLE,
        lambda x, y: math.exp(-r2(x[:2], y[:2])) * jaccard(x[3], y[3]) + spectrum(x[2], y[2], 2),
    ),
]
each_kernel = pytest.mark.parametrize(
    ("kernel", "X", "naive"), CASES, ids=[type(case[0]).__name__ for case in CASES]
)


def gram(naive, X):
    X = X.to_numpy() if isinstance(X, pd.DataFrame) else X
    return np.array([[naive(x, y) for y in X] for x in X], float)


def close(a, b):
    np.testing.assert_allclose(a, b, rtol=1e-10, atol=1e-12)


@each_kernel
def test_values_follow_the_definition(kernel, X, naive):
    K = gram(naive, X)
    close(kernel(X), K)
    close(kernel(X[20:], X[:20]), K[20:, :20])  # The queries have letters and items of their own.
    close(kernel(X[:1], X), K[:1])
    close(kernel.diag(X), K.diagonal())


@each_kernel
def test_symmetric_and_definite_where_claimed(kernel, X, naive):
    check = k.check_kernel(kernel, X)
    assert check.symmetric
    assert check.psd == (kernel.is_psd is not False)
    if not check.psd:
        close(check.witness @ gram(naive, X) @ check.witness, check.min_eigenvalue)


@each_kernel
def test_distance_is_the_induced_one(kernel, X, naive):
    K = gram(naive, X)
    squares = (K.diagonal() + K.diagonal()[:, None] - 2 * K).clip(0)
    close(kernel.distance(X) ** 2, squares)
    close(kernel.distance(X[20:], X[:20]) ** 2, squares[20:, :20])


@each_kernel
def test_products_match_the_matrix_in_both_precisions(kernel, X, naive):
    K, operator = gram(naive, X), kernel._operator(kernel._patterns(X))
    coef = np.random.default_rng(1).normal(size=(len(K), 2))
    close(operator.matmul(coef), K @ coef)
    np.testing.assert_allclose(operator.rough().block(), K, atol=1e-5 * np.abs(K).max())


@pytest.mark.parametrize(("kernel", "X", "naive"), FINITE)
def test_features_reproduce_the_gram_matrix(kernel, X, naive):
    F = sparse.csr_array(kernel.features(X))
    close((F @ F.T).toarray(), gram(naive, X))


@pytest.mark.parametrize(("kernel", "X", "naive"), [case for case in CASES if case[1] is VECTORS])
def test_sparse_vectors_give_the_same(kernel, X, naive):
    close(kernel(sparse.csr_array(X)), gram(naive, X))


def with_copies(X):
    return take(X, np.r_[:37, 0, 0, 9])


@each_kernel
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array], ids=["dense", "sparse"])
def test_every_parameter_has_the_gradient_of_finite_differences(kernel, X, naive, form):
    X = with_copies(kernel._patterns(form(X) if X is VECTORS else X))
    W, space = np.random.default_rng(2).normal(size=(40, 40)), Space(kernel, X)
    W, expected = W + W.T, []
    for axis in space.axes:
        for place in np.flatnonzero(axis.value):
            ends = []
            for step in 1e-5, -1e-5:
                value = axis.value.copy()
                value.flat[place] *= math.exp(step)
                ends.append(clone(kernel).set_params(**{axis.name: value[()]}))
            expected.append((W * (ends[0](X) - ends[1](X))).sum() / 2e-5)
    np.testing.assert_allclose(space.gradient(space.start, X, np.tril(W)), expected, 1e-5, 1e-7)


@pytest.mark.parametrize(("kernel", "X", "naive"), [case for case in CASES if case[1] is VECTORS])
def test_a_function_has_the_gradient_of_finite_differences(kernel, X, naive):
    coef, queries = np.random.default_rng(3).normal(size=(9, 2)), X[7:12]  # Two are centres.

    def f(Z):
        return np.array([[naive(z, x) for x in X[:9]] for z in Z]) @ coef

    expected = np.stack([(f(queries + h) - f(queries - h)) / 2e-6 for h in 1e-6 * np.eye(3)], 1)
    for form in np.asarray, sparse.csr_array:
        found = KernelExpansion(kernel, form(X[:9]), coef, 5).gradient(form(queries))
        np.testing.assert_allclose(found, expected, atol=1e-5 * np.abs(expected).max())


@each_kernel
def test_clones_are_equal(kernel, X, naive):
    assert clone(kernel) == kernel


def test_a_mismatch_kernel_takes_its_letters_from_all_the_strings():
    kernel, words = k.Mismatch(2, 1), ["abab", "bcb", "dd"]
    close(kernel(words[:1], words[1:]), [[mismatch("abab", t, 2, 1, "abcd") for t in words[1:]]])
    assert KernelExpansion(kernel.normalized(), words, [1, 2, 3]).kernel.k1.alphabet == "abcd"
    assert kernel.feature_names(["ab"]) == ["aa", "ab", "bb"]


def test_definiteness_is_tracked():
    assert (2 * k.Gaussian() + k.Spectrum() ** 2).normalized().is_psd is True
    assert (k.Gaussian() + k.Pairwise(min)).is_psd is None
    assert (2 * k.Sigmoid()).is_psd is False
    assert (-1 * k.Gaussian()).is_psd is False


def test_nested_parameters():
    kernel = (k.Gaussian(1) + k.Linear()).set_params(k1__gamma=2)
    close(kernel([[0]], [[1]]), [[math.exp(-2)]])


def test_an_asymmetric_function_is_caught():
    check = k.check_kernel(k.Pairwise(lambda x, y: 2.0 * (x == y) + (x < y)), [1, 2, 3])
    assert not check.symmetric and not check.psd


def test_indicator_matrices_are_sets():
    X = np.array([[i in members for i in range(10)] for members in SETS])
    close(k.Jaccard()(X), k.Jaccard()(SETS))
    close(k.Jaccard()(sparse.csr_array(X)), k.Jaccard()(SETS))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: k.Spectrum()(["a", None]), "a pattern is None"),
        (lambda: k.Spectrum()("abc"), "not one str"),
        (lambda: k.Spectrum()(TABLE), r"kernel.on\(column\)"),
        (lambda: k.Spectrum(0)(["a"]), "length must be an integer"),
        (lambda: k.Subsequence(2, 1.5)(["a"]), "decay"),
        (lambda: k.Jaccard()(["abc"]), "compares sets"),
        (lambda: k.Jaccard()(np.eye(3)), "astype"),
        (lambda: k.Jaccard()([[{}]]), "must be hashable"),
        (lambda: k.EventCovariance({1: 0.5})([{1}]), "sum of 1"),
        (lambda: k.EventCovariance({1: 1})([{2}]), "outcome 2 has no probability"),
        (lambda: k.MinMax()(VECTORS), "negative"),
        (lambda: k.Mismatch(2, 3)(["abc"]), "mismatches must be"),
        (lambda: k.Mismatch(40, 1)(["ACGT" * 20]), "length must be at most 31"),
        (lambda: k.Matern(1.5, [1, 2])(VECTORS), "3 values"),
        (lambda: k.Periodic(0)(VECTORS), "period"),
        (lambda: k.FeatureMap(lambda x: {1: 1} if x else 1)([1, 0]), "mapping for every"),
        (lambda: k.Gaussian()(["a"]), "vectors of numbers"),
        (lambda: k.Gaussian().features(VECTORS), "no finite feature map"),
        (lambda: k.Gaussian().on("w")(TABLE), "asks for the columns"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
