"""A modest dual programme from start to finish in compiled code, by chunking (Vapnik, 1982).

The *chunk* holds every variable that has ever looked promising, with its column of float64 kernel
values, so no value is computed twice. Each round optimises the chunk, computes the whole gradient
afresh from those columns, and admits the steepest of the other variables. The last round's
gradient is thus the check that a certificate needs.
"""

import functools
from typing import NamedTuple

import numpy as np

from mercer._operators.source import COLUMNS_AT_ONCE, Source, fill
from mercer._runtime.compiler import compiled, inlined
from mercer._runtime.linking import call, entry_point
from mercer._runtime.loops import dot, select
from mercer._runtime.memory import aligned
from mercer._runtime.simd import claim, peek, store
from mercer._solvers.qp import smo
from mercer._solvers.qp.dual import HIGHEST, INTERCEPT, MIDPOINT, Box, evaluate, measure

# What is found about each problem. It is solved if its violation is a number.
VIOLATION, STEPS, COLUMNS, NORM, DUAL, PENALTY, MULTIPLIERS, INTERCEPTS = range(8)
# A problem this small is admitted whole. Otherwise a chunk grows by this many, or by half.
_WHOLE, _FEWEST = 96, 32
# A chunk is left once its violation is this fraction of the whole problem's.
_REDUCTION = 0.05
# SMO is left to a surer method after this many steps for each variable.
_CRAWL = 100


class Problems(NamedTuple):
    """Problem p has the variables `starts[p]:starts[p + 1]`, for the patterns at `rows`."""

    starts: np.ndarray
    rows: np.ndarray
    target: np.ndarray
    box: Box
    coef: np.ndarray
    gradient: np.ndarray
    facts: np.ndarray


class Goal(NamedTuple):
    """The violation, the duality gap as a share of the objective, and the most steps.

    A `lenient` intercept is a one-class machine's. If the goal is `relative`, it is for the
    solution divided by half the distance between its two intercepts.
    """

    tol: float
    gap: float
    steps: int
    lenient: bool
    relative: bool


class Chunk(NamedTuple):
    """One thread's scratch. Member m is variable `order[m]`, and has the column `values[:, m]`."""

    values: np.ndarray
    order: np.ndarray
    box: Box
    coef: np.ndarray
    work: np.ndarray
    slopes: np.ndarray
    levels: np.ndarray
    keys: np.ndarray
    positions: np.ndarray  # Of the variables in the data; of the newcomers; and 0, 1, 2, ...
    smo_address: int

    @classmethod
    def of_size(cls, count: int, groups: int, epsilon: float) -> "Chunk":
        width = smo.padded(count, np.float64)
        lower, upper, coef, keys = np.empty((4, count))
        return cls(
            aligned(count * width, np.float64).reshape(count, width),
            np.empty(count, np.int64),
            Box(lower, upper, np.empty(count, np.int8), epsilon),
            coef,
            smo.workspace(groups, width, np.float64),
            np.empty((2, count)),
            np.empty((4, groups)),
            keys,
            np.arange(count) + np.zeros((3, 1), np.int64),
            _smo_address(),
        )


@functools.cache
def _smo_address() -> int:
    table, values = np.empty((0, 0)), np.empty(0)
    box = Box(values, values, np.empty(0, np.int8), 0.0)
    return entry_point(smo.steps, table, np.empty(0, np.int64), table, box, values, 0.0, 0)


@inlined
def _choose(box: Box, chunk: Chunk, size: int, goal: float) -> int:
    """Put the steepest outsiders in each direction after the members. Return the new size."""
    count, order, keys, violating = len(box.lower), chunk.order, chunk.keys, 0
    for m in range(size, count):
        i = peek(order, m)
        middle = chunk.levels[MIDPOINT, peek(box.group, i)]
        violating += max(chunk.slopes[0, i] - middle, middle - chunk.slopes[1, i]) > goal / 2
    wanted = -(-min(violating, max(_FEWEST, size // 2)) // COLUMNS_AT_ONCE) * COLUMNS_AT_ONCE
    if size + wanted >= count:
        return count
    for side in range(2 if wanted else 0):
        for m in range(size, count):
            i = peek(order, m)
            flatness = chunk.levels[MIDPOINT, peek(box.group, i)] - chunk.slopes[side, i]
            store(keys, m, -flatness if side else flatness)
        select(keys, order, size, count - 1, size + wanted // 2)
        size += wanted // 2
    return size


@inlined
def _admit(source: Source, rows: np.ndarray, box: Box, chunk: Chunk, old: int, size: int) -> None:
    everyone, newcomers = chunk.positions[0][: len(rows)], chunk.positions[1][old:size]
    for m in range(old, size):
        i = chunk.order[m]
        chunk.box.lower[m], chunk.box.upper[m] = box.lower[i], box.upper[i]
        chunk.box.group[m], newcomers[m - old] = box.group[i], source.cols[rows[i]]
    fill(source, everyone, newcomers, chunk.values, chunk.positions[2][: len(rows)], old)
    for m in range(size if size % COLUMNS_AT_ONCE else 0):  # SMO reads to the end of a panel.
        for padding in range(size, size + -size % COLUMNS_AT_ONCE):
            store(chunk.values, chunk.order[m] * chunk.values.shape[1] + padding, 0.0)


@inlined
def _solve(source: Source, problems: Problems, p: int, goal: Goal, chunk: Chunk) -> None:
    own, whole = slice(problems.starts[p], problems.starts[p + 1]), problems.box
    box = Box(whole.lower[own], whole.upper[own], whole.group[own], whole.epsilon)
    rows, target, facts = problems.rows[own], problems.target[own], problems.facts[p]
    coef, gradient, order, levels = (
        problems.coef[own],
        problems.gradient[own],
        chunk.order,
        chunk.levels,
    )
    size = 0
    for i in range(len(rows)):
        order[i], chunk.positions[0, i] = i, source.rows[rows[i]]
        if coef[i] != 0 or len(rows) <= _WHOLE:
            order[i], order[size], chunk.coef[size] = order[size], i, coef[i]
            size += 1
    _admit(source, rows, box, chunk, 0 * size, size)
    tol, steps = goal.tol, 0
    while True:
        for i in range(len(rows)):
            store(gradient, i, peek(target, i) - dot(chunk.values[i], chunk.coef, size))
        violation = measure(box, coef, gradient, chunk.slopes, levels)
        unit = (levels[INTERCEPT, -1] - levels[INTERCEPT, 0]) / 2 if goal.relative else 1.0
        if violation <= tol * unit:
            intercepts = levels[HIGHEST if goal.lenient else INTERCEPT]
            norm, dual, penalty, multipliers = evaluate(box, target, coef, gradient, intercepts)
            primal = norm / 2 + penalty + multipliers
            scale = abs(norm / 2 + penalty) if goal.relative else min(abs(primal), abs(dual))
            if primal - dual <= 0.99 * goal.gap * scale or goal.gap == np.inf:
                break
            tol = violation / unit / 4  # The gap falls as the violation does.
        old, aim = size, 0.9 * tol * (max(unit, violation) if goal.relative else 1.0)
        size = _choose(box, chunk, size, aim)
        if size > old:
            _admit(source, rows, box, chunk, old, size)
            aim = aim if size == len(rows) else max(aim, _REDUCTION * violation)
        for m in range(size):
            i = order[m]
            chunk.coef[m] = coef[i]
            chunk.work[smo.GRADIENT, m] = gradient[i] - levels[MIDPOINT, box.group[i]]
        budget = min(_CRAWL * max(size, 16), goal.steps) - steps
        job = chunk.values, order, chunk.work, chunk.box, chunk.coef[:size], aim, budget
        taken = call(chunk.smo_address, job)
        if taken == budget or (taken == 0 and size == old):
            return
        steps += taken
        for m in range(size):
            coef[order[m]] = chunk.coef[m]
    facts[VIOLATION], facts[STEPS], facts[COLUMNS], facts[NORM] = violation, steps, size, norm
    facts[DUAL], facts[PENALTY], facts[MULTIPLIERS] = dual, penalty, multipliers
    for group in range(len(intercepts)):
        facts[INTERCEPTS + group] = intercepts[group]


@compiled
def solve_each(
    source: Source,
    problems: Problems,
    queue: np.ndarray,
    counter: np.ndarray,
    goal: Goal,
    chunk: Chunk,
) -> None:
    """Solve the problems in a `queue` that threads share, each from the `coef` that it has."""
    while True:
        turn = claim(counter)
        if turn >= len(queue):
            return
        _solve(source, problems, queue[turn], goal, chunk)
