"""A kernel's continuous parameters as nodes of its formula.

In a traced kernel, each is a `Number`. That is an ordinary float to the profile, which may check it
and branch on it, but arithmetic on it leaves a trail back to the `Parameter`.
"""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np

#: A parameter's name within the whole kernel, as `get_params` spells it.
Parameter = str


class PerFeature(np.ndarray):
    """The value of a traced `parameter` that has a number for each feature."""

    parameter: Parameter | None = None


class Weights(NamedTuple):
    """Each feature's term of a quantity is multiplied by its `parameter`, to this `power`."""

    parameter: Parameter
    power: float


def _traced(function: np.ufunc, plain: Callable[..., complex], *, reflected: bool = False) -> Any:
    def method(self: "Number", *others: float) -> complex:
        arguments = (*others, self) if reflected else (self, *others)
        if not all(isinstance(argument, int | float) for argument in arguments):
            return NotImplemented
        value = plain(*map(float, arguments))
        return Number(value, function, arguments) if isinstance(value, float) else value

    return method


class Number(float):
    """A float that knows its `source`: a parameter, or a function of some `arguments`.

    `float(number)` and the `math` module forget that.
    """

    source: Parameter | np.ufunc
    arguments: tuple[float, ...]

    def __new__(cls, value: float, source: Parameter | np.ufunc, arguments: tuple = ()) -> Self:
        number = super().__new__(cls, value)
        number.source, number.arguments = source, arguments
        return number

    def __reduce__(self) -> tuple:
        return float, (float(self),)

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *inputs: float, **options: object
    ) -> object:
        others = (x for x in inputs if not isinstance(x, Number | np.ndarray))
        if any(hasattr(x, "__array_ufunc__") for x in others):
            return NotImplemented  # A formula will record the call.
        plain = (float(x) if isinstance(x, Number) else x for x in inputs)
        value = getattr(ufunc, method)(*plain, **options)
        is_node = isinstance(value, float) and method == "__call__"
        return Number(value, ufunc, inputs) if is_node else value

    __neg__ = _traced(np.negative, operator.neg)
    __abs__ = _traced(np.absolute, abs)
    __add__ = __radd__ = _traced(np.add, operator.add)
    __mul__ = __rmul__ = _traced(np.multiply, operator.mul)
    __sub__ = _traced(np.subtract, operator.sub)
    __rsub__ = _traced(np.subtract, operator.sub, reflected=True)
    __truediv__ = _traced(np.divide, operator.truediv)
    __rtruediv__ = _traced(np.divide, operator.truediv, reflected=True)
    __pow__ = _traced(np.power, operator.pow)
    __rpow__ = _traced(np.power, operator.pow, reflected=True)


def sources(number: float) -> list[Parameter]:
    """The parameters that a number was made from."""
    if not isinstance(number, Number):
        return []
    if isinstance(number.source, Parameter):
        return [number.source]
    return [parameter for part in number.arguments for parameter in sources(part)]
