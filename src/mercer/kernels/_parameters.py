"""A kernel's parameters: how they are compared and checked, and which can be learnt."""

import numbers
from collections.abc import Sequence
from typing import Annotated, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from mercer._runtime.sklearn_private import cached_param_names

#: One number, or one for each feature.
Widths = Annotated[float | np.ndarray | Sequence[float], "continuous"]


class WithParameters(BaseEstimator):
    """The part of a kernel that does not depend on what it computes."""

    #: Bounds on the size of a continuous parameter, or None for a number that is never learnt.
    _limits: ClassVar[dict[str, tuple[float, float] | None]] = {}

    @classmethod
    def _get_param_names(cls) -> list[str]:
        return cached_param_names(cls)

    def __eq__(self, other: object) -> bool:
        if type(self) is not type(other):
            return False
        theirs = other.get_params(deep=False)
        return all(np.array_equal(v, theirs[k]) for k, v in self.get_params(deep=False).items())

    def __hash__(self) -> int:
        return hash(type(self))

    def __copy__(self) -> Self:
        """Learning makes many copies, and the usual way goes through pickling."""
        twin = object.__new__(type(self))
        twin.__dict__.update(vars(self))
        return twin

    def _continuous(self) -> dict[str, tuple[ArrayLike, ArrayLike]]:
        """The value and the bounds of each parameter that can be learnt, its parts' too."""
        found: dict[str, tuple[ArrayLike, ArrayLike]] = {}
        fields = getattr(self, "__dataclass_fields__", {})
        for name, value in self.get_params(deep=False).items():
            bounds = self._limits.get(name, (0.0, np.inf))
            declared = name in fields and fields[name].type in (float, "float", Widths, "Widths")
            if isinstance(value, WithParameters):
                found |= {f"{name}__{key}": part for key, part in value._continuous().items()}
            elif bounds and _is_continuous(value, declared):
                found[name] = value, bounds
        return found

    def _require(self, holds: object, name: str, expected: str) -> None:
        if not holds:
            got = getattr(self, name)
            raise ValueError(f"{type(self).__name__}: {name} must be {expected}, got {got!r}.")

    def _require_integer(self, name: str, least: int, most: int = 1000) -> None:
        value = getattr(self, name)
        holds = isinstance(value, numbers.Integral) and least <= int(value) <= most
        self._require(holds, name, f"an integer from {least} to {most}")

    def _require_number(self, name: str, above: float = -np.inf) -> None:
        value = getattr(self, name)
        holds = isinstance(value, numbers.Real) and above < float(value) < np.inf
        bound = f" above {above:g}" if above > -np.inf else ""
        self._require(holds, name, f"a finite number{bound}")


def _is_continuous(value: object, declared: bool) -> bool:
    """Whether it is a float or a vector of them. Integers count in a field `declared` as such."""
    if not isinstance(value, numbers.Real | np.ndarray | list | tuple):
        return False
    items = value if isinstance(value, list | tuple) else [value]
    if not all(isinstance(item, numbers.Real | np.ndarray) for item in items):
        return False
    array = np.asarray(value)
    return array.ndim <= 1 and array.dtype.kind in ("fiu" if declared else "f")
