"""Estimators declare their parameters once, as annotated fields."""

import dataclasses
from typing import TypeVar, dataclass_transform

Estimator = TypeVar("Estimator")


@dataclass_transform(eq_default=False, kw_only_default=True)
def parameters(cls: type[Estimator]) -> type[Estimator]:
    """Write the constructor that scikit-learn expects: keywords, stored unchanged."""
    return dataclasses.dataclass(cls, eq=False, repr=False, kw_only=True)
