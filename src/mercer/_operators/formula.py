"""A kernel as an expression in pairwise quantities, recorded from ordinary NumPy code.

A kernel's profile, say `np.exp(-gamma * r2)`, is called once with a symbol for `r2`. The tree
that comes back is run by the tile interpreter if it knows every operation, and by NumPy otherwise.
If the kernel was traced, `gamma` is a `Number` in that tree.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeGuard

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from mercer._data.patterns import Matrix, Patterns
from mercer._operators.parameters import Number, Parameter, Weights, sources

Kind = Literal["inner_product", "squared_distance", "manhattan_distance"]
#: What the difference in one feature adds to each distance.
DIFFERENCES = {"squared_distance": np.square, "manhattan_distance": np.abs}

# Shown the stored patterns, an embedding returns the map that makes a matrix of any patterns.
Embedding = Callable[[Patterns], Callable[[Patterns], Matrix]]


class Traits(NamedTuple):
    """Whether a function is positive semi-definite, and whether it falls as any distance grows."""

    is_psd: bool | None = None
    decreasing: bool = False


class Formula(NDArrayOperatorsMixin):
    """A function of two patterns. NumPy's operators and ufuncs combine formulas."""

    #: What a kernel says of itself, if this node is the whole of one that has no parts.
    claimed: Traits | None = None
    __hash__ = object.__hash__

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *inputs: "Operand", **options: object
    ) -> "Call":
        if method != "__call__" or options:
            return NotImplemented
        operands = (x if isinstance(x, Formula | Number) else float(x) for x in inputs)
        return Call(ufunc, tuple(operands))

    def __bool__(self) -> bool:
        raise TypeError("A profile is applied to whole arrays, so it cannot branch on a value.")


#: What a profile is given and returns: an array, or the symbol that records its formula.
Values = Formula | np.ndarray
#: An argument of a function in a formula.
Operand = Formula | float


@dataclass(eq=False)
class Call(Formula):
    """An elementwise function of formulas and numbers."""

    function: Callable[..., Any]
    arguments: tuple[Operand, ...]


@dataclass(eq=False)
class Quantity(Formula):
    """The inner product or distance of two embedded patterns.

    `profile` is what the kernel does with a distance. Its steepness sets the accuracy needed.
    An embedding that only picks and scales features says so in `reads`: the function that picks
    them, and their factors. `weights` names the traced parameter, if any, behind those.
    """

    kind: Kind
    embedding: Embedding
    profile: Callable[[Any], Any] | None = None
    reads: tuple[Callable[[Patterns], Patterns], float | np.ndarray] | None = None
    weights: Weights | None = None


@dataclass(eq=False)
class Opaque(Formula):
    """A function that only its owner can compute, as `gram(X, Z)` and `diag(X)`."""

    gram: Callable[[Patterns, Patterns], np.ndarray]
    diag: Callable[[Patterns], np.ndarray]


@dataclass(eq=False)
class Diagonal(Formula):
    """`function(inner(x, x))` for the first of the two patterns (side 0) or the second (side 1)."""

    inner: Formula
    side: int
    function: Callable[[np.ndarray], np.ndarray] = np.positive


def is_explicit(formula: Operand) -> TypeGuard[Quantity]:
    """Whether a formula is a plain inner product of features."""
    return isinstance(formula, Quantity) and formula.kind == "inner_product"


def nodes(formula: Formula) -> list[Formula]:
    """Each distinct node once, after all that it depends on."""
    found: dict[int, Formula] = {}

    def visit(node: Operand) -> None:
        if isinstance(node, Formula) and id(node) not in found:
            for child in node.arguments if isinstance(node, Call) else ():
                visit(child)
            if isinstance(node, Diagonal):
                visit(node.inner)
            found[id(node)] = node

    visit(formula)
    return list(found.values())


def parameters(formula: Formula) -> list[Parameter]:
    """Each parameter that the formula depends on, once."""
    found: list[Parameter] = []
    for node in nodes(formula):
        if isinstance(node, Call):
            found += [p for x in node.arguments if isinstance(x, float) for p in sources(x)]
        elif isinstance(node, Quantity) and node.weights:
            found.append(node.weights.parameter)
    return list(dict.fromkeys(found))


def together(formulas: Iterable[Formula]) -> Call:
    """The formula whose value is the tuple of theirs, with what they share computed once."""
    return Call(lambda *values: values, tuple(formulas))


def precise(formula: Formula) -> Formula:
    """Change a formula in place, so that no distance is found by a shortcut that may cancel."""
    for node in nodes(formula):
        if isinstance(node, Quantity):
            node.profile = None
    return formula


def traits(node: Operand) -> Traits:
    """What follows from the claims of a formula's parts.

    Sums, products and whole powers keep both traits, and so does the scaling g(x) k(x, z) g(z).
    """
    match node:
        case float():
            return Traits(node >= 0, node >= 0)
        case Formula(claimed=Traits() as claimed):
            return claimed
        case Call(np.multiply, (inner, Call(np.multiply, (Diagonal(), Diagonal())))):
            return traits(inner)
        case Call(np.multiply, (float(factor), inner) | (inner, float(factor))) if factor:
            if factor > 0:
                return traits(inner)
            return Traits(False if traits(inner).is_psd else None)
        case Call(np.add | np.multiply, (first, second)):
            a, b = traits(first), traits(second)
            return Traits((a.is_psd and b.is_psd) or None, a.decreasing and b.decreasing)
        case Call(np.power, (inner, power)):
            own = traits(inner)
            return own if power == 1 else own._replace(is_psd=own.is_psd or None)
    return Traits()


def compute(
    formula: Formula, leaf: Callable[[Formula], object], given: Formula | None = None
) -> Any:
    """Evaluate with NumPy, asking `leaf` for each node that is not a call, and for `given`."""
    known: dict[int, object] = {}

    def value(node: Operand) -> object:
        if not isinstance(node, Formula):
            return float(node)
        if id(node) not in known:
            if isinstance(node, Call) and node is not given:
                known[id(node)] = node.function(*map(value, node.arguments))
            else:
                known[id(node)] = leaf(node)
        return known[id(node)]

    with np.errstate(all="ignore"):  # Callers check the result, and name the cause.
        return value(formula)
